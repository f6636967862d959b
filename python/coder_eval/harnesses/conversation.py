"""A trial's exchange with its agent: one process for each prompt, under limits that span them all."""

import random
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import orjson
from attrs import Factory, define, evolve

from coder_eval._core import Ledger, redact
from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import Agent, Launch, McpServer, Turn
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.home import put_file, put_link
from coder_eval.harnesses.live import LiveView, Show, Watch
from coder_eval.harnesses.logins import Loan, find_logins, secrets_of
from coder_eval.harnesses.outcome import API_ERROR, CRASH, RATE_LIMIT, decide, explain
from coder_eval.harnesses.plugins import Staged, stage
from coder_eval.harnesses.spool import account
from coder_eval.harnesses.transport import Transport
from coder_eval.providers.context import Providers
from coder_eval.providers.routes import KEY_VARIABLES, Route
from coder_eval.records import STALLED, Ending, Iteration, Usage
from coder_eval.sandboxes.base import Box, Command
from coder_eval.spec.limits import RunLimits

if TYPE_CHECKING:
    from coder_eval.providers.gateway import Lease

BACK_OFF = {CRASH: (0.25, 1.0), API_ERROR: (1.0, 4.0), RATE_LIMIT: (2.0, 6.0, 18.0)}
"""The seconds before each retry. A category that is absent is never retried."""

