"""What one machine gives the trials that run on it: inputs, drivers and the way to the models."""

import resource
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from attrs import Factory, define

from coder_eval.errors import BadInput
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.station.ramp import Ramp
from coder_eval.executor.station.scratch import scratch_folder
from coder_eval.executor.station.snapshot import Snapshot
from coder_eval.harnesses.preflight import login_files, login_secrets
from coder_eval.plan import Plan
from coder_eval.providers.context import Providers
from coder_eval.providers.gateway import Gateway
from coder_eval.providers.models import Models
from coder_eval.providers.prices import Prices
from coder_eval.providers.routes import secrets_in, without_secrets
from coder_eval.providers.spending import Spending
from coder_eval.records import Usage
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.base import Driver, Host
from coder_eval.spec.sandbox import Sandbox


@define
class Station:
    options: Options
    host: Host
    snapshot: Snapshot
    providers: Providers
    observer: Observer
    opened: float = Factory(time.monotonic)
    ramp: Ramp = Factory(Ramp)
    abandoned: dict[str, Usage] = Factory(dict)
    """The spend of attempts that were cut short here."""
    _drivers: dict[str, Driver] = Factory(dict)

    def driver(self, spec: Sandbox) -> Driver:
        if spec.driver not in self._drivers:
            if spec.driver not in DRIVERS:
                raise BadInput(f"the plan needs the sandbox driver `{spec.driver}`, which is not installed here")
            self._drivers[spec.driver] = DRIVERS[spec.driver](self.host)
        return self._drivers[spec.driver]

    def redact(self, text: str) -> str:
        return without_secrets(text, self.providers.secrets)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.providers.models.aclose()
            for driver in self._drivers.values():
                await driver.close()


@asynccontextmanager
async def open_station(
    plan: Plan,
    options: Options,
    env: Mapping[str, str],
    hidden: tuple[Path, ...],
    observer: Observer,
    *,
    remote: bool = False,
) -> AsyncIterator[Station]:
    """On a `remote` machine there is no project but what is sent to the snapshot."""
    _allow_many_files()
    backend = options.backend or "direct"
    prices, spending = Prices(plan.prices), Spending(options.max_usd, replaying=options.replay is not None)
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        snapshot = Snapshot(plan, scratch / "inputs", remote=remote)
        project = snapshot.mirrored(plan.root) if remote else plan.root
        agents = [plan.task(cell).agent for cell in {cell.agent_type: cell for cell in plan.cells}.values()]
        providers = Providers(
            env=env,
            backend=backend,
            secrets=[*secrets_in(env), *(secret for agent in agents for secret in login_secrets(agent, env))],
            scratch=scratch,
            prices=prices,
            spending=spending,
            gateway=await stack.enter_async_context(Gateway(env, spending)) if options.gateway else None,
            models=Models(env, backend, prices, spending),
        )
        host = Host(
            scratch=scratch,
            env=env,
            project=project,
            snapshot=snapshot.folder,
            hidden=(*hidden, *(path for agent in agents for path in login_files(agent, env))),
            private=_authored(plan),
            note=observer.note,
        )
        station = Station(options, host, snapshot, providers, observer)
        stack.push_async_callback(station.close)
        yield station


def _authored(plan: Plan) -> tuple[Path, ...]:
    """What tells how a task is graded. No agent may read it, even inside a folder that it is granted."""
    paths = {cell.task_path for cell in plan.cells} | {plan.experiment_path or plan.cells[0].task_path}
    paths |= {item.path for item in plan.inputs if item.kind in ("reference", "dataset", "helper") and not item.implied}
    return tuple(Path(plan.locate(path)) for path in sorted(paths))


def _allow_many_files() -> None:
    """A running trial holds several descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with suppress(ValueError):  # macOS has a lower ceiling than it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
