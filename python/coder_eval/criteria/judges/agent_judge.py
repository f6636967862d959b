"""The `agent_judge` criterion."""

import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from attrs import evolve
from pydantic import Field

from coder_eval._core import IgnoreRules, TreeFilter, copy_tree, remove_tree, write_file
from coder_eval.criteria.base import CannotGrade, Evidence
from coder_eval.criteria.judges.digests import digest_files, settings_with_digests
from coder_eval.criteria.judges.judge import Judge, JudgeRun, digest_variables
from coder_eval.criteria.judges.material import Item, call_lines
from coder_eval.criteria.judges.output import VERDICT_TOOL, JudgeOutput, parse_output
from coder_eval.criteria.judges.prompt import JudgePrompt, as_text, delimited
from coder_eval.criteria.judges.verdict_channels import verdict_channel
from coder_eval.errors import BadInput, Fault
from coder_eval.harnesses import HARNESSES, STAND_INS, AnyAgent, answer_tool
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.preflight import check_credentials
from coder_eval.outcomes import policy_for
from coder_eval.providers.context import Providers
from coder_eval.providers.models import Image
from coder_eval.providers.router import vendor_of
from coder_eval.records import Ending, Iteration
from coder_eval.sandboxes.access.network import ENFORCING
from coder_eval.sandboxes.base import Box, Site
from coder_eval.sandboxes.workspace.ignore import AGENT_SETTINGS, CACHES
from coder_eval.spec.judging import Backend, CheckerContext, api_route
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.network import AllowList, Network

_REFERENCE = "_reference"
_EVIDENCE = "_evidence"
_LONGEST_QUOTED_EVIDENCE = 60_000
_CLAUDE_DEFAULTS = {
    "model": "claude-sonnet-4-6",
    "allowed_tools": ("Bash", "Read", "Glob", "Grep"),
    "setting_sources": (),
}
_LEFT_OUT = (_REFERENCE, _EVIDENCE, ".git", ".env", ".venv", "node_modules", *CACHES, *AGENT_SETTINGS)


class AgentJudge(Judge):
    """An agent examines a sandboxed copy of the workspace, and scores it by a rubric."""

    quotes_reference = False

    max_turns: int = Field(50, ge=1, description="The most model calls that the judge may make.")
    turn_timeout: int = Field(300, ge=10, description="The judge's time limit, in seconds.")
    agent: AnyAgent | None = Field(
        None,
        description=(
            "The agent that judges. The default is `claude-code` with `claude-sonnet-4-6`, Bash, Read, Glob and Grep."
        ),
    )

    def contradiction(self) -> str | None:
        if self.agent and self.agent.type in STAND_INS:
            return f"the `{self.agent.type}` agent gives no verdict; choose a harness"
        if self.agent and self.agent.instructions not in (None, "none"):
            return "a judge's workspace has no instruction files; use `system_prompt`"
        return None

    def agents(self) -> tuple[Agent, ...]:
        if not self.enabled:
            return ()
        return (self._resolved_agent(None),)

    def _resolved_agent(self, context: CheckerContext | None) -> Agent:
        """The judge's agent, with defaults for the keys that the task leaves unset."""
        agent = self.agent or HARNESSES["claude-code"](type="claude-code")
        defaults: dict[str, Any] = {}
        if agent.type == "claude-code":
            defaults |= _CLAUDE_DEFAULTS
        model = api_route(context).model
        if model and agent.provider() == "anthropic" and _may_be_claude(model):
            defaults["model"] = model
        unset = {key: value for key, value in defaults.items() if getattr(agent, key) is None}
        return agent.model_copy(update=unset)

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        route = api_route(checker_context).route
        if self.enabled:
            agent = self._resolved_agent(checker_context)
            if route == "litellm":
                raise BadInput("`agent_judge` cannot use `route: litellm` in `checker_context`; use `llm_judge`")
            router = evolve(providers.router, backend=route or providers.backend)
            check_credentials(agent, router, gateway=providers.gateway is not None)
        _ = providers.models.judge_slots  # Reading it validates the limit on judges.

    def fingerprint_parts(self, evidence: Evidence, prompt: JudgePrompt) -> dict[str, Any]:
        agent = self._resolved_agent(evidence.checker_context)
        env = evidence.providers.env
        router = evolve(evidence.providers.router, backend=_backend(evidence))
        parts = {
            "agent": settings_with_digests(agent),
            "model": agent.model_id(router),
            "endpoint": agent.target(router).endpoint(),
            "variables": digest_variables(agent.variables_read(), env),
            "harness_version": evidence.harness_version(agent.type),
            "message": self._message(evidence, prompt),
            "evidence": as_text(prompt.evidence),
            "verdict_tool": answer_tool.definition(VERDICT_TOOL),
            "workspace": digest_files(evidence.box.workspace, _workspace_filter(evidence, agent), evidence),
        }
        reference = self._shown_reference(evidence)
        if reference:
            parts["reference"] = digest_files(reference, _reference_filter(), evidence)
        return parts

    async def ask(self, run: JudgeRun) -> JudgeOutput:
        from coder_eval.harnesses.conversation import Conversation

        evidence = run.evidence
        agent = self._resolved_agent(evidence.checker_context)
        version = evidence.harness_version(agent.type)
        channel = verdict_channel(agent, version)
        message = f"{self._message(evidence, run.prompt)} {channel.instruction}"
        async with self._box_with_copy(evidence, agent, run.prompt) as box:
            conversation = Conversation(
                agent=channel.equip(agent),
                limits=RunLimits(max_turns=self.max_turns, turn_timeout=self.turn_timeout),
                box=box,
                providers=evolve(evidence.providers, backend=_backend(evidence)),
                version=version,
                log_dir=None,  # The judge's raw stream would hold the reference.
            )
            try:
                turn = await conversation.send(message)
            finally:
                for iteration in conversation.iterations:
                    if iteration.token_usage:
                        run.spent(iteration.token_usage)

        run.log += call_lines(turn, evidence.redact)
        run.log.append(turn.agent_output)
        submitted = channel.submitted(turn)
        if not submitted and (turn.crashed or turn.error_category or turn.ending is Ending.TIMEOUT):
            raise self._failure(turn)
        return parse_output(submitted)

    def _failure(self, turn: Iteration) -> Fault:
        cause = turn.crash_reason or f"it ran out of its {self.turn_timeout} s; raise `turn_timeout`"
        message = f"the judge failed: {cause}"
        if policy_for(turn.error_category).from_provider:
            return Fault("judge_api_error", message)
        return CannotGrade(message)

    def _shown_reference(self, evidence: Evidence) -> Path | None:
        return evidence.reference if self.include_reference else None

    def _message(self, evidence: Evidence, prompt: JudgePrompt) -> str:
        quoted, filed = _quoted_and_filed(prompt)
        shown = evolve(prompt, material=evolve(prompt.material, from_author=(), from_agent=quoted))
        message = f"{prompt.instructions}\n\n{as_text(shown.evidence)}\nThe working directory is a copy of the agent's."
        if filed:
            message += f" More evidence is in {len(filed)} files in {_EVIDENCE}/. Read them all before you decide."
        if self._shown_reference(evidence):
            message += f" The reference solution is in {_REFERENCE}/."
        return message

    def withheld(self, evidence: Evidence) -> Callable[[str], bool]:
        rules = _authors_rules(evidence, self._resolved_agent(evidence.checker_context))
        kept = TreeFilter(rules=rules)
        return lambda path: not kept.keeps(path, evidence.box.workspace)

    @asynccontextmanager
    async def _box_with_copy(self, evidence: Evidence, agent: Agent, prompt: JudgePrompt) -> AsyncIterator[Box]:
        copy = Path(tempfile.mkdtemp(dir=evidence.providers.scratch))
        try:
            await to_thread.run_sync(copy_tree, evidence.box.workspace, copy, _workspace_filter(evidence, agent))
            reference = self._shown_reference(evidence)
            if reference:
                await to_thread.run_sync(copy_tree, reference, copy, _reference_filter(), _REFERENCE)
            await to_thread.run_sync(_write_evidence, copy, prompt)
            # The judged agent's stubs and programs stay off the judge's PATH.
            bare = {"record_cli": None, "mock_path_dirs": None, "python": None, "node": None, "writable": ()}
            sandbox = evidence.sandbox.model_copy(update={**bare, "prepare": (), "network": _network(evidence)})
            async with evidence.open_box(sandbox, Site(workspace=copy, populate=False)) as box:
                yield box
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(remove_tree, copy)