_HOST_VARIABLE = re.compile(r"\$\{(\w+)\}")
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
    record: bool = False
    replay_dir: Path | None = None

    iterations: list[Iteration] = Factory(list)
    """Every attempt so far, also one that was cancelled."""
    excused_seconds: float = 0.0
    """Time lost to throttling and to attempts that were retried. It counts against no deadline."""
    _prompts: int = 0
    _opening: str = ""
    _session_id: str | None = None
    _staged: Staged = Staged()

    async def send(self, prompt: str, timeout: float | None = None, fresh: bool = False) -> Iteration:
        """Has the agent work on one prompt; if `fresh`, with no memory of earlier ones.

        Raises `Aborted` when the run's spending cap cuts it.
        """
        self._prompts += 1
        if fresh or self._prompts == 1:
            self._session_id, self._opening = None, f"Your working directory is: {self.box.cwd}\n\n"
        else:
            self._opening = ""
        if self._prompts == 1 and self.agent.plugins:
            plugins = tuple(Path(plugin.path) for plugin in self.agent.plugins)
            self._staged = await anyio.to_thread.run_sync(stage, plugins, self.providers.scratch)
        timeout = min((each for each in (timeout, self.limits.turn_timeout) if each is not None), default=None)
        retries = 0
        while True:
            started, excused = awake_seconds(), self.excused_seconds
            fault = await self._attempt(prompt, timeout)
            latest = self.iterations[-1]
            delays = BACK_OFF.get(fault.category, ()) if fault and fault.retryable else ()
            # After a tool call the workspace may have changed, and a second try would not be the same trial.
            if retries >= len(delays) or latest.commands or latest.blocked_tool_calls:
                return latest
            await anyio.sleep(delays[retries] * random.uniform(0.75, 1.25))
            retries += 1
            self.excused_seconds = excused + awake_seconds() - started

    async def _attempt(self, prompt: str, timeout: float | None) -> Fault | None:
        """Runs one process and adds its record. Returns what went wrong, if it was not the agent's doing."""
        providers = self.providers
        if providers.spending.exhausted:
            raise Aborted("the run reached its spending cap")
        env = {**_NO_KEY_NEEDED, **providers.env} if self.replay_dir else providers.env
        route = self.agent.route(providers.backend, env)
        logins = {} if route or self.agent.own_credentials(env) else find_logins(self.agent, env)
        secrets = (*providers.secrets, *(secret for path in logins.values() for secret in secrets_of(path)))
        ledger = self._ledger(secrets)
        async with self._lease(route, ledger) as lease, self._lend(logins):
            launch = self._prepare(prompt, lease.route if lease else route)
            transport = Transport(
                agent=self.agent,
                launch=launch,
                ledger=ledger,
                spending=providers.spending,
                lease=lease,
                timeout=timeout,
                stall_timeout=self.limits.stall_timeout,
                observe=LiveView(ledger, self.watch, self.show) if self.watch or self.show else None,
            )
            timestamp = datetime.now(UTC).isoformat()
            try:
                with providers.spending.tracking(ledger):
                    await transport.run(self.box, self._command(launch, route, lease))
            except BaseException as error:
                transport.stop = error if isinstance(error, Fault) else Aborted("the trial was interrupted")
                raise
            finally:
                outcome = self._record(transport, prompt, timestamp, secrets)
        if isinstance(outcome, Aborted):
            raise outcome
        return outcome if isinstance(outcome, Fault) else None

    def _ledger(self, secrets: tuple[str, ...]) -> Ledger:
        limits, used = self.limits, Usage.total(each.token_usage for each in self.iterations) or Usage()
        used_input = used.uncached_input_tokens
        used_input += used.cache_read_input_tokens if limits.count_cached_input else 0
        used_input += used.cache_creation_input_tokens if limits.count_cache_creation else 0
        raw_path = self._file(self.log_dir, "stream")
        return Ledger(
            self.agent.dialect,
            model=self._model(),
            rates=self.providers.prices.rates,
            secrets=secrets,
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
    async def _lease(self, route: Route | None, ledger: Ledger) -> AsyncIterator["Lease | None"]:
        if not (route and self.providers.gateway):
            yield None
            return
        record_to = self._file(self.log_dir, "replies") if self.record else None
        async with self.providers.gateway.lease(
            route, ledger, model=self._model(), record_to=record_to, replay_from=self._file(self.replay_dir, "replies")
        ) as lease:
            yield lease

    @asynccontextmanager
    async def _lend(self, logins: Mapping[str, Path]) -> AsyncIterator[None]:
        loans = [Loan.make(source, self.box.home, relative) for relative, source in logins.items()]
        try:
            yield
        finally:
            for loan in loans:
                # A rotated token that is not merged back logs the user out, so this outlasts a cancellation.
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(loan.settle)

    def _prepare(self, prompt: str, route: Route | None) -> Launch:
        """Asks the adapter for a launch, and writes its files."""
        box, env = self.box, self.providers.env
        turn = Turn(
            prompt=self._opening + prompt,
            program=self.agent.program or "",
            version=self.version,
            model=self._model(),
            backend=self.providers.backend,
            env=env,
            workspace=box.cwd,
            home=box.home,
            route=route,
            session_id=self._session_id,
            max_turns=self.limits.max_turns,
            max_tool_calls=self._calls_left(),
            skills=self._staged.skills,
            plugins=self._staged.plugins,
            mcp_servers={name: _filled(server, env) for name, server in self.agent.mcp_servers.items()},
        )
        launch = self.agent.launch(turn)
        if launch is None:
            raise Fault("agent_config_error", f"the `{self.agent.type}` agent starts no process, so it takes no prompt")
        for relative, text in launch.files.items():
            put_file(box.home, relative, text.encode())
        for relative, target in launch.links.items():
            put_link(box.home, relative, target)
        return launch

    def _command(self, launch: Launch, route: Route | None, lease: "Lease | None") -> Command:
        login = {} if route else self.agent.own_credentials(self.providers.env)
        return Command(
            argv=launch.argv,
            role="agent",
            env={**login, **launch.env},
            readable=(*self._staged.readable, *launch.readable),
            read_only_workspace=self.agent.permission_mode == "plan",
            stdin=True,
            stdout_to_file=launch.stdout_to_file,
            script=launch.script,
            gateway_port=lease.port if lease else None,
        )

    def _record(
        self, transport: Transport, prompt: str, timestamp: str, secrets: tuple[str, ...]
    ) -> Ending | Fault | Aborted:
        elapsed_ms = transport.elapsed_ms
        transport.ledger.finish(elapsed_ms)
        summary = orjson.loads(transport.ledger.summary())
        transport.stderr = _scrubbed(transport.stderr, secrets)
        outcome = decide(transport, summary, self._staged)
        fields: dict[str, Any] = account(transport.ledger, summary)
        if transport.lease:
            fields["timing"] = evolve(fields["timing"], throttled_ms=transport.throttled_seconds * 1000)
            self.excused_seconds += transport.throttled_seconds
        if isinstance(outcome, Ending):
            fields |= {"ending": outcome, "crash_reason": explain(outcome, self.limits, transport.timeout)}
            self._session_id = summary["session_id"] or self._session_id
        else:
            category = outcome.category if isinstance(outcome, Fault) else None
            fields |= {
                "ending": Ending.STALL if category == STALLED else Ending.ERROR,
                "crashed": category not in (None, STALLED),
                "crash_reason": _scrubbed(str(outcome), secrets),
                "error_category": category,
            }
        self.iterations.append(
            Iteration(
                iteration=self._prompts,
                user_input=_scrubbed(prompt, secrets),
                exit_code=transport.exit_code,
                timestamp=timestamp,
                duration_seconds=elapsed_ms / 1000,
                **fields,
            )
        )
        return outcome


def _left(limit: int | None, used: int) -> int | None:
    return None if limit is None else max(limit - used, 0)


def _scrubbed(text: str, secrets: tuple[str, ...]) -> str:
    return redact(text.encode(errors="replace"), secrets).decode() if text and secrets else text


def _filled(server: McpServer, env: Mapping[str, str]) -> McpServer:
    def value(match: re.Match[str]) -> str:
        if match[1] not in env:
            raise Fault("agent_config_error", f"an MCP server needs the variable {match[1]}, which is not set")
        return env[match[1]]

    return server.model_copy(
        update={"env": {name: _HOST_VARIABLE.sub(value, text) for name, text in server.env.items()}}
    )
