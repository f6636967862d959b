"""A trial's exchange with its agent: one process for each prompt, under limits that span them all."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
from attrs import Factory, define

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import Agent, Launch, McpServer, Turn
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.process.home import put_file, put_link
from coder_eval.harnesses.process.live import LiveView, Show, Watch
from coder_eval.harnesses.process.logins import find_logins, lending
from coder_eval.harnesses.process.outcome import API_ERROR, CRASH, RATE_LIMIT, Outcome, conclude
from coder_eval.harnesses.process.plugins import Staged, stage
from coder_eval.harnesses.process.transport import Transport
from coder_eval.providers.context import Providers
from coder_eval.providers.gateway import Lease
from coder_eval.providers.routes import KEY_VARIABLES, Route
from coder_eval.records import Ending, Iteration, Usage
from coder_eval.sandboxes.base import Box, Command
from coder_eval.spec.limits import RunLimits

BACK_OFF = {CRASH: (0.25, 1.0), API_ERROR: (1.0, 4.0), RATE_LIMIT: (2.0, 6.0, 18.0)}
"""The seconds before each retry. A category that is absent is never retried."""

_NO_KEY_NEEDED = {names[0]: "replayed-from-a-recording" for names in KEY_VARIABLES.values()}


@define(kw_only=True)
class Conversation:
    agent: Agent
    limits: RunLimits
    box: Box
    providers: Providers
    version: str | None
    log_dir: Path | None
    watch: Watch | None = None
    show: Show | None = None
    changed: Callable[[], Awaitable[bool]] | None = None
    """Whether the workspace has changed: an agent that need not report its calls may have made some."""
    record: bool = False
    replay_dir: Path | None = None

    iterations: list[Iteration] = Factory(list)
    """Every attempt so far, also one that was cancelled."""
    excused_seconds: float = 0.0
    """Time lost to throttling and to attempts that were retried. It counts against no deadline."""
    _prompts: int = 0
    _opening: str = ""
    _session_id: str | None = None
    _staged: Staged = Factory(Staged)

    async def send(self, prompt: str, timeout: float | None = None, fresh: bool = False) -> Iteration:
        """Has the agent work on one prompt; if `fresh`, with no memory of earlier ones.

        Raises `Aborted` when the run's spending cap cuts it.
        """
        self._prompts += 1
        self._opening = ""
        if fresh or self._prompts == 1:
            self._session_id, self._opening = None, f"Your working directory is: {self.box.cwd}\n\n"
        if self._prompts == 1 and self.agent.plugins:
            self._staged = await anyio.to_thread.run_sync(stage, self.agent, self.providers.scratch)
        timeout = min((each for each in (timeout, self.limits.turn_timeout) if each is not None), default=None)
        retries = 0
        while True:
            started, excused = awake_seconds(), self.excused_seconds
            outcome = await self._attempt(prompt, timeout)
            if isinstance(outcome, Aborted):
                raise outcome
            latest = self.iterations[-1]
            delays = BACK_OFF.get(outcome.category, ()) if isinstance(outcome, Fault) and outcome.retryable else ()
            # After a tool call the workspace may have changed, and a second try would not be the same trial.
            if retries >= len(delays) or latest.commands or latest.blocked_tool_calls:
                return latest
            if self.agent.may_be_silent and self.changed and await self.changed():
                return latest
            await anyio.sleep(delays[retries] * random.uniform(0.75, 1.25))
            retries += 1
            self.excused_seconds = excused + awake_seconds() - started

    async def _attempt(self, prompt: str, timeout: float | None) -> Outcome:
        """Runs one process, and adds its record however that ends."""
        providers = self.providers
        if providers.spending.exhausted:
            return Aborted("the run reached its spending cap")
        env = {**_NO_KEY_NEEDED, **providers.env} if self.replay_dir else providers.env
        route = self.agent.route(providers.backend, env)
        logins = {} if route or self.agent.own_credentials(env) else find_logins(self.agent, env)
        async with AsyncExitStack() as stack:
            loans = await stack.enter_async_context(lending(logins, self.box.home, providers.secrets))
            ledger = self._ledger()
            lease = await stack.enter_async_context(self._lease(route, ledger))
            transport = Transport(
                agent=self.agent,
                launch=self._prepare(prompt, lease.route if lease else route),
                ledger=ledger,
                limits=self.limits,
                spending=providers.spending,
                lease=lease,
                loans=loans,
                timeout=timeout,
                view=LiveView(ledger, self.watch, self.show) if self.watch or self.show else None,
            )
            try:
                await transport.run(self.box, self._command(transport.launch, route, lease))
            finally:
                outcome, iteration, session_id = conclude(
                    transport, self._staged, providers.secrets, self._prompts, prompt
                )
                self.iterations.append(iteration)
                self.excused_seconds += transport.throttled_seconds
        if isinstance(outcome, Ending):
            self._session_id = session_id or self._session_id
        return outcome

    def _ledger(self) -> Ledger:
        """One that holds the next process to what is left of each limit."""
        limits, used = self.limits, Usage.total(each.token_usage for each in self.iterations) or Usage()
        used_input = used.uncached_input_tokens
        used_input += used.cache_read_input_tokens if limits.count_cached_input else 0
        used_input += used.cache_creation_input_tokens if limits.count_cache_creation else 0
        raw_path = self._file(self.log_dir, "stream")
        return Ledger(
            self.agent.dialect,
            model=self._model(),
            rates=self.providers.prices.rates,
            secrets=self.providers.secrets,
            mcp_servers=tuple(self.agent.mcp_servers),
            raw_path=str(raw_path) if raw_path else None,
            spill_dir=str(self.providers.scratch),
            watch=bool(self.watch or self.show),
            max_turns=limits.max_turns,
            max_tool_calls=self._calls_left(),
            max_input_tokens=_left(limits.max_input_tokens, used_input),
            max_output_tokens=_left(limits.max_output_tokens, used.output_tokens),
            max_total_tokens=_left(limits.max_total_tokens, used_input + used.output_tokens),
            count_cached_input=limits.count_cached_input,
            count_cache_creation=limits.count_cache_creation,
            max_usd=limits.max_usd and max(limits.max_usd - (used.total_cost_usd or 0), 0),
        )

    def _model(self) -> str | None:
        return self.agent.model_id(self.providers.backend, self.providers.env)

    def _calls_left(self) -> int | None:
        return _left(self.limits.max_tool_calls, sum(each.tool_calls for each in self.iterations))

    def _file(self, folder: Path | None, kind: str) -> Path | None:
        return folder and folder / f"{kind}-{len(self.iterations) + 1}.jsonl"

    @asynccontextmanager
    async def _lease(self, route: Route | None, ledger: Ledger) -> AsyncIterator[Lease | None]:
        if not (route and self.providers.gateway):
            yield None
            return
        box = self.box
        places = {"workspace": box.cwd, "home": box.home, "trial": box.home.parent, "scratch": self.providers.scratch}
        async with self.providers.gateway.lease(
            route,
            ledger,
            model=self._model(),
            record_to=self._file(self.log_dir, "replies") if self.record else None,
            replay_from=self._file(self.replay_dir, "replies"),
            places=places | ({"skills": self._staged.skills_folder} if self._staged.skills_folder else {}),
        ) as lease:
            yield lease

    def _prepare(self, prompt: str, route: Route | None) -> Launch:
        """Asks the adapter for a launch, and writes its files."""
        box = self.box
        turn = Turn(
            prompt=self._opening + prompt,
            program=self.agent.program or "",
            version=self.version,
            model=self._model(),
            backend=self.providers.backend,
            env=self.providers.env,
            workspace=box.cwd,
            home=box.home,
            in_container=box.isolation == "container",
            route=route,
            session_id=self._session_id,
            max_turns=self.limits.max_turns,
            max_tool_calls=self._calls_left(),
            skills=self._staged.skills_folder,
            plugins=self._staged.plugins,
            mcp_servers={name: self._served(name) for name in self.agent.mcp_servers},
        )
        launch = self.agent.launch(turn)
        if launch is None:
            raise Fault("agent_config_error", f"the `{self.agent.type}` agent starts no process, so it takes no prompt")
        for relative, text in launch.files.items():
            put_file(box.home, relative, text.encode())
        for relative, target in launch.links.items():
            put_link(box.home, relative, target)
        return launch

    def _served(self, name: str) -> McpServer:
        relative = f".coder-eval/mcp-{name}.sh"
        put_file(self.box.home, relative, self.agent.mcp_servers[name].script(self.providers.env).encode())
        return McpServer(command="/bin/sh", args=(str(self.box.home / relative),))

    def _command(self, launch: Launch, route: Route | None, lease: Lease | None) -> Command:
        credentials = {} if route else self.agent.own_credentials(self.providers.env)
        return Command(
            argv=launch.argv,
            role="agent",
            env={**credentials, **launch.env},
            readable=(*self._staged.readable, *launch.readable),
            read_only_workspace=self.agent.permission_mode == "plan",
            stdin=True,
            stdout_to_file=launch.stdout_to_file,
            script=launch.script,
            gateway_port=lease.port if lease else None,
        )


def _left(limit: int | None, used: int) -> int | None:
    return None if limit is None else max(limit - used, 0)
