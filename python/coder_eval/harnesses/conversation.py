"""A trial's exchange with its agent: one process for each prompt, under limits that span them all."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from attrs import Factory, define, evolve

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import Agent, Launch, McpServer, Turn
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.model_hosts import model_hosts
from coder_eval.harnesses.process.context import TurnContext, find_context
from coder_eval.harnesses.process.home import put_file, put_link
from coder_eval.harnesses.process.live import LiveView, Show, Watch
from coder_eval.harnesses.process.login_entries import Entry
from coder_eval.harnesses.process.login_files import find_logins
from coder_eval.harnesses.process.logins import LoginCopy, login_copies
from coder_eval.harnesses.process.mocks import install_mocks, mocks_readable
from coder_eval.harnesses.process.outcome import ProcessOutcome, conclude
from coder_eval.harnesses.process.plugins import StagedPlugins, stage_plugins
from coder_eval.harnesses.process.reported_errors import Crash
from coder_eval.harnesses.process.transport import Transport
from coder_eval.outcomes import AGENT_AUTH_ERROR, policy_for
from coder_eval.providers.context import Providers
from coder_eval.providers.gateway import GatewaySession
from coder_eval.providers.models import Image
from coder_eval.providers.routes import Route
from coder_eval.records import Ending, Iteration, SkillRecord, Usage
from coder_eval.sandboxes.base import HOME_IN_CONTAINER, Box, Command
from coder_eval.spec.limits import RunLimits

if TYPE_CHECKING:
    from coder_eval.harnesses.process.recordings import TrialRecordings

_LOGIN_RETRIES = 2


@define(kw_only=True)
class Conversation:
    agent: Agent
    limits: RunLimits
    box: Box
    providers: Providers
    version: str | None
    """The version of the agent's program."""
    log_dir: Path | None
    checkout: str | None = None
    """The subfolder of the workspace that holds the task's repository."""
    snapshot: Path | None = None
    """The folder of the run's copies of its inputs."""
    images: tuple[Image, ...] = ()
    """Images that are sent with each prompt."""
    watch: Watch | None = None
    watch_skills: Callable[[Sequence[SkillRecord]], None] | None = None
    """A callback that gets each turn's skills before the turn starts."""
    show: Show | None = None
    changed: Callable[[], Awaitable[bool]] | None = None
    """Tells whether the workspace has changed. A `command` agent may work without reporting any call."""
    record: bool = False
    replay_dir: Path | None = None
    agent_fingerprint: str | None = None
    """Lets a replay tell that the author has changed nothing, even if `pre_run` wrote other files this time."""

    iterations: list[Iteration] = Factory(list)
    """Every attempt so far, including a cancelled one."""
    excused_seconds: float = 0.0
    """Time lost to throttling and to attempts that were retried. It counts against no deadline."""
    stderr: str = ""
    """What the latest process wrote to stderr, with nothing redacted."""
    _prompt_count: int = 0
    _opening: str = ""
    _session_id: str | None = None
    _plugins: StagedPlugins = Factory(StagedPlugins)
    _context: TurnContext = Factory(TurnContext)
    _recordings: "TrialRecordings | None" = None
    _rejected_logins: list[Entry] = Factory(list)
    """The logins that the provider rejected in the last attempt, while another trial had the refresh token."""

    async def send(self, prompt: str, timeout: float | None = None, fresh: bool = False) -> Iteration:
        """Runs the agent on one prompt. With `fresh`, it starts a new conversation.

        Raises `Aborted` if the run reaches its spending cap.
        """
        self._prompt_count += 1
        if self._prompt_count == 1:
            await self._set_up()
        self._opening = ""
        if fresh or self._prompt_count == 1:
            self._session_id = None
            if self.replays_version_1:
                self._opening = f"Your working directory is: {self.box.cwd}\n\n"
        self._context = await find_context(self.agent, self.box, self._plugins, self.checkout, self._opening + prompt)
        if self.watch_skills:
            self.watch_skills(self._context.records)
        timeout = _shorter(timeout, self.limits.turn_timeout)

        retries = 0
        while True:
            started = awake_seconds()
            excused_before = self.excused_seconds
            outcome = await self._attempt(prompt, timeout)
            if isinstance(outcome, Aborted):
                raise outcome
            delay = _retry_delay(outcome, retries)
            if self._rejected_logins and retries < _LOGIN_RETRIES:
                delay = 0.0
            if delay is None or await self._may_have_worked():
                break
            await anyio.sleep(delay)
            retries += 1
            self.excused_seconds = excused_before + awake_seconds() - started

        if isinstance(outcome, Crash) and await self._has_begun_work():
            self.iterations[-1] = evolve(self.iterations[-1], ending=Ending.CRASH, error_category=None)
        return self.iterations[-1]

    @property
    def replays_version_1(self) -> bool:
        """A version 1 recording matches only the opening line and the tools of the release that made it.

        This is known from the start of the first `send`, before any launch is prepared.
        """
        return self._recordings is not None and self._recordings.version == 1

    async def _set_up(self) -> None:
        await self._open_recordings()
        if self.replays_version_1:
            self.checkout = None
        if self.agent.plugins:
            stage = partial(
                stage_plugins, self.agent, self.providers.scratch, self.snapshot, copy_skills=self.replays_version_1
            )
            self._plugins = await anyio.to_thread.run_sync(stage)
        if self._recordings:
            self._recordings.plugins = self._plugins

    def _upstream_url(self, route: Route) -> str:
        return self._recordings.upstream_url(route) if self._recordings else route.base_url

    async def _open_recordings(self) -> None:
        record_dir = self.log_dir if self.record else None
        if not record_dir and not self.replay_dir:
            return

        from coder_eval.harnesses.process.recordings import TrialRecordings

        self._recordings = TrialRecordings(
            agent=self.agent,
            agent_fingerprint=self.agent_fingerprint,
            box=self.box,
            providers=self.providers,
            plugins=self._plugins,
            record_dir=record_dir,
            replay_dir=self.replay_dir,
        )
        await anyio.to_thread.run_sync(self._recordings.read_version)

    async def _has_begun_work(self) -> bool:
        """Whether the agent has done anything at all, for this prompt or an earlier one."""
        # The text of a plain program or an ACP agent may be only its complaint that it cannot start.
        text_is_work = not (self.agent.may_be_silent or self.agent.relies_on_gateway)
        for each in self.iterations:
            if each.error_category is None:
                return True
            if each.assistant_turn_count and (each.token_usage or text_is_work):
                return True
        return await self._may_have_worked()

    async def _may_have_worked(self) -> bool:
        """After a tool call the workspace may have changed, and a second try would not be the same trial."""
        latest = self.iterations[-1]
        if latest.commands or latest.blocked_tool_calls:
            return True
        if self.agent.may_be_silent and self.changed:
            return await self.changed()
        return False

    async def _attempt(self, prompt: str, timeout: float | None) -> ProcessOutcome:
        """Runs one process, and adds its record however that ends."""
        providers = self.providers
        if providers.spending.exhausted:
            return Aborted("the run reached its spending cap")
        env = providers.env
        router = providers.router
        if self.replay_dir:
            router = router.for_replay()
        route = self.agent.route(router)
        logins = {}
        if not route and not self.agent.own_credentials(env):
            logins = find_logins(self.agent, env)

        asked_at = awake_seconds()
        async with login_copies(self.agent, logins, self.box.home, providers.secrets, self._rejected_logins) as copies:
            if copies:
                self.excused_seconds += awake_seconds() - asked_at
            entries = [login.entry for login in copies]
            ledger = self._new_ledger()
            async with self._gateway_session(route, ledger, prompt) as gateway:
                launch = self._prepare_launch(prompt, gateway.route if gateway else route, route)
                transport = Transport(
                    agent=self.agent,
                    launch=launch,
                    ledger=ledger,
                    limits=self.limits,
                    spending=providers.spending,
                    gateway=gateway,
                    logins=copies,
                    timeout=timeout,
                    view=self._live_view(ledger),
                )
                outcome = await self._run(transport, self._command(launch, route, gateway), prompt)
        self._rejected_logins = entries if _could_not_refresh(outcome, copies) else []
        return outcome

    async def _run(self, transport: Transport, command: Command, prompt: str) -> ProcessOutcome:
        try:
            await transport.run(self.box, command)
        finally:
            conclusion = conclude(transport, self._plugins, self.providers.secrets, self._prompt_count, prompt)
            skills = self._context.final_records(transport.gateway)
            self.iterations.append(evolve(conclusion.iteration, skills=skills))
            self.excused_seconds += transport.throttled_seconds + transport.idle_seconds
            self.stderr = transport.stderr
        if isinstance(conclusion.outcome, Ending) and conclusion.session_id:
            self._session_id = conclusion.session_id
        return conclusion.outcome

    def _new_ledger(self) -> Ledger:
        """A ledger for the next process, with what is left of each limit."""
        limits = self.limits
        used = Usage.total(each.token_usage for each in self.iterations) or Usage()
        used_input = used.uncached_input_tokens
        if limits.count_cached_input:
            used_input += used.cache_read_input_tokens
        if limits.count_cache_creation:
            used_input += used.cache_creation_input_tokens
        usd_left = limits.max_usd
        if usd_left and used.total_cost_usd:
            usd_left = max(usd_left - used.total_cost_usd, 0)
        raw_path = None
        if self.log_dir:
            raw_path = str(self.log_dir / f"stream-{self._process_number()}.jsonl")

        return Ledger(
            self.agent.dialect,
            model=self._model(),
            rates=self.providers.prices.rates_at(self.agent.target(self.providers.router).provider_name),
            secrets=self.providers.secrets,
            mcp_servers=self.agent.server_names,
            raw_path=raw_path,
            spill_dir=str(self.providers.scratch),
            watch=bool(self.watch or self.show),
            max_turns=limits.max_turns,
            max_tool_calls=self._calls_left(),
            max_input_tokens=_left(limits.max_input_tokens, used_input),
            max_output_tokens=_left(limits.max_output_tokens, used.output_tokens),
            max_total_tokens=_left(limits.max_total_tokens, used_input + used.output_tokens),
            count_cached_input=limits.count_cached_input,
            count_cache_creation=limits.count_cache_creation,
            max_usd=usd_left,
        )

    def _live_view(self, ledger: Ledger) -> LiveView | None:
        if self.watch or self.show:
            return LiveView(ledger, self.watch, self.show)
        return None

    def _model(self) -> str | None:
        return self.agent.model_id(self.providers.router)

    def _calls_left(self) -> int | None:
        used = sum(each.tool_calls for each in self.iterations)
        return _left(self.limits.max_tool_calls, used)

    def _process_number(self) -> int:
        return len(self.iterations) + 1

    @asynccontextmanager
    async def _gateway_session(
        self, route: Route | None, ledger: Ledger, prompt: str
    ) -> AsyncIterator[GatewaySession | None]:
        gateway = self.providers.gateway
        if not route or not gateway:
            yield None
            return
        recording = None
        if self._recordings:
            recording = await anyio.to_thread.run_sync(self._recordings.open, self._process_number(), prompt, route)
        async with gateway.session(route, ledger, model=self._model(), recording=recording) as session:
            yield session

    def _prepare_launch(self, prompt: str, route: Route | None, upstream: Route | None) -> Launch:
        """Asks the adapter for a launch, and writes its files."""
        box = self.box
        in_container = box.isolation == "container"
        turn = Turn(
            prompt=self._opening + prompt,
            images=self.images,
            program=self.agent.program or "",
            version=self.version,
            model=self._model(),
            backend=self.providers.backend,
            env=self.providers.env,
            workspace=box.cwd,
            home=Path(HOME_IN_CONTAINER) if in_container else box.home,
            in_container=in_container,
            route=route,
            upstream_url=self._upstream_url(upstream) if upstream else None,
            session_id=self._session_id,
            max_turns=self.limits.max_turns,
            max_tool_calls=self._calls_left(),
            skills=self._plugins.skills_folder,
            plugins=self._plugins.folders,
            skill_folders=self._plugins.skill_folders,
            checkout=self._context.checkout,
            checkout_skills=self._context.checkout_skills,
            instruction_files=self._context.instruction_files,
            is_first=self._prompt_count == 1,
            replays_version_1=self.replays_version_1,
            mcp_servers=self._write_mcp_scripts(),
            remote_servers=self.agent.resolved_remote_servers(self.providers.env),
        )
        launch = self.agent.launch(turn)
        if launch is None:
            raise Fault("agent_config_error", f"the `{self.agent.type}` agent starts no process, so it takes no prompt")
        for relative, text in launch.files.items():
            put_file(box.home, relative, text.encode())
        for relative, target in launch.links.items():
            put_link(box.home, relative, target)
        return launch

    def _write_mcp_scripts(self) -> dict[str, McpServer]:
        """Writes a script that starts each MCP server, and returns servers that run those scripts."""
        servers = {}
        for name, server in (self.agent.real_servers | install_mocks(self.agent.mocks, self.box)).items():
            relative = f".launch/mcp-{name}.sh"
            script = server.script(self.providers.env)
            put_file(self.box.home, relative, script.encode())
            servers[name] = McpServer(command="/bin/sh", args=(str(self.box.home / relative),))
        return servers

    def _command(self, launch: Launch, route: Route | None, gateway: GatewaySession | None) -> Command:
        credentials = {}
        if not route:
            credentials = self.agent.own_credentials(self.providers.env)
        env = {**self.agent.env, **credentials, **launch.env}
        if self.replays_version_1 and self.box.isolation != "container":
            # Git prints this address, so a recorded request may hold it.
            env["EMAIL"] = "agent@coder-eval.invalid"
        return Command(
            argv=launch.argv,
            role="agent",
            env=env,
            readable=(*self._plugins.readable, *launch.readable, *mocks_readable(self.agent.mocks, self.box)),
            read_only_workspace=self.agent.permission_mode == "plan",
            stdin=True,
            stdout_to_file=launch.stdout_to_file,
            script=launch.script,
            gateway_port=gateway.port if gateway else None,
            model_hosts=() if gateway else model_hosts(self.agent, self.providers.router),
        )


def _could_not_refresh(outcome: ProcessOutcome, logins: Sequence[LoginCopy]) -> bool:
    was_turned_down = isinstance(outcome, Fault) and outcome.category == AGENT_AUTH_ERROR
    return was_turned_down and any(login.was_withheld for login in logins)


def _retry_delay(outcome: Ending | Fault, retries: int) -> float | None:
    """None if the prompt is not to be tried again."""
    if not isinstance(outcome, Fault) or not outcome.retryable:
        return None
    delays = policy_for(outcome.category).retry_delays
    if retries >= len(delays):
        return None
    return delays[retries] * random.uniform(0.75, 1.25)


def _shorter(first: float | None, second: float | None) -> float | None:
    if first is None:
        return second
    if second is None:
        return first
    return min(first, second)


def _left(limit: int | None, used: int) -> int | None:
    if limit is None:
        return None
    return max(limit - used, 0)
