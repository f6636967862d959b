"""Finds out what this machine can run, by trying each thing as a run would."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import anyio
from attrs import frozen

from coder_eval.errors import BadInput, Fault
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.preflight import login_files, version_in
from coder_eval.providers.routes import KEY_VARIABLES, find_route
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.base import Driver, Host
from coder_eval.sandboxes.docker.engine import Engine
from coder_eval.spec.judging import Backend
from coder_eval.spec.sandbox import Sandbox

_ENGINE_SECONDS = 20


@frozen
class Finding:
    name: str
    works: bool
    detail: str
    """What was found, or how to fix it. Never a credential's value."""


async def survey(env: Mapping[str, str], scratch: Path) -> dict[str, list[Finding]]:
    (snapshot := scratch / "inputs").mkdir()
    host = Host(scratch=scratch, env=env, project=snapshot, snapshot=snapshot, hidden=())
    driver = DRIVERS["tempdir"](host)
    agents = [HARNESSES[name].model_construct(type=name) for name in HARNESSES.names()]
    try:
        isolation = await _isolation(driver)
        sandbox = Sandbox(isolation="auto" if isolation.works else "none")
        harnesses = [await _harness(agent, driver, sandbox, env) for agent in agents]
    finally:
        await driver.close()
    return {
        "Agents": harnesses,
        "Credentials": [*_keys(env), *(found for agent in agents if (found := _login(agent, env)))],
        "Sandboxes": [isolation, await _container_engine(host)],
    }


async def _isolation(driver: Driver) -> Finding:
    try:
        return Finding("isolation", True, await driver.preflight(Sandbox()))
    except BadInput as error:
        return Finding("isolation", False, str(error))


async def _harness(agent: Agent, driver: Driver, sandbox: Sandbox, env: Mapping[str, str]) -> Finding:
    if agent.program and not shutil.which(agent.program, path=env.get("PATH")):
        way_out = f"run `{agent.install}`" if agent.install else "install it"
        return Finding(agent.type, False, f"`{agent.program}` is not on PATH; {way_out}")
    try:
        if not agent.program:
            return Finding(agent.type, True, agent.library_version() or "needs no program")
        await driver.preflight(sandbox)
        output = await driver.probe(sandbox, (agent.program, "--version"))
    except (BadInput, Fault) as error:
        return Finding(agent.type, False, str(error))
    if output.exit_code != 0:
        cause = (output.stderr or output.stdout).strip()[-300:]
        return Finding(agent.type, False, f"`{agent.program} --version` fails in the sandbox: {cause}")
    return Finding(agent.type, True, version_in(output.stdout))


def _keys(env: Mapping[str, str]) -> list[Finding]:
    found = [_route(provider, provider, "direct", env) for provider in KEY_VARIABLES]
    return found + [_route(backend, "anthropic", backend, env) for backend in get_args(Backend) if backend != "direct"]


def _route(name: str, provider: str, backend: Backend, env: Mapping[str, str]) -> Finding:
    try:
        route = find_route(provider, backend, env)
    except BadInput as error:
        return Finding(name, False, str(error))
    if not route:
        return Finding(name, False, f"set {' or '.join(KEY_VARIABLES[provider])} in the shell or in .env")
    variable = next((each for each in KEY_VARIABLES[provider] if env.get(each, "").strip()), None)
    return Finding(name, True, f"{variable} is set" if backend == "direct" else f"use it with --backend {backend}")


def _login(agent: Agent, env: Mapping[str, str]) -> Finding | None:
    places = [*agent.own_credentials(env), *map(str, login_files(agent, env))]
    return Finding(f"{agent.type} login", True, ", ".join(places)) if places else None


async def _container_engine(host: Host) -> Finding:
    try:
        engine = Engine(host)
        try:
            with anyio.fail_after(_ENGINE_SECONDS):
                return Finding("containers", True, await engine.connect())
        finally:
            await engine.launcher.close()
    except TimeoutError:
        return Finding("containers", False, f"the engine did not answer in {_ENGINE_SECONDS} s")
    except (BadInput, Fault) as error:
        return Finding("containers", False, str(error).strip().splitlines()[-1])
