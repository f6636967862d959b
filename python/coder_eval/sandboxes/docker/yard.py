"""What the containers of a run share, and what of the host goes into them."""

import math
import os
import re
import shlex
import shutil
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import anyio

from coder_eval import _core
from coder_eval.errors import BadInput, Fault
from coder_eval.sandboxes.base import Host, Output
from coder_eval.sandboxes.docker.container import HOST, LINK, Container, Mount
from coder_eval.sandboxes.docker.engine import Engine, Image, expand
from coder_eval.sandboxes.process.launcher import Job
from coder_eval.sandboxes.process.variables import CERTIFICATES, pick, small_environment
from coder_eval.sandboxes.tempdir.policy import Access, Policies, access_to
from coder_eval.sandboxes.workspace.sources import EVERYTHING, Sources
from coder_eval.spec.docker import MOUNT
from coder_eval.spec.sandbox import Sandbox

LENT = "/.coder-eval/bin"
_INSTALL_SECONDS = 1800
# ensurepip takes seconds, and an image that has pip needs none.
_MAKE_VENV = """
command -v python3 >/dev/null || exit 100
venv() { python3 -m venv --clear --system-site-packages "$@"; }
{ ! python3 -c 'import pip' && venv "$1"; } || venv --without-pip "$1"
"""
_NOT_IGNORED = """
git init --quiet --bare --template= "$1" &&
git --git-dir="$1" --work-tree=. ls-files -z --others --exclude=.harborignore --exclude-per-directory=.harborignore
"""


