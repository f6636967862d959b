"""What the containers of a run share: the engine, the host's variables, and what is made once for each image."""

import json
import math
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Host, Output
from coder_eval.sandboxes.docker.container import EXCHANGE, Container, RunOptions
from coder_eval.sandboxes.docker.engine import Engine, Image, cpu_limit
from coder_eval.sandboxes.docker.mounts import HOST_ROOT, HostMounts, Mount
from coder_eval.sandboxes.docker.networks import switches_network
from coder_eval.sandboxes.process.launcher import ProcessSpec
from coder_eval.sandboxes.process.variables import CERTIFICATES, pick, small_environment
from coder_eval.sandboxes.temporary import temporary_folder
from coder_eval.sandboxes.workspace.sources import BUILD_SECONDS, EVERYTHING, Sources
from coder_eval.spec.docker import Docker
from coder_eval.spec.sandbox import Resources, Sandbox
from coder_eval.text import clipped

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.compose.project import Project
    from coder_eval.sandboxes.docker.compose.stack import Stack

_NO_PYTHON = 100
_OWNERS = "owners.json"

# Running ensurepip takes seconds, and an image that has pip does not need it.
_MAKE_VENV = f"""
command -v python3 >/dev/null || exit {_NO_PYTHON}
venv() {{ python3 -m venv --clear --system-site-packages "$@"; }}
{{ ! python3 -c 'import pip' && venv "$1"; }} || venv --without-pip "$1"
"""
_LIST_NOT_IGNORED = """
git init --quiet --bare --template= "$1" &&
git --git-dir="$1" --work-tree=. ls-files -z --others --exclude=.harborignore --exclude-per-directory=.harborignore
"""


class DockerState:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.scratch = host.scratch.resolve()
        self.engine = Engine(host)
        self.sources = Sources(host, self.engine.launcher)
        self.host_mounts = HostMounts(host)
        self._stacks: dict[str, Stack] = {}
        self._installers: dict[str, ImageInstaller] = {}
        self._image_folders: dict[tuple[str, str], Path] = {}
        self._image_folder_locks: dict[tuple[str, str], anyio.Lock] = defaultdict(anyio.Lock)

        self.variables = small_environment(host.env)
        for name in ("USER", "LOGNAME", "SHELL"):
            self.variables.pop(name, None)
        self._certificates: set[Mount] = set()
        for name, value in pick(host.env, CERTIFICATES).items():
            path = os.path.realpath(value)
            self.variables[name] = HOST_ROOT + path
            if os.path.exists(path):
                self._certificates.add(Mount.under_host_root(path))

    async def image(self, spec: Docker) -> Image:
        """The image of the agent's container."""
        stack = await self.stack(spec)
        if stack:
            return stack.main_image
        return await self.engine.image(spec)

    async def stack(self, spec: Docker) -> "Stack | None":
        if not spec.compose_file:
            return None
        from coder_eval.sandboxes.docker.compose.stack import load_stack

        key = spec.model_dump_json()
        if key not in self._stacks:
            self._stacks[key] = await load_stack(spec, self.engine, self.host.env)
        return self._stacks[key]

    def installer(self, image: Image) -> "ImageInstaller":
        if image.id not in self._installers:
            self._installers[image.id] = ImageInstaller(self, image)
        return self._installers[image.id]

    async def close(self) -> None:
        for installer in self._installers.values():
            await installer.close()
        await self.sources.close()
        await self.engine.close()

    async def start_container(
        self, spec: Sandbox, image: Image, mounts: Iterable[Mount], shared: list[str], folder: Path, network: str
    ) -> Container:
        flags = _limit_flags(spec.limits)
        # Rootless Podman has another default than `bridge`, so that is named only if it may have to be disconnected.
        if network != "bridge" or switches_network(spec):
            flags.append(f"--network={network}")
        all_mounts = self._certificates.union(mounts)
        return await Container.start(self.engine, image, flags, all_mounts, shared, folder)

    async def start_main_service(
        self, project: "Project", mounts: Iterable[Mount], shared: list[str], folder: Path
    ) -> Container:
        return await Container.start_with(project.launch_main, self._certificates.union(mounts), shared, folder)

    @asynccontextmanager
    async def temporary_container(
        self,
        spec: Sandbox,
        image: Image,
        shared: Iterable[Path] = (),
        network: str = "none",
        readable: Iterable[Path] = (),
    ) -> AsyncIterator[Container]:
        """A container that belongs to no trial, and can write only the `shared` folders of the host."""
        folders = sorted(set(map(str, shared)))
        mounts = [Mount(path, path, writable=True) for path in folders]
        mounts += [Mount(str(path), str(path)) for path in readable if str(path) not in folders]
        container = await self.start_container(spec, image, mounts, folders, self.scratch, network)
        try:
            yield container
        finally:
            await container.close()

    async def copy_from_image(self, image: Image, path: str, workspace: Path) -> Path:
        """Copies a folder of the image into a workspace. Returns the run's one untouched copy of that folder."""
        key = (image.id, path)
        async with self._image_folder_locks[key]:
            if key not in self._image_folders:
                self._image_folders[key] = await self._extract(image, path)
        original = self._image_folders[key]
        argv = ("cp", "-a", "--remove-destination", f"{original}/.", ".")
        await self._run_on_host(f"copy the image's {path}", argv, workspace)
        return original

    def owners_in_image(self, image: Image, path: str) -> dict[str, list[int]]:
        """Who owns the files of a folder that `copy_from_image` has copied. It is empty if the image lacks it."""
        copy = self._image_folders[image.id, path]
        owners: dict[str, list[int]] = json.loads(copy.with_name(_OWNERS).read_text())
        return owners

    async def _extract(self, image: Image, path: str) -> Path:
        # `docker cp` would not do, as it refuses a link that leads out of the folder.
        async with self.temporary_container(Sandbox(), image) as container:
            copy = container.exchange / "copy"
            copy.mkdir()
            await container.request(
                "clone", source=path, target=f"{EXCHANGE}/{copy.name}", owners_file=f"{EXCHANGE}/{_OWNERS}"
            )
        return copy

    async def harborignore_filter(self, folder: str) -> _core.TreeFilter:
        """What Harbor would upload of a folder. Its `.harborignore` files are in git's syntax, so git reads them."""
        ignore_files = Path(folder).rglob(".harborignore")
        if not await anyio.to_thread.run_sync(any, ignore_files):
            return EVERYTHING
        async with temporary_folder(self.scratch) as git_folder:
            argv = ("sh", "-c", _LIST_NOT_IGNORED, "sh", str(git_folder))
            listing = await self._run_on_host("apply `.harborignore` with git", argv, Path(folder))
        if not listing:
            return _core.TreeFilter(ignore=["*"])
        return _core.TreeFilter(only=listing.removesuffix("\0").split("\0"))

    async def _run_on_host(self, purpose: str, argv: tuple[str, ...], cwd: Path) -> str:
        env = pick(self.host.env, ["PATH"])
        output = await self.engine.launcher.run(ProcessSpec(argv, env, cwd), math.inf)
        if output.exit_code or output.truncated:
            cause = clipped(output.stderr, 1000) or "too many files"
            raise Fault("sandbox_setup_error", f"could not {purpose}: {cause}")
        return output.stdout


