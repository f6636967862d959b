"""Finds out each cell's `Setting`: what only this machine knows about it."""

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from glob import glob
from typing import Protocol, runtime_checkable

from attrs import evolve

from coder_eval.concurrency import task_group
from coder_eval.criteria.base import Criterion
from coder_eval.errors import BadInput, Fault, all_refusals
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.digests import Digests
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.preflight import version_in
from coder_eval.plan import Cell, Half
from coder_eval.providers.router import Target
from coder_eval.records import HalfSetting, Setting
from coder_eval.redaction import redact
from coder_eval.sandboxes.access.network import ENFORCING
from coder_eval.sandboxes.workspace.cache import limit_bytes
from coder_eval.spec.docker import MOUNT
from coder_eval.spec.judging import Backend, api_route
from coder_eval.spec.sandbox import Sandbox
from coder_eval.task import Task
from coder_eval.text import clipped
from coder_eval.variables import expand

_AT = " at "
"""Joins a model to its address."""


@runtime_checkable
class UsesImages(Protocol):
    async def image_id(self, spec: Sandbox) -> str | None: ...


class SettingFinder:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._digests = Digests(context)
        self._sandbox_keys: dict[Hashable, Hashable] = {}
        self._found: dict[Hashable, Setting] = {}
        self._sandboxes: dict[Hashable, HalfSetting] = {}
        self._criteria_images: dict[str, str | None] = {}
        self._versions: dict[tuple[str, str], str | None] = {}
        self._tool_programs: dict[tuple[str, str], bool] = {}

    def of(self, cell: Cell) -> Setting:
        return self._found[self._identity(cell)]

    async def find_settings(self, cells: Iterable[Cell], *, runs_agents: bool = True) -> None:
        """Proves each kind of isolation, and asks each agent CLI for its version."""
        distinct = {self._identity(cell): cell for cell in cells}
        by_sandbox = {self._sandbox_key(cell): cell for cell in distinct.values()}
        # Sandboxes are proven together, since each may build an image.
        async with task_group() as group:
            for cell in by_sandbox.values():
                group.start_soon(self._prove_sandbox, cell)
            for cell in distinct.values():
                if _has_sandboxes(cell) and self._context.options.graded:
                    group.start_soon(self._prove_criteria_sandboxes, cell)
        await all_refusals(self._find_setting(cell, runs_agents) for cell in distinct.values())

    async def with_agent_of_today(self, cell: Cell, recorded: HalfSetting, *, asks_cli: bool) -> HalfSetting:
        """A recorded setting with what a run would now give the agent, for a command that only grades.

        Such a command needs neither the agent's CLI nor its provider, so what cannot be found out stays as recorded.
        """
        found = self.of(cell).agent
        today = evolve(recorded, variables=found.variables, files=found.files)
        task = self._context.snapshot.task(cell)
        agent = task.agent
        with suppress(BadInput):
            model = agent.model_id(self._context.providers.router)
            if model and recorded.models and model != recorded.models[0].partition(_AT)[0]:
                today = evolve(today, models=(model,))
        with suppress(BadInput):
            version = await self._version(agent, task.sandbox) if asks_cli else None
            if version and recorded.versions.get(agent.type):
                today = evolve(today, versions={**recorded.versions, agent.type: version})
        return today

    def _identity(self, cell: Cell) -> Hashable:
        """Equal for the cells that have the same setting. A thousand tasks mostly share one."""
        names = ["agent", "simulation"]
        if cell.agent.has_judges or cell.grading.has_judges or _has_sandboxes(cell) or cell.agent.version == 1:
            names += ["steps", "success_criteria", "checker_context"]
        variables = (cell.agent.variables, cell.grading.variables)
        return self._sandbox_key(cell), cell.identity_of(*names), variables, cell.agent.keys.get("steps")

    def _sandbox_key(self, cell: Cell) -> Hashable:
        """Equal for equal sandboxes. Under `tempdir` the templates do not count, since no setting depends on them."""
        identity = cell.identity_of("sandbox")
        if identity not in self._sandbox_keys:
            sandbox = dict(self._context.snapshot.plan.written(cell).get("sandbox") or {})
            if sandbox.get("driver", "tempdir") == "tempdir":
                sandbox.pop("template_sources", None)
            self._sandbox_keys[identity] = repr(sandbox)
        return self._sandbox_keys[identity]

    async def _prove_sandbox(self, cell: Cell) -> None:
        sandbox = self._context.snapshot.task(cell).sandbox
        driver = self._context.driver(sandbox)
        limit_bytes(self._context.host.env)  # A bad value is refused before the first trial.
        isolation = await driver.preflight(sandbox)
        image = None
        if sandbox.driver != "tempdir" and isinstance(driver, UsesImages):
            image = await driver.image_id(sandbox)
        unenforced = sandbox.limits_network and isolation not in ENFORCING
        setting = HalfSetting(isolation=isolation, network_unenforced=unenforced, image=image)
        self._sandboxes[self._sandbox_key(cell)] = setting

    async def _prove_criteria_sandboxes(self, cell: Cell) -> None:
        for sandbox in _sandboxes_of(self._context.snapshot.task(cell).all_criteria):
            driver = self._context.driver(sandbox)
            await driver.preflight(sandbox)
            if isinstance(driver, UsesImages):
                self._criteria_images[repr(sandbox)] = await driver.image_id(sandbox)

    def _with_images(self, setting: HalfSetting, criteria: Sequence[Criterion]) -> HalfSetting:
        """Adds the images that these criteria run in to that of the agent's container."""
        images = [self._criteria_images.get(repr(sandbox)) for sandbox in _sandboxes_of(criteria)]
        if not images:
            return setting
        return evolve(setting, image=", ".join(filter(None, [setting.image, *images])))

    async def _find_setting(self, cell: Cell, runs_agents: bool) -> None:
        task = self._context.snapshot.task(cell)
        sandbox = self._sandboxes[self._sandbox_key(cell)]
        grading = evolve(
            sandbox,
            variables=self._digests.of_variables(cell.grading.variables),
            files=self._readable_files(task.sandbox, for_agent=False),
        )
        grading = await self._with_judges(grading, cell.grading, task, task.success_criteria)
        agent = evolve(
            sandbox,
            variables=self._digests.of_variables(cell.agent.variables),
            files=self._agent_files(task, grading),
        )
        if _has_sandboxes(cell):
            grading = self._with_images(grading, task.success_criteria)
            agent = self._with_images(agent, task.steering_criteria)
        if runs_agents:
            agent = await self._with_harness(agent, cell, task)
        self._found[self._identity(cell)] = Setting(agent=agent, grading=grading)

    def _agent_files(self, task: Task, grading: HalfSetting) -> dict[str, str]:
        files = self._readable_files(task.sandbox, for_agent=True)
        if task.sandbox.driver == "tempdir":
            files |= self._digests.of_programs(task.agent.program or vars(task.agent).get("command") or "")
        if task.steering_criteria:
            files |= grading.files
        return files

    async def _with_harness(self, setting: HalfSetting, cell: Cell, task: Task) -> HalfSetting:
        agent = task.agent
        if setting.isolation == "landlock":
            _refuse_managed_settings(agent, task.sandbox)
        providers = self._context.providers
        models = self._model_of(agent, providers.backend)
        if task.simulation and task.is_simulated:
            models += await self._asked_at("the simulated user", providers.models.target(task.simulation.model))
        versions = {agent.type: await self._version(agent, task.sandbox)}
        for program in agent.tool_programs():
            await self._require_tool_program(program, agent, task.sandbox)
        setting = evolve(setting, models=models, versions=versions)
        return await self._with_judges(setting, cell.agent, task, task.steering_criteria)

    def _readable_files(self, sandbox: Sandbox, *, for_agent: bool) -> dict[str, str]:
        paths = list(sandbox.readable)
        if not for_agent:
            paths += sandbox.grading.readable
        if sandbox.driver == "tempdir":
            paths += self._digests.project_folders_on_path
        else:
            paths += self._read_only_mounts(sandbox)
        writable = sandbox.writable + sandbox.grading.writable
        return self._digests.of_paths(paths, writable, for_agent=for_agent)

    def _read_only_mounts(self, sandbox: Sandbox) -> list[str]:
        host = self._context.host
        sources = []
        for mount in map(MOUNT.fullmatch, sandbox.docker.extra_mounts):
            if mount and mount["mode"] != "rw":
                source = os.path.expanduser(expand(mount["source"], host.env))
                sources.append(os.path.normpath(host.project / source))
        return sources

    async def _with_judges(
        self, setting: HalfSetting, half: Half, task: Task, criteria: Sequence[Criterion]
    ) -> HalfSetting:
        # A plan of format version 1 does not say whether it has judges.
        if not (half.has_judges or half.version == 1) or not self._context.options.graded:
            return setting
        providers = self._context.providers
        backend = api_route(task.checker_context).route or providers.backend
        models = list(setting.models)
        versions = dict(setting.versions)
        for criterion in criteria:
            for model in criterion.models(task.checker_context):
                models += await self._asked_at("judges", providers.models.target(model, task.checker_context))
            for judge in criterion.agents():
                models += self._model_of(judge, backend)
                versions[judge.type] = await self._version(judge, task.sandbox)
        return evolve(setting, models=tuple(dict.fromkeys(models)), versions=versions)

    async def _asked_at(self, who: str, target: Target) -> tuple[str, ...]:
        """A CLI adds words of its own to a request, so a login is another setting than a key."""
        logins = self._context.login_clients
        agent = None if self._context.options.replay else logins.agent_for(target)
        if agent:
            await self._context.driver(logins.sandbox).preflight(logins.sandbox)
            logins.versions[agent.type] = await self._version(agent, logins.sandbox)
            who += f" through the login of {agent.type} {logins.versions[agent.type]}"
        return self._at(who, target.endpoint())

    def _model_of(self, agent: Agent, backend: Backend) -> tuple[str, ...]:
        router = evolve(self._context.providers.router, backend=backend)
        model = agent.model_id(router)
        address = agent.target(router).endpoint()
        if not model and not address:
            return ()
        return self._at(model or "the harness's default model", address)

    def _at(self, model: str, address: str | None) -> tuple[str, ...]:
        # A replay sends no request anywhere.
        if not address or self._context.options.replay:
            return (model,)
        return (redact(f"{model}{_AT}{address}", self._context.secrets.all),)

    async def _version(self, agent: Agent, sandbox: Sandbox) -> str | None:
        if agent.program is None:
            # An image has its own copy of a library.
            return agent.library_version() if sandbox.driver == "tempdir" else None
        key = _program_key(agent.program, sandbox)
        if key in self._versions:
            return self._versions[key]
        try:
            output = await self._context.driver(sandbox).probe(sandbox, (agent.program, "--version"))
        except Fault:
            # An image that does not build is the result of its own trials, and stops no others.
            return None
        if output.exit_code != 0:
            # The program is named once, and not tried again for each task.
            self._versions[key] = None
            cause = clipped(redact(output.stderr or output.stdout, self._context.secrets.all).strip(), 1000)
            raise BadInput(
                f"the `{agent.type}` agent needs `{agent.program}` on PATH, and it did not start: {cause}\n"
                "`coder-eval doctor` says how to install it."
            )
        self._versions[key] = version_in(output.stdout or output.stderr)
        return self._versions[key]

    async def _require_tool_program(self, program: str, agent: Agent, sandbox: Sandbox) -> None:
        """Without the program each call of a tool would fail, and the agent would be scored for that."""
        key = _program_key(program, sandbox)
        if key not in self._tool_programs:
            self._tool_programs[key] = await self._starts(program, sandbox)
        is_cut_off = sandbox.driver == "docker" and sandbox.docker.network == "none"
        can_download = sandbox.allowed_hosts("agent") is None and not is_cut_off
        if not self._tool_programs[key] and not can_download:
            place = "in the image" if sandbox.driver == "docker" else "on PATH"
            problem = f"the tools of the `{agent.type}` agent need `{program}`, which it cannot download"
            raise BadInput(f"{problem} on a limited network; install it {place}")

    async def _starts(self, program: str, sandbox: Sandbox) -> bool:
        """A probe also gives a container this machine's copy, if its image has none."""
        try:
            output = await self._context.driver(sandbox).probe(sandbox, (program, "--version"))
        except (BadInput, Fault):
            return False
        return output.exit_code == 0


def _program_key(program: str, sandbox: Sandbox) -> tuple[str, str]:
    return program, "" if sandbox.driver == "tempdir" else repr(sandbox.docker)


def _refuse_managed_settings(agent: Agent, sandbox: Sandbox) -> None:
    """Landlock can deny a file, but cannot make it look absent."""
    folder = agent.managed_settings
    if folder and folder not in sandbox.readable and glob(f"{folder}/*"):
        raise BadInput(
            f"this machine's settings in {folder} are kept from trials, and under Landlock `{agent.program}` "
            "then does not start; install bubblewrap, or add that folder to `sandbox.readable` to measure with them"
        )


def _sandboxes_of(criteria: Sequence[Criterion]) -> list[Sandbox]:
    return [sandbox for criterion in criteria for sandbox in criterion.sandboxes()]


def _has_sandboxes(cell: Cell) -> bool:
    return cell.agent.has_sandboxes or cell.grading.has_sandboxes
