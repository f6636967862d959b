"""Finds out what this machine can run, by trying each thing as a run would."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, get_args

import anyio
from attrs import frozen

from coder_eval.errors import BadInput, Fault
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.preflight import login_files, version_in
from coder_eval.providers.router import Router, chosen_backend
from coder_eval.providers.routes import KEY_VARIABLES, vendor_route
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.base import Driver, Host
from coder_eval.sandboxes.docker.engine import Engine
from coder_eval.spec.judging import Backend
from coder_eval.spec.sandbox import Sandbox
from coder_eval.text import clipped

_ENGINE_SECONDS = 20


@frozen
class Availability:
    """Whether this machine has one thing that a run may need."""

    name: str
    works: bool
    detail: str
    """What was found, or how to fix it. It never holds a credential's value."""


def _available(name: str, detail: str) -> Availability:
    return Availability(name, works=True, detail=detail)


def _missing(name: str, detail: str) -> Availability:
    return Availability(name, works=False, detail=detail)


async def survey(env: Mapping[str, str], scratch: Path) -> dict[str, list[Availability]]:
    """What is available, under the titles that `doctor` prints."""
    snapshot = scratch / "inputs"
    snapshot.mkdir()
    host = Host(scratch=scratch, env=env, project=snapshot, snapshot=snapshot, hidden=())
    driver = DRIVERS["tempdir"](host)
    agents = [HARNESSES[name].model_construct(type=name) for name in HARNESSES.names()]
    try:
        isolation = await _try_isolation(driver)
        sandboxes = [isolation]
        if isolation.detail == "landlock":
            # Bubblewrap confines more, so the user is told what it would take.
            sandboxes.append(await _try_isolation(driver, "bubblewrap"))
        sandbox = Sandbox(isolation="auto" if isolation.works else "none")
        harnesses = [await _try_harness(agent, driver, sandbox, env) for agent in agents]
    finally:
        await driver.close()
    return {
        "Agents": harnesses,
        "Credentials": _find_keys(env) + _find_logins(agents, env),
        "Sandboxes": [*sandboxes, await _try_container_engine(host)],
    }


async def _try_isolation(driver: Driver, wanted: Literal["auto", "bubblewrap"] = "auto") -> Availability:
    name = "isolation" if wanted == "auto" else wanted
    try:
        kind = await driver.preflight(Sandbox(isolation=wanted))
    except BadInput as error:
        return _missing(name, str(error))
    return _available(name, kind)


async def _try_harness(agent: Agent, driver: Driver, sandbox: Sandbox, env: Mapping[str, str]) -> Availability:
    program = agent.program
    if program and not shutil.which(program, path=env.get("PATH")):
        way_out = f"run `{agent.install}`" if agent.install else "install it"
        return _missing(agent.type, f"`{program}` is not on PATH; {way_out}")
    try:
        if not program:
            return _available(agent.type, agent.library_version() or "needs no program")
        await driver.preflight(sandbox)
        output = await driver.probe(sandbox, (program, "--version"))
    except (BadInput, Fault) as error:
        return _missing(agent.type, str(error))
    if output.exit_code != 0:
        printed = output.stderr or output.stdout
        cause = clipped(printed.strip(), 600)
        return _missing(agent.type, f"`{program} --version` fails in the sandbox: {cause}")
    return _available(agent.type, version_in(output.stdout))


def _find_keys(env: Mapping[str, str]) -> list[Availability]:
    found = []
    for provider in KEY_VARIABLES:
        found.append(_find_provider_key(provider, env))
    for backend in get_args(Backend):
        if backend != "direct":
            found.append(_find_backend_key(backend, env))
    return found


def _find_provider_key(provider: str, env: Mapping[str, str]) -> Availability:
    try:
        vendor_route(provider, env)
    except BadInput as error:
        return _missing(provider, str(error))
    names = KEY_VARIABLES[provider]
    for name in names:
        if env.get(name, "").strip():
            return _available(provider, f"{name} is set")
    return _missing(provider, f"set {' or '.join(reversed(names))} in the shell or in .env")


def _find_backend_key(backend: Backend, env: Mapping[str, str]) -> Availability:
    try:
        route = Router(env, backend).target(None, "anthropic").route()
        assert route, "only a vendor's own API can lack a route"
        # Finding a cloud's credentials can run programs and use the network, so only the chosen backend is tried.
        if route.signer and chosen_backend(env) != backend:
            return _missing(backend, f"set API_BACKEND={backend} to look for its credentials")
        credential = route.check()
    except BadInput as error:
        return _missing(backend, str(error))
    return _available(backend, f"{credential}; use it with --backend {backend}")


def _find_logins(agents: list[Agent], env: Mapping[str, str]) -> list[Availability]:
    found = []
    for agent in agents:
        places = list(agent.own_credentials(env))
        places += map(str, login_files(agent, env))
        if places:
            found.append(_available(f"{agent.type} login", ", ".join(places)))
    return found


async def _try_container_engine(host: Host) -> Availability:
    try:
        program = await _connect_to_engine(host)
    except TimeoutError:
        return _missing("containers", f"the engine did not answer in {_ENGINE_SECONDS} s")
    except (BadInput, Fault) as error:
        lines = str(error).strip().splitlines()
        return _missing("containers", lines[-1])
    return _available("containers", program)


async def _connect_to_engine(host: Host) -> str:
    engine = Engine(host)
    try:
        with anyio.fail_after(_ENGINE_SECONDS):
            return await engine.connect()
    finally:
        await engine.launcher.close()