def _limit_flags(limits: Resources) -> list[str]:
    flags = []
    if limits.max_memory_mb:
        flags.append(f"--memory={limits.max_memory_mb}m")
        flags.append(f"--memory-swap={limits.max_memory_mb}m")
    if limits.max_cpus:
        flags.append(f"--cpus={cpu_limit(limits.max_cpus)}")
    if limits.max_pids:
        flags.append(f"--pids-limit={limits.max_pids + 1}")  # The init process is the one more.
    return flags


class ImageInstaller(Sources):
    """Builds a task's Python and Node environments with the image's own tools."""

    def __init__(self, state: DockerState, image: Image) -> None:
        super().__init__(state.host, state.engine.launcher)
        self._state = state
        self._image = image

    def machine(self, commands: Sequence[str] = ()) -> object:
        return self._image.id

    async def run_step(self, purpose: str, category: str, argv: tuple[str, ...], cwd: Path) -> None:
        output = await self._run(argv, cwd, network="bridge")
        if output.exit_code != 0:
            log = output.stdout + output.stderr
            raise Fault(category, f"could not {purpose} in the container: {clipped(log, 3000)}")

    async def make_venv(self, folder: Path) -> bool:
        argv = ("sh", "-c", _MAKE_VENV, "sh", str(folder))
        output = await self._run(argv, folder.parent, network="none")
        if output.exit_code == _NO_PYTHON:
            return False
        if output.exit_code != 0:
            raise Fault("package_install_error", f"the image's Python made no venv: {clipped(output.stderr, 3000)}")
        return True

    async def _run(self, argv: tuple[str, ...], cwd: Path, network: str) -> Output:
        process_spec = ProcessSpec(argv, {**self._state.variables, **self._image.env}, cwd)
        options = RunOptions(user="0", home=EXCHANGE)
        # A package that is built from a task's own files must not be able to change what the cache holds.
        built = self._built.values()
        async with self._state.temporary_container(Sandbox(), self._image, [cwd], network, built) as container:
            return await container.run(process_spec, options, BUILD_SECONDS)
