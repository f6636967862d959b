"""Checks, before anything is spent, that this machine has the credentials and prices that the trials need."""

import os
from collections.abc import Iterable, Sequence

from coder_eval.errors import BadInput, all_refusals
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.settings import SettingFinder
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.model_hosts import model_hosts
from coder_eval.harnesses.preflight import check_credentials, check_limits
from coder_eval.plan import Cell

_TRIALS_PER_CORE = 4
_MOST_TRIALS_BY_DEFAULT = 32


async def preflight(
    context: RunContext, settings: SettingFinder, running: Sequence[Cell], grading: Sequence[Cell]
) -> None:
    routes: dict[str, None] = {}
    checks = []
    for cell in _distinct(running, "agent", "simulation", "run_limits", "sandbox"):
        checks.append(_check_agent(context, settings, cell, routes))
    for cell in _distinct(grading, "success_criteria", "steps", "checker_context"):
        checks.append(_check_criteria(context, cell))
    await all_refusals(checks)
    for route in routes:
        context.observer.note(route)
    for route in context.providers.models.checked_routes:
        context.observer.note(f"judges or the simulated user reach {route}")


def _distinct(cells: Iterable[Cell], *names: str) -> Iterable[Cell]:
    """One cell for each combination of these keys' values."""
    return {cell.identity_of(*names): cell for cell in cells}.values()


async def _check_agent(context: RunContext, settings: SettingFinder, cell: Cell, routes: dict[str, None]) -> None:
    """Adds a description of the agent's route to `routes`."""
    providers = context.providers
    task = context.snapshot.task(cell)
    agent = task.agent
    refusal = agent.refusal_at(settings.of(cell).agent.versions[agent.type])
    if refusal:
        raise BadInput(refusal)
    if context.options.replay:
        return  # The recording answers for agents, judges and the simulator.

    router = providers.router
    route = check_credentials(agent, router, gateway=providers.gateway is not None)
    if route:
        routes[f"{agent.type} reaches {route}"] = None
    _check_price(context, agent)
    check_limits(agent, task.run_limits, router, gateway=providers.gateway is not None)
    through_gateway = providers.gateway and agent.route(router)
    if context.options.record and agent.provider() and not through_gateway:
        problem = f"--record cannot record `{agent.type}`, which uses its own credentials and not the gateway"
        raise BadInput(f"{problem}; give it an API key in place of a login, or remove --record")
    reaches_only_its_model = task.sandbox.allowed_hosts("agent") == ()
    if reaches_only_its_model and agent.provider() and not through_gateway and not model_hosts(agent, router):
        problem = f"the agent may reach only its model, and the hosts of `{agent.provider()}` are not known"
        raise BadInput(f"{problem}; list them in `sandbox.network: {{allow: [...]}}`")
    if task.simulation and task.is_simulated:
        providers.models.check(task.simulation.model)


async def _check_criteria(context: RunContext, cell: Cell) -> None:
    task = context.snapshot.task(cell)
    for criterion in task.success_criteria + task.step_criteria:
        if not (context.options.replay and criterion.judge):
            criterion.preflight(context.providers, task.checker_context)
        for judge in criterion.agents():
            _check_price(context, judge)


def _check_price(context: RunContext, agent: Agent) -> None:
    providers = context.providers
    if providers.spending.cap_usd is None or not agent.provider():
        return
    model = agent.model_id(providers.router)
    if agent.target(providers.router).named:
        model = agent.model
    if model and not providers.prices.knows(model):
        raise BadInput(f"--max-usd cannot hold, as `{model}` has no price; add it to the experiment's `prices`")


def default_parallel(cells: Iterable[Cell]) -> int:
    """Agents mostly wait for a model, so several share a core, as far as half the machine's memory holds them."""
    agent_types = {cell.agent_type for cell in cells}
    heaviest_mb = max([1, *(HARNESSES[name].memory_mb for name in agent_types)])
    memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    by_cores = _TRIALS_PER_CORE * (os.cpu_count() or 1)
    by_memory = memory_mb // 2 // heaviest_mb
    return max(1, min(by_cores, by_memory, _MOST_TRIALS_BY_DEFAULT))
