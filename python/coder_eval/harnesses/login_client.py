"""Asks a model for a judge or a simulated user by running a CLI that the user is logged in to."""

from collections.abc import Callable
from functools import cached_property

from attrs import evolve, frozen

from coder_eval.errors import Fault
from coder_eval.harnesses import HARNESSES, answer_tool
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.login_files import has_login
from coder_eval.providers.context import Providers
from coder_eval.providers.errors import ErrorKind, ProviderError
from coder_eval.providers.models.prompts import FAULT_CATEGORY, Answer, Image, Prompt, ReportUsage, TooLong
from coder_eval.providers.router import Target
from coder_eval.records import Ending, Iteration, Usage
from coder_eval.sandboxes.base import Driver, Site
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.sandbox import Sandbox

_HARNESS_OF = {"anthropic": "claude-code", "openai": "codex"}
_MOST_TURNS = {"claude-code": 1, "codex": 3}
"""Claude Code runs its last reply's calls before it stops. A model in Codex's code mode may look its tool up first."""
_TIMEOUT_SECONDS = 600
_CUT_SHORT_BY = {Ending.OUTPUT_LIMIT: "max_tokens", Ending.REFUSAL: "refusal"}
_SPEAKERS = {"user": "said_to_you", "assistant": "said_by_you"}


def agents_with_logins() -> list[Agent]:
    return [HARNESSES[name](type=name) for name in _HARNESS_OF.values()]


class LoginClients:
    """The logins that a run's judges and simulated users can fall back on."""

    def __init__(self, providers: Providers, driver: Callable[[Sandbox], Driver], sandbox: Callable[[], Sandbox]):
        self.providers = evolve(providers, backend="direct")
        self.driver = driver
        self.versions: dict[str, str | None] = {}
        """The version of each CLI, once the preflight has asked for it."""
        self._make_sandbox = sandbox

    @cached_property
    def sandbox(self) -> Sandbox:
        return self._make_sandbox()

    def agent_for(self, target: Target) -> Agent | None:
        """None if the model has another route, or its maker's CLI has no login."""
        name = _HARNESS_OF.get(target.provider or "")
        if not name or target.named or target.backend != "direct" or target.route():
            return None
        agent = HARNESSES[name](type=name, model=target.model_id(), allowed_tools=())
        env = self.providers.env
        if agent.own_credentials(env) or has_login(agent, env):
            return agent
        return None

    def find(self, target: Target) -> "LoginClient | None":
        agent = self.agent_for(target)
        return LoginClient(self, agent, target) if agent else None


@frozen
class LoginClient:
    _logins: LoginClients
    _agent: Agent
    _target: Target

    def check(self) -> str:
        self._logins.providers.prices.knows(self._agent.model or "")
        return f"{self._agent.model} at {self._target.endpoint()}, with the login of `{self._agent.program}`"

    async def ask(self, prompt: Prompt, spent: ReportUsage) -> Answer:
        try:
            turn = await self._run(prompt, spent)
        except Fault as fault:
            raise Fault(FAULT_CATEGORY, self._failure(str(fault))) from None

        if turn.ending is Ending.CONTEXT_OVERFLOW:
            error = ProviderError(ErrorKind.CONTEXT_TOO_LONG)
            raise TooLong(error, self._failure("the request does not fit its context"), category=FAULT_CATEGORY)
        submitted = answer_tool.submitted(turn, prompt.tool) if prompt.tool else []
        if submitted:
            return Answer(text=turn.agent_output, submitted=submitted)
        if turn.error_category or turn.ending in (Ending.TIMEOUT, Ending.CRASH):
            raise Fault(FAULT_CATEGORY, self._failure(turn.crash_reason or "it gave no answer"))
        return Answer(text=turn.agent_output, cut_short_by=_CUT_SHORT_BY.get(turn.ending))

    async def _run(self, prompt: Prompt, spent: ReportUsage) -> Iteration:
        from coder_eval.harnesses.conversation import Conversation

        logins = self._logins
        agent = self._agent.model_copy(update={"system_prompt": prompt.system, "system_prompt_mode": "replace"})
        if prompt.tool:
            agent = answer_tool.equip(agent, prompt.tool)
        text, images = _as_one_message(prompt)
        async with logins.driver(logins.sandbox).open(logins.sandbox, Site()) as box:
            conversation = Conversation(
                agent=agent,
                limits=RunLimits(max_turns=_MOST_TURNS[agent.type], turn_timeout=_TIMEOUT_SECONDS),
                box=box,
                providers=logins.providers,
                version=logins.versions.get(agent.type),
                log_dir=None,  # The raw stream may quote the reference.
                images=images,
            )
            try:
                return await conversation.send(text)
            finally:
                for iteration in conversation.iterations:
                    spent(iteration.token_usage or Usage(cost_complete=False))

    def _failure(self, cause: str) -> str:
        return f"{self._agent.model} (the login of `{self._agent.program}`): {cause}"


def _as_one_message(prompt: Prompt) -> tuple[str, tuple[Image, ...]]:
    """A CLI takes no earlier replies, so a dialog is written out. The first line keeps a `/` from being a command."""
    is_dialog = len(prompt.messages) > 1
    lines = ["Reply to this message."]
    if is_dialog:
        lines = ["This is the conversation so far. Reply with your next message alone, without tags."]
    images: list[Image] = []
    for message in prompt.messages:
        texts = []
        for part in message.parts:
            if isinstance(part, Image):
                images.append(part)
                texts.append(f"(attached image {len(images)})")
            else:
                texts.append(part)
        if is_dialog:
            speaker = _SPEAKERS[message.role]
            texts = [f"<{speaker}>", *texts, f"</{speaker}>"]
        lines += texts
    return "\n".join(lines), tuple(images)
