"""Checks once, before anything is spent, what only this machine can tell."""

import os
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from itertools import chain

import anyio

from coder_eval.criteria.base import Criterion
from coder_eval.errors import BadInput, Fault
from coder_eval.executor.job import Setting
from coder_eval.executor.station import Station
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.preflight import check_credentials, check_limits, version_in
from coder_eval.plan import Cell
from coder_eval.spec.sandbox import Sandbox
from coder_eval.task import Task


def _distinct(cells: Iterable[Cell], *keys: str) -> dict[tuple[int | None, ...], Cell]:
    """One cell for each combination of these keys' values: a thousand tasks mostly share them."""
    return {tuple(map(cell.task.get, keys)): cell for cell in cells}


def _criteria(task: Task) -> Iterator[Criterion]:
    yield from task.success_criteria
    for step in task.steps:
        yield from step.success_criteria


async def _all_of(checks: Iterable[Awaitable[None]]) -> None:
    """Raises their refusals together, each once, so that one try shows all that is missing."""
    refusals = []
    for check in checks:
        try:
            await check
        except BadInput as refusal:
            refusals.append(str(refusal))
    if refusals:
        raise BadInput("\n".join(dict.fromkeys(refusals)))


class Preflight:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._settings: dict[tuple[int | None, str], Setting] = {}
        self._versions: dict[tuple[str, str], str | None] = {}

    def setting(self, cell: Cell) -> Setting:
        return self._settings[cell.task.get("sandbox"), cell.agent_type]

    async def survey(self, cells: Iterable[Cell], *, agents: bool = True) -> None:
        """Proves each kind of isolation, and asks each agent CLI for its version."""
        distinct = {(cell.task.get("sandbox"), cell.agent_type): cell for cell in cells}
        tasks = {key: self._station.snapshot.task(cell) for key, cell in distinct.items()}

        async def prove(key: tuple[int | None, str], sandbox: Sandbox) -> None:
            self._settings[key] = Setting(isolation=await self._station.driver(sandbox).preflight(sandbox))

        try:
            async with anyio.create_task_group() as group:  # together, since each may build an image
                for key, task in tasks.items():
                    group.start_soon(prove, key, task.sandbox)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

        async def ask(key: tuple[int | None, str], task: Task) -> None:
            self._settings[key].versions[task.agent.type] = await self._version(task.agent, task.sandbox)

        if agents:
            await _all_of(ask(key, task) for key, task in tasks.items())

    async def check(self, running: Sequence[Cell], grading: Sequence[Cell]) -> None:
        """The credentials and prices that these cells' agents, judges and simulators need."""
        agents = _distinct(running, "agent", "simulation", "run_limits", "sandbox").values()
        graders = _distinct(grading, "success_criteria", "steps", "checker_context", "sandbox").values()
        await _all_of(chain(map(self._check_agent, agents), map(self._check_criteria, graders)))

    async def _check_agent(self, cell: Cell) -> None:
        station, providers = self._station, self._station.providers
        task, env, backend = station.snapshot.task(cell), providers.env, providers.backend
        if refusal := task.agent.refusal_at(self.setting(cell).versions[cell.agent_type]):
            raise BadInput(refusal)
        if station.options.replay:  # the recording answers for agents, judges and the simulator
            return
        check_credentials(task.agent, env, backend)
        self._check_price(task.agent)
        check_limits(task.agent, task.run_limits, env, backend, gateway=providers.gateway is not None)
        through_gateway = providers.gateway and task.agent.route(backend, env)
        if task.sandbox.network == "model" and task.agent.provider() and not through_gateway:
            raise BadInput("`sandbox.network: model` leads through the gateway, so it needs an API key, not a login")
        if task.simulation and task.simulation.enabled:
            providers.models.check()

    async def _check_criteria(self, cell: Cell) -> None:
        task = self._station.snapshot.task(cell)
        for criterion in _criteria(task):
            if not (self._station.options.replay and criterion.judge):
                criterion.preflight(self._station.providers, task.checker_context)
            for judge in criterion.agents():
                self._check_price(judge)
                self.setting(cell).versions[judge.type] = await self._version(judge, task.sandbox)

    @staticmethod
    def default_parallel(cells: Iterable[Cell]) -> int:
        """Agents mostly wait for a model, so four a core, as far as half the machine's memory holds them."""
        heaviest = max((HARNESSES[kind].memory_mb for kind in {cell.agent_type for cell in cells}), default=1)
        memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
        return max(1, min(4 * (os.cpu_count() or 1), memory_mb // 2 // max(heaviest, 1), 32))

    def _check_price(self, agent: Agent) -> None:
        providers = self._station.providers
        capped = providers.spending.cap_usd is not None
        model = agent.model_id(providers.backend, providers.env)
        if capped and agent.provider() and model and not providers.prices.knows(model):
            raise BadInput(f"--max-usd cannot hold, as `{model}` has no price; add it to the experiment's `prices`")

    async def _version(self, agent: Agent, sandbox: Sandbox) -> str | None:
        if agent.program is None:
            return agent.library_version() if sandbox.driver == "tempdir" else None  # an image has its own
        key = (agent.program, "" if sandbox.driver == "tempdir" else repr(sandbox.docker))
        if key not in self._versions:
            try:
                output = await self._station.driver(sandbox).probe(sandbox, (agent.program, "--version"))
            except Fault:  # an image that does not build is its own trials' result, and stops no others
                return None
            if output.exit_code != 0:
                self._versions[key] = None  # it is named once, and not tried again for each task
                cause = self._station.redact(output.stderr or output.stdout).strip()[-500:]
                raise BadInput(
                    f"the `{agent.type}` agent needs `{agent.program}` on PATH, and it did not start: {cause}\n"
                    "`coder-eval doctor` says how to install it."
                )
            self._versions[key] = version_in(output.stdout or output.stderr)
        return self._versions[key]