def _network(evidence: Evidence) -> Network | None:
    """A judge gets the graders' list of allowed hosts, where the sandbox can enforce it."""
    hosts = evidence.sandbox.allowed_hosts("grader")
    if hosts is not None and evidence.box.isolation in ENFORCING:
        return AllowList(allow=hosts)
    return evidence.sandbox.network


def _may_be_claude(model: str) -> bool:
    """The judges' shared model may be another vendor's, which is for `llm_judge` alone."""
    return vendor_of(model) in (None, "anthropic") and not model.startswith(("openai/", "google/"))


def _backend(evidence: Evidence) -> Backend:
    return api_route(evidence.checker_context).route or evidence.providers.backend


def _quoted_and_filed(prompt: JudgePrompt) -> tuple[list[Item], list[Item]]:
    """What goes in the message, and what the judge reads from files: images, and text that there is no room for."""
    quoted: list[Item] = []
    filed = [item for item in prompt.material.from_author if isinstance(item.content, Image)]
    room = _LONGEST_QUOTED_EVIDENCE
    for item in prompt.material.from_agent:
        if isinstance(item.content, str) and item.size <= room:
            quoted.append(item)
            room -= item.size
        else:
            filed.append(item)
    return quoted, filed


def _write_evidence(copy: Path, prompt: JudgePrompt) -> None:
    _, filed = _quoted_and_filed(prompt)
    for number, item in enumerate(filed, 1):
        stem = f"{_EVIDENCE}/{number:04}-{re.sub(r'[^A-Za-z0-9]+', '-', item.name)[-100:]}"
        if isinstance(item.content, Image):
            write_file(copy, f"{stem}.{item.content.media_type.removeprefix('image/')}", item.content.data)
        else:
            write_file(copy, f"{stem}.txt", as_text(delimited([item])).encode())


def _workspace_filter(evidence: Evidence, agent: Agent) -> TreeFilter:
    return TreeFilter(ignore=_LEFT_OUT, rules=_authors_rules(evidence, agent), links=False)


def _authors_rules(evidence: Evidence, agent: Agent) -> IgnoreRules:
    return IgnoreRules((), (*evidence.agent_ignore_patterns, *agent.ignore_patterns), reads_folder=False)


def _reference_filter() -> TreeFilter:
    return TreeFilter(ignore=_LEFT_OUT, links=False)