class Yard:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.scratch = host.scratch.resolve()
        self.engine = Engine(host)
        self.launcher = self.engine.launcher
        self.sources = Sources(host, self.launcher)
        self.lent: dict[str, set[Mount]] = defaultdict(set)
        """By image: the host's copies of the agent CLIs that it lacks."""
        self.installers: dict[str, Installer] = {}
        trusted = {name: os.path.realpath(path) for name, path in pick(host.env, CERTIFICATES).items()}
        self._certificates = {Mount.of_host(path) for path in trusted.values() if os.path.exists(path)}
        basics = small_environment(host.env) | {name: HOST + path for name, path in trusted.items()}
        self.variables = {name: value for name, value in basics.items() if name not in ("USER", "LOGNAME", "SHELL")}
        self._policy = cache(Policies(host).make)
        self._blank_file = self.scratch / "blank"
        self._blank_file.touch()
        self._blank_folder = cache(lambda path: tempfile.mkdtemp(dir=self.scratch))
        self._seeds: dict[tuple[str, str], str] = {}
        self._seeding: dict[tuple[str, str], anyio.Lock] = defaultdict(anyio.Lock)

    async def seed(self, image: Image, path: str, workspace: Path) -> str:
        """Copies in what the image has in a folder. Returns the run's one copy of that.

        `docker cp` would not do, as it refuses a link that leads out of the folder.
        """
        async with self._seeding[key := (image.id, path)]:
            if key not in self._seeds:
                async with self.briefly(Sandbox(), image) as container:
                    (copy := container.link / "seed").mkdir()
                    await container.ask("clone", source=path, target=f"{LINK}/{copy.name}")
                self._seeds[key] = str(copy)
        argv = ("cp", "-a", "--remove-destination", f"{self._seeds[key]}/.", ".")
        await self._on_host(f"copy the image's {path}", argv, workspace)
        return self._seeds[key]

    async def not_ignored(self, folder: str) -> _core.TreeFilter:
        """What Harbor would upload of a folder. Its `.harborignore` files are in git's syntax, so git reads them."""
        if not await anyio.to_thread.run_sync(any, Path(folder).rglob(".harborignore")):
            return EVERYTHING
        argv = ("sh", "-c", _NOT_IGNORED, "sh", tempfile.mkdtemp(dir=self.scratch))
        listed = await self._on_host("apply `.harborignore` with git", argv, Path(folder))
        return _core.TreeFilter(only=listed.split("\0")[:-1]) if listed else _core.TreeFilter(ignore=["*"])

    async def _on_host(self, what: str, argv: tuple[str, ...], cwd: Path) -> str:
        done = await self.launcher.run(Job(argv, pick(self.host.env, ("PATH",)), cwd), math.inf)
        if done.exit_code or done.truncated:
            raise Fault("sandbox_setup_error", f"could not {what}: {done.stderr[-1000:] or 'too many files'}")
        return done.stdout

    def lend(self, name: str, image: Image) -> bool:
        """Puts the host's program, if there is one, on the PATH of this image's agents."""
        if not (file := self._find(name)):
            return False
        needed = [next((folder for folder in reversed(file.parents) if folder.name == "node_modules"), file)]
        with file.open("rb") as start:
            node = self._find("node") if re.match(rb"#!.*node", start.readline(200)) else None
        script = f'exec {shlex.quote(f"{HOST}{file}")} "$@"'
        if node:
            libraries = node.parent.parent / "lib"
            needed += [node, libraries] if any(libraries.glob("libnode.so*")) else [node]
            choice = f'node={shlex.quote(f"{HOST}{node}")}; "$node" --version >/dev/null 2>&1 || node=node'
            script = f'{choice}\nexec "$node" {script.removeprefix("exec ")}'
        _core.write_file(self.scratch, f"lent/{name}", f"#!/bin/sh\n{script}\n".encode(), executable=True)
        self.lent[image.id] |= {*map(Mount.of_host, needed), Mount(f"{LENT}/{name}", f"{self.scratch}/lent/{name}")}
        return True

    def _find(self, name: str) -> Path | None:
        found = shutil.which(name, path=self.host.env.get("PATH"))
        return Path(found).resolve() if found else None

    def granted_paths(self, spec: Sandbox, *, grader: bool) -> list[Mount]:
        grants = (spec, spec.grading) if grader else (spec,)
        mounts = [Mount(path, path) for each in grants for path in each.readable]
        mounts += [Mount(path, path, writable=True) for each in grants for path in each.writable]
        for match in filter(None, map(MOUNT.fullmatch, spec.docker.extra_mounts)):
            source = self.host.project / os.path.expanduser(expand(match["source"], self.host.env))
            mounts.append(Mount(os.path.normpath(match["target"]), str(source), match["mode"] == "rw"))
        if missing := [mount.source for mount in mounts if not os.path.exists(mount.source)]:
            raise BadInput(f"the container is to mount {missing[0]}, which does not exist; create it or remove it")
        return mounts

    def veiled(self, mounts: Iterable[Mount], *, grader: bool) -> set[Mount]:
        """With blanks over whatever in them the policy hides, such as a reference under a granted folder."""
        mounts = set(mounts)
        outside = [mount for mount in mounts if not Path(mount.source).is_relative_to(self.scratch)]
        readable, writable = (tuple(sorted(m.source for m in outside if m.writable == may)) for may in (False, True))
        paths = self._policy(grader, readable, writable, str(self.scratch)).paths
        for mount in outside:
            root = os.path.realpath(mount.source)
            if access_to(root, paths) == Access.HIDDEN:
                mounts.remove(mount)
                continue
            for path, access in paths.items():
                if path.startswith(f"{root}/") and os.path.exists(path):
                    blank = self._blank_folder(path) if os.path.isdir(path) else str(self._blank_file)
                    # A blank folder is writable only so that the engine can make mount points in it.
                    inner = (blank, os.path.isdir(path)) if access == Access.HIDDEN else (path, access == Access.WRITE)
                    mounts.add(Mount(mount.target + path.removeprefix(root), *inner))
        return mounts

    async def start(
        self, spec: Sandbox, image: Image, mounts: Iterable[Mount], shared: list[str], folder: Path, network: str
    ) -> Container:
        limits = spec.limits
        flags = [] if network == "bridge" else [f"--network={network}"]  # Rootless Podman has another default.
        if limits.max_memory_mb:
            flags += [f"--memory={limits.max_memory_mb}m", f"--memory-swap={limits.max_memory_mb}m"]
        if limits.max_cpus:
            # Docker refuses more than there are, and too many decimals.
            flags.append(f"--cpus={min(max(limits.max_cpus, 0.01), os.cpu_count() or 1):.3f}")
        if limits.max_pids:
            flags.append(f"--pids-limit={limits.max_pids + 1}")  # One is the supervisor.
        return await Container.start(self.engine, image, flags, {*mounts, *self._certificates}, shared, folder)

    @asynccontextmanager
    async def briefly(
        self, spec: Sandbox, image: Image, shared: Iterable[Path] = (), network: str = "none"
    ) -> AsyncIterator[Container]:
        folders = sorted(set(map(str, shared)))
        mounts = [Mount(path, path, writable=True) for path in folders]
        container = await self.start(spec, image, mounts, folders, self.scratch, network)
        try:
            yield container
        finally:
            await container.close()


class Installer(Sources):
    """Builds a task's Python and Node environments with the image's own tools, once a run."""

    def __init__(self, yard: Yard, image: Image) -> None:
        super().__init__(yard.host, yard.launcher)
        self._yard, self._image = yard, image

    async def set_up(self, what: str, category: str, argv: tuple[str, ...], cwd: Path) -> None:
        done = await self._run(argv, cwd, "bridge")
        if done.exit_code != 0:
            raise Fault(category, f"could not {what} in the container: {(done.stdout + done.stderr)[-2000:]}")

    async def make_venv(self, folder: Path) -> bool:
        done = await self._run(("sh", "-c", _MAKE_VENV, "sh", str(folder)), folder.parent, "none")
        if done.exit_code not in (0, 100):
            raise Fault("package_install_error", f"the image's Python made no venv: {done.stderr[-2000:]}")
        return done.exit_code == 0

    async def _run(self, argv: tuple[str, ...], cwd: Path, network: str) -> Output:
        job = Job(argv, {**self._yard.variables, **self._image.env}, cwd)
        async with self._yard.briefly(Sandbox(), self._image, (cwd, *self._built.values()), network) as container:
            return await container.run(job, _INSTALL_SECONDS, user="0", home=LINK, service=False)
