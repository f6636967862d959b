"""`RunContext`: all that the trials of one run share on one machine."""

import resource
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from attrs import Factory, define, field

from coder_eval.errors import BadInput
from coder_eval.executor.machine.free_space import SpaceSampler
from coder_eval.executor.machine.secrets import Secrets
from coder_eval.executor.machine.snapshot import Snapshot
from coder_eval.executor.machine.task_trees import TaskFileTrees
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.login_client import LoginClients, agents_with_logins
from coder_eval.harnesses.preflight import login_files
from coder_eval.plan import Plan
from coder_eval.providers.context import Providers
from coder_eval.providers.gateway import Gateway
from coder_eval.providers.models import Models
from coder_eval.providers.prices import Prices
from coder_eval.providers.router import Router
from coder_eval.providers.spending import Spending
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.base import Driver, Host
from coder_eval.sandboxes.scratch import scratch_folder
from coder_eval.spec.providers import Provider
from coder_eval.spec.sandbox import Sandbox

_OPEN_FILES_WANTED = 65_536


@define(kw_only=True)
class RunContext:
    options: Options
    host: Host
    snapshot: Snapshot
    task_files: TaskFileTrees
    providers: Providers
    login_clients: LoginClients = field(init=False)
    secrets: Secrets
    observer: Observer
    opened_at: float = Factory(time.monotonic)
    space_sampler: SpaceSampler = Factory(SpaceSampler)
    _drivers: dict[str, Driver] = Factory(dict)

    def driver(self, spec: Sandbox) -> Driver:
        if spec.driver not in self._drivers:
            if spec.driver not in DRIVERS:
                raise BadInput(f"the plan needs the sandbox driver `{spec.driver}`, which is not installed here")
            self._drivers[spec.driver] = DRIVERS[spec.driver](self.host)
        return self._drivers[spec.driver]

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.providers.models.aclose()
            for driver in self._drivers.values():
                await driver.close()


@asynccontextmanager
async def open_context(
    plan: Plan, options: Options, env: Mapping[str, str], hidden: tuple[Path, ...], observer: Observer
) -> AsyncIterator[RunContext]:
    """Neither agents nor graders may read the `hidden` paths."""
    _allow_many_open_files()
    declared = {name: Provider.model_validate(keys) for name, keys in plan.providers.items()}
    router = Router(env, options.backend or "direct", declared)
    prices = Prices(plan.prices)
    spending = Spending(options.max_usd, replaying=options.replay is not None)
    agents = _one_agent_of_each_type(plan)
    secrets = Secrets(plan, agents, router)
    logins = [path for agent in (*agents, *agents_with_logins()) for path in login_files(agent, env)]

    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        snapshot = Snapshot(plan, scratch / "inputs", hidden)
        gateway = None
        if options.gateway:
            gateway = await stack.enter_async_context(Gateway(env, spending))
        providers = Providers(
            env=env,
            backend=router.backend,
            declared=declared,
            secrets=list(secrets.all),
            scratch=scratch,
            prices=prices,
            spending=spending,
            gateway=gateway,
            models=Models(router, prices, spending),
        )
        host = Host(
            scratch=scratch,
            env=env,
            # A node of a cluster may have no project but the inputs that it is sent.
            project=plan.root if plan.root.is_dir() else snapshot.folder,
            snapshot=snapshot.folder,
            hidden=(*hidden, *dict.fromkeys(logins)),
            private=_answers(plan),
            provider_keys=secrets.provider_keys,
            note=observer.note,
        )
        context = RunContext(
            options=options,
            host=host,
            snapshot=snapshot,
            task_files=TaskFileTrees(snapshot, env),
            providers=providers,
            secrets=secrets,
            observer=observer,
        )
        context.login_clients = LoginClients(providers, context.driver, partial(_sandbox_for_logins, plan))
        providers.models.find_login = context.login_clients.find
        stack.push_async_callback(context.close)
        yield context


def _one_agent_of_each_type(plan: Plan) -> list[Agent]:
    cells = {cell.agent_type: cell for cell in plan.cells}
    return [plan.task(cell).agent for cell in cells.values()]


def _sandbox_for_logins(plan: Plan) -> Sandbox:
    """An empty one on this machine, where the user logged in. It is unconfined only if every task is."""
    cells = {cell.identity_of("sandbox"): cell for cell in plan.cells}
    kinds = {plan.task(cell).sandbox.isolation for cell in cells.values()}
    return Sandbox(python=None, isolation=kinds.pop() if len(kinds) == 1 else "auto")


def _answers(plan: Plan) -> tuple[Path, ...]:
    """The paths that tell how a task is graded. No agent may read them, even inside a folder that it is granted."""
    paths = {cell.task_path for cell in plan.cells}
    if plan.experiment_path:
        paths.add(plan.experiment_path)
    for index in {index for cell in plan.cells for index in cell.grading.inputs}:
        item = plan.inputs[index]
        # The files that graders share with their neighbours are hidden only if a criterion names them.
        if item.kind != "plugin" and not item.only:
            paths.add(item.path)
    paths.update(item.path for item in plan.inputs if item.kind == "dataset")
    paths.update(_local_repositories(plan))
    return tuple(Path(plan.locate(path)) for path in sorted(paths))


def _local_repositories(plan: Plan) -> Iterator[str]:
    """A clone that a task checks out has the later commits, and may lie in a readable folder such as `/opt`."""
    for index in {cell.agent.keys["sandbox"] for cell in plan.cells if "sandbox" in cell.agent.keys}:
        for source in plan.values[index].get("template_sources") or ():
            url = source.get("url", "").removeprefix("file://")
            if url and ":" not in url:
                yield url


def _allow_many_open_files() -> None:
    """A running trial holds several descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES_WANTED
    if hard != resource.RLIM_INFINITY:
        wanted = min(hard, wanted)
    # macOS has a lower ceiling than it reports.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
