"""Docker or Podman, through the commands that both share, and the images that trials run in."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import anyio
from attrs import frozen

from coder_eval import variables
from coder_eval._core import TreeFilter, digest_tree
from coder_eval.errors import BadInput, Fault
from coder_eval.sandboxes.base import Host, Output
from coder_eval.sandboxes.process.launcher import Launcher, ProcessSpec
from coder_eval.sandboxes.process.variables import is_host_reference
from coder_eval.spec.docker import Docker
from coder_eval.text import clipped

DEFAULT_DOCKERFILE = Path(__file__).with_name("default_image") / "Dockerfile"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EMPTY_IMAGE = "localhost/coder-eval:empty"
_EMPTY_TAR_BYTES = 10_240
_BUILDS_AT_ONCE = 4
_BUILT_PREFIX = "localhost/coder-eval:"
_LABEL = "coder-eval.run"
_CALL_SECONDS = 300
_REMOVAL_SECONDS = 60
_PROJECT_LABEL = "com.docker.compose.project"

# It waits for its stdin to close. Podman keeps a container while another is in its network, so it tries several times.
_REMOVE_PROJECT = """
read -r _
engine=$1 filter=--filter=label=$2
for attempt in 1 2 3 4 5 6 7 8 9 10; do
    containers=$("$engine" ps --all --quiet "$filter")
    [ "$containers" ] || break
    "$engine" kill $containers
    "$engine" rm --force --volumes $containers && break
    sleep 0.2
done
for kind in network volume; do
    names=$("$engine" $kind ls --quiet "$filter")
    [ -z "$names" ] || "$engine" $kind rm $names
done
"""


@frozen
class Image:
    id: str
    env: Mapping[str, str]
    user: str
    workdir: str
    entrypoint: tuple[str, ...]
    name: str
    """The name that the image was pulled or built under."""
    command: tuple[str, ...] = ()
    """The arguments of `entrypoint`, if a Compose file gives any. The image's own `CMD` never runs."""

    @property
    def identity(self) -> str:
        """What identifies the image on every machine."""
        if self.name.startswith(_BUILT_PREFIX):
            return self.name  # Two builds of one recipe have different ids.
        return self.id.removeprefix("sha256:")  # Docker writes this prefix, and Podman does not.


def is_pulled(spec: Docker) -> bool:
    return bool(spec.image) and not spec.dockerfile_path


def expand(text: str, env: Mapping[str, str]) -> str:
    try:
        return variables.expand(text, env)
    except variables.Unset as unset:
        raise BadInput(f"a task's container needs the variable {unset.name}; set it in the shell or .env") from None


