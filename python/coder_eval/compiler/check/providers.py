"""A model that names a provider must be one that its harness can reach there."""

from collections.abc import Iterator, Mapping

from coder_eval.compiler.check.problems import LocatedCriteria, Problem
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import Agent
from coder_eval.providers.named import provider_named_by
from coder_eval.providers.routes import KEY_VARIABLES
from coder_eval.spec.providers import Provider
from coder_eval.text import nearest


def check_agent_provider(
    agent: Agent, declared: Mapping[str, Provider], path: KeyPath = ("agent",)
) -> Iterator[Problem]:
    if agent.type in STAND_INS:
        return
    path = (*path, "model")
    misspellings = list(check_model(agent.model, declared, path))
    if misspellings:
        yield from misspellings
        return
    named = provider_named_by(agent.model, declared, {})
    if not named:
        yield from _check_vendor(agent, path)
        return
    if named.shared_api(agent.apis):
        return
    if named.built_in and not agent.apis:
        # Such a harness finds its own way to a model, and the name is only passed on to it.
        return
    message = f"harness `{agent.type}` cannot speak `{named.apis[0]}`, the API of the provider `{named.name}`"
    way_out = "choose another harness"
    if agent.apis:
        way_out += f", or a provider with `api: {agent.apis[0]}`"
    yield Problem("unsupported-setting", path, message, way_out, about_harness=True)


def _check_vendor(agent: Agent, path: KeyPath) -> Iterator[Problem]:
    provider = agent.provider()
    if agent.only_vendors is None or provider in agent.only_vendors:
        return
    message = f"harness `{agent.type}` cannot reach the provider `{provider}`"
    forms = " or ".join(f"`{vendor}/NAME`" for vendor in agent.only_vendors)
    way_out = f"write {forms}, or declare the provider under the experiment's `providers`"
    yield Problem("unsupported-setting", path, message, way_out, about_harness=True)


def check_judge_providers(criteria: LocatedCriteria, declared: Mapping[str, Provider]) -> Iterator[Problem]:
    for path, criterion in criteria:
        for model in criterion.models(None):
            yield from check_model(model, declared, (*path, "model"))
        for judge in criterion.agents():
            yield from check_agent_provider(judge, declared, (*path, "agent"))


def check_model(model: str | None, declared: Mapping[str, Provider], path: KeyPath) -> Iterator[Problem]:
    """A misspelt provider would send the prompts to a vendor. Any other name may be one that a proxy knows."""
    provider, slash, name = (model or "").partition("/")
    if not slash or provider in KEY_VARIABLES:
        return
    if provider_named_by(model, declared, {}):
        if not name.strip():
            yield Problem("invalid-value", path, f"`{model}` names no model", f"write `{provider}/NAME`")
    elif meant := nearest(provider, list(declared)):
        yield Problem("invalid-value", path, f"there is no provider `{provider}`", f"did you mean `{meant}`?")