def fill(written: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """A value that is `${NAME}` or `${NAME:-default}` comes from the host."""
    filled = dict(written)
    for name, value in written.items():
        if is_host_reference(value):
            filled[name] = expand(value, env)
    return filled


def cpu_limit(cpus: float) -> float:
    """Docker refuses more cores than there are, and too many decimals."""
    cpus = max(cpus, 0.01)
    return round(min(cpus, os.cpu_count() or 1), 3)


def end_of(log: IO[bytes]) -> str:
    """The last words of an engine's client, which tell why it failed."""
    log.seek(0)
    return clipped(log.read().decode(errors="replace").strip(), 3000)


async def wait_for_exit(client: "subprocess.Popen[bytes]") -> int | None:
    """Gives None if the client is still running after some minutes."""
    with anyio.move_on_after(_CALL_SECONDS):
        while client.poll() is None:
            await anyio.sleep(0.01)
    return client.poll()


def _installed_engines(env: Mapping[str, str]) -> list[str]:
    names = ["docker", "podman"]
    if env.get("CODER_EVAL_CONTAINER_ENGINE"):
        names = [env["CODER_EVAL_CONTAINER_ENGINE"]]
    programs = []
    for name in names:
        program = shutil.which(name, path=env.get("PATH"))
        if program:
            programs.append(program)
    if not programs:
        raise BadInput(f"the `docker` driver needs {' or '.join(names)} on PATH; install it, or use another driver")
    return programs


class Engine:
    def __init__(self, host: Host) -> None:
        self._program, *self._other_programs = _installed_engines(host.env)
        self.label = f"{_LABEL}={socket.gethostname()}:{host.scratch}"
        self.launcher = Launcher()
        self._host = host
        self._connected = False
        self._connecting = anyio.Lock()
        self._clients: list[subprocess.Popen[bytes]] = []
        self._compose_command: tuple[str, ...] = ()
        self._build_slots = anyio.Semaphore(_BUILDS_AT_ONCE)
        self._images: dict[str, Image | Fault] = {}
        self._image_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def connect(self) -> str:
        """Takes the first engine that answers, since Docker's client is often installed with no daemon running."""
        async with self._connecting:
            while not self._connected:
                try:
                    listing = await self.call("ps", "--all", "--quiet", "--filter", f"label={_LABEL}")
                except Fault as fault:
                    if not self._other_programs:
                        raise BadInput(f"containers cannot be run on this machine: {fault}") from None
                    self._program = self._other_programs.pop(0)
                    continue
                for container in listing.split():
                    with suppress(Fault):  # The container has just ended by itself.
                        await self._remove_if_abandoned(container)
                self._connected = True
        return self._program

    def launch(self, arguments: Sequence[str], log: IO[bytes]) -> "subprocess.Popen[bytes]":
        """Starts the client of `run --rm`. It must outlive a killed executor, as it is what removes the container."""
        return self._launch([self._program, *arguments], subprocess.DEVNULL, log)

    def remove_project_later(self, name: str) -> "subprocess.Popen[bytes]":
        """Starts a process that removes a Compose project once its stdin closes, as it does if the executor dies."""
        argv = ["/bin/sh", "-c", _REMOVE_PROJECT, "sh", self._program, f"{_PROJECT_LABEL}={name}"]
        return self._launch(argv, subprocess.PIPE, subprocess.DEVNULL)

    async def compose_command(self) -> tuple[str, ...]:
        """The engine's Compose. Raises `BadInput` if there is none."""
        if self._compose_command:
            return self._compose_command
        engine = Path(await self.connect()).name
        commands: list[tuple[str, ...]] = [(self._program, "compose")]
        standalone = shutil.which(f"{engine}-compose", path=self._host.env.get("PATH"))
        if standalone and engine == "podman":
            # `podman compose` may hand over to Docker's, which needs Podman's API to be served.
            commands.insert(0, (standalone, f"--podman-path={self._program}"))
        elif standalone:
            commands.append((standalone,))
        for command in commands:
            output = await self.run("version", program=command)
            if output.exit_code == 0:
                self._compose_command = command
                return command
        raise BadInput(f"a task has a Compose file, and neither `{engine} compose` nor `{engine}-compose` is installed")

    def _launch(self, argv: list[str], stdin: int, log: IO[bytes] | int) -> "subprocess.Popen[bytes]":
        self._clients = [client for client in self._clients if client.poll() is None]
        client = subprocess.Popen(
            argv,
            env=self._host.env,
            cwd="/",
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self._clients.append(client)
        return client

    async def image(self, spec: Docker, context: Path | None = None) -> Image:
        """Builds or pulls an image once a run, and remembers a failure too. `context` replaces the usual one."""
        await self.connect()
        key = spec.model_dump_json(include={"image", "dockerfile_path", "build"}) + str(context)
        async with self._image_locks[key]:
            if key not in self._images:
                try:
                    self._images[key] = await self._build_or_pull(spec, context)
                except Fault as fault:
                    self._images[key] = fault
        image = self._images[key]
        if isinstance(image, Fault):
            raise Fault("image_build_error", str(image))
        return image

    async def empty_image(self) -> str:
        """The name of an image with no files, for a container that must run nothing of a task's."""
        async with self._image_locks[_EMPTY_IMAGE]:
            try:
                await self._inspect(_EMPTY_IMAGE)
            except Fault:
                archive = self._host.scratch / "empty.tar"
                archive.write_bytes(bytes(_EMPTY_TAR_BYTES))
                await self.call("import", str(archive), _EMPTY_IMAGE)
        return _EMPTY_IMAGE

    async def close(self) -> None:
        for client in self._clients:
            with suppress(subprocess.TimeoutExpired):
                await anyio.to_thread.run_sync(client.wait, _REMOVAL_SECONDS)
        await self.launcher.close()

    async def run(
        self, *arguments: str, timeout: float = _CALL_SECONDS, env: Mapping[str, str] = {}, program: Sequence[str] = ()
    ) -> Output:
        """`program` takes the place of the engine's own."""
        argv = (*(program or [self._program]), *arguments)
        return await self.launcher.run(ProcessSpec(argv, {**self._host.env, **env}, self._host.scratch), timeout)

    async def call_leaving_daemons(self, *arguments: str) -> None:
        """For a command that under Podman leaves helpers running, which `call` would end."""
        with tempfile.TemporaryFile(dir=self._host.scratch) as log:
            if await wait_for_exit(self.launch(arguments, log)) != 0:
                cause = end_of(log)
                raise Fault("sandbox_setup_error", f"`{Path(self._program).name} {arguments[0]}` failed: {cause}")

    async def call(
        self, *arguments: str, timeout: float = _CALL_SECONDS, env: Mapping[str, str] = {}, program: Sequence[str] = ()
    ) -> str:
        """Like `run`, but gives stdout, and raises `Fault` for a failure."""
        output = await self.run(*arguments, timeout=timeout, env=env, program=program)
        if output.exit_code == 0:
            return output.stdout
        command = f"{Path(self._program).name} {'compose' if program else arguments[0]}"
        ending = "failed"
        if output.exit_code is None:
            ending = f"took over {timeout:g} s"
        cause = clipped(output.stdout, 3000) + clipped(output.stderr, 3000)
        raise Fault("sandbox_setup_error", f"`{command}` {ending}: {cause.strip()}")

    async def _remove_if_abandoned(self, container: str) -> None:
        """A container is abandoned if its run was on this machine, and that run's scratch folder is gone."""
        labels = json.loads(await self.call("inspect", "--format", "{{json .Config.Labels}}", container))
        hostname, _, scratch = labels[_LABEL].partition(":")
        if hostname != socket.gethostname() or await anyio.Path(scratch).exists():
            return
        project = labels.get(_PROJECT_LABEL, "")
        # An image that Compose built has this label too, and passes it on to its containers.
        if project.startswith("coder-eval-"):
            await anyio.to_thread.run_sync(self.remove_project_later(project).communicate)
        else:
            await self.call("rm", "--force", "--volumes", container)

    async def _build_or_pull(self, spec: Docker, context: Path | None) -> Image:
        if is_pulled(spec):
            name = str(spec.image)
            command = ["pull", name]
            note = f"pulling {name}"
        else:
            name, command = await self._recipe(spec, context)
            source = "the default image"
            if spec.dockerfile_path:
                source = "/".join(Path(spec.dockerfile_path).parts[-2:])
            note = f"building {source} as {name:.33}"

        env = {"BUILDAH_FORMAT": "docker"}  # In its own format, Podman ignores a Dockerfile's SHELL.
        if spec.build.buildkit is not None:
            env["DOCKER_BUILDKIT"] = "1" if spec.build.buildkit else "0"
        async with self._image_locks[name], self._build_slots:
            with suppress(Fault):  # The engine does not have the image yet.
                return await self._inspect(name)
            self._host.note(note)
            await self.call(*command, timeout=spec.build.timeout, env=env)
            return await self._inspect(name)

    async def _recipe(self, spec: Docker, folder: Path | None) -> tuple[str, list[str]]:
        """A name that stands for all that goes into the image, and the command that builds it."""
        flags = []
        for argument, value in sorted(spec.build.args.items()):
            flags.append(f"--build-arg={argument}={expand(value, self._host.env)}")
        for secret in spec.build.secrets:
            flags.append(f"--secret={secret}")
        flags += spec.build.extra_args

        dockerfile = Path(spec.dockerfile_path or DEFAULT_DOCKERFILE)
        context = str(folder or dockerfile.parent)
        context_digest = await anyio.to_thread.run_sync(digest_tree, context, TreeFilter())
        instructions = dockerfile.name
        if dockerfile.parent != Path(context):
            instructions = await anyio.Path(dockerfile).read_text(errors="replace")
        recipe = json.dumps([context_digest, instructions, flags])
        name = _BUILT_PREFIX + hashlib.sha256(recipe.encode()).hexdigest()
        command = ["build", "--force-rm", "--tag", name, "--file", str(dockerfile), *flags, context]
        return name, command

    async def _inspect(self, name: str) -> Image:
        details = json.loads(await self.call("image", "inspect", name))[0]
        config: dict[str, Any] = details.get("Config") or {}
        env = {"PATH": _DEFAULT_PATH}
        for entry in config.get("Env") or ():
            variable, _, value = entry.partition("=")
            env[variable] = value
        return Image(
            id=details["Id"],
            env=env,
            user=config.get("User") or "0",
            workdir=config.get("WorkingDir") or "/",
            entrypoint=tuple(config.get("Entrypoint") or ()),
            name=name,
        )
