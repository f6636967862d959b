"""One running container, which costs one call of the engine however many commands run in it."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import anyio
from attrs import asdict, evolve, frozen

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.docker.engine import Engine, Image, end_of, wait_for_exit
from coder_eval.sandboxes.docker.mounts import HOST_ROOT, Mount
from coder_eval.sandboxes.docker.process import CONTAINER_GONE, CommandStatus, ContainerProcess
from coder_eval.sandboxes.process.launcher import ProcessSpec

EXCHANGE = "/.wrk/link"
"""Where a container has the folder that it shares with the host, for its socket and for copying files.

The socket is why the engine must be on this machine, and must not remap users.
"""

PRIVATE_VIEW_CAPABILITIES = ("LEASE", "SETPCAP", "SYS_CHROOT")
"""What the init process needs to run a private command. Docker gives all but the first by default."""

INIT_FOLDER = Path(__file__).with_name("init")
_INIT_SCRIPT = INIT_FOLDER / "start.py"
_PYTHON_OPTIONS = ("-I", "-S", "-B", "-X", "utf8")
_SHARED_LIBRARY = re.compile(r" (/.*\.so[.\d]*)$", re.MULTILINE)
_TIMEOUT_SECONDS = 300
_MAX_REPLY_BYTES = 1 << 16
_MOST_DESCRIPTORS = 8
_RUN_FLAGS = (
    "--rm",
    "--user=0",
    "--workdir=/",
    "--no-healthcheck",
    "--stop-timeout=0",
    "--cap-drop=MKNOD",
    *(f"--cap-add={name}" for name in PRIVATE_VIEW_CAPABILITIES),
    "--init=false",  # An engine may be set to add an init process, but ours has to be the first.
    "--security-opt=label=disable",  # Under SELinux, the alternative is to relabel the host's own files.
)


@frozen(kw_only=True)
class RunOptions:
    """How a command runs in a container."""

    user: str
    home: str
    """The folder of the harness's files. It is the home of a user who has none."""
    links_home: bool = False
    """Those files are linked into the user's home. The agent can add to them, so its tests must not get them."""
    service: bool = False
    """If the command succeeds, the processes that it leaves behind live as long as the container."""
    detach: bool = False
    """The command runs in the background, and counts as having succeeded at once."""
    keep_leftovers: bool = False
    """The processes that it leaves behind live on, and run whenever a later command does."""
    private: bool = False
    """It has the container's private view, if that has been opened."""


@frozen
class InitLaunch:
    """What the engine must be told, so that a container runs the init process."""

    name: str
    argv: tuple[str, ...]
    mounts: frozenset[Mount]


Launch = Callable[[InitLaunch, IO[bytes]], Awaitable["subprocess.Popen[bytes]"]]
"""Starts a container, and gives the engine's client, which writes to the log and lives as long as the container."""


@frozen
class _InitCommand:
    """How to start the init process in any image: by the host's own loader, with the host's own libraries."""

    loader: str
    python_arguments: tuple[str, ...]
    mounts: frozenset[Mount]


@cache
def _init_command() -> _InitCommand:
    python = os.path.realpath(sys.executable)
    stdlib = os.path.realpath(sysconfig.get_path("stdlib"))
    # With no arguments, the script prints its memory map, which names each library that it needs.
    trial_run = subprocess.run([python, *_PYTHON_OPTIONS, _INIT_SCRIPT], capture_output=True, text=True, check=True)
    libraries = list(map(Path, _SHARED_LIBRARY.findall(trial_run.stdout)))
    loader = next(path for path in libraries if path.name.startswith("ld-"))
    folders = {str(path.parent) for path in libraries if not path.is_relative_to(stdlib)}

    library_path = ":".join(HOST_ROOT + folder for folder in sorted(folders))
    arguments = ("--library-path", library_path, HOST_ROOT + python, *_PYTHON_OPTIONS)
    needed = (python, stdlib, str(INIT_FOLDER), *folders)
    mounts = frozenset(map(Mount.under_host_root, needed))
    return _InitCommand(f"{HOST_ROOT}{loader}", arguments, mounts)


class Container:
    """The host's end of the connection to a container's init process."""

    def __init__(
        self, control: socket.socket, exchange: Path, mounts: frozenset[Mount], client: "subprocess.Popen[bytes]"
    ) -> None:
        self.name = _container_name(exchange)
        self.exchange = exchange
        """The host's path of the folder that the container has as `EXCHANGE`."""
        self.mounts = mounts
        self._control = control
        self._client = client
        self._one_command = anyio.Lock()

    @staticmethod
    async def start(
        engine: Engine, image: Image, flags: Sequence[str], mounts: Iterable[Mount], shared: Sequence[str], folder: Path
    ) -> "Container":
        """`shared` names the mounts whose files a command's user owns while it runs, and the host's in between."""

        async def launch(init: InitLaunch, log: IO[bytes]) -> "subprocess.Popen[bytes]":
            program, *init_arguments = init.argv
            arguments = ["run", *_RUN_FLAGS, *flags]
            arguments += ["--label", engine.label, f"--name={init.name}", "--entrypoint", program]
            arguments += [mount.flag for mount in sorted(init.mounts)]
            return engine.launch([*arguments, image.id, *init_arguments], log)

        return await Container.start_with(launch, mounts, shared, folder)

    @staticmethod
    async def start_with(launch: Launch, mounts: Iterable[Mount], shared: Sequence[str], folder: Path) -> "Container":
        mounts = frozenset(mounts)
        exchange = folder / secrets.token_hex(8)
        exchange.mkdir()
        init = await anyio.to_thread.run_sync(_init_command)

        exchange_mount = Mount(EXCHANGE, str(exchange), writable=True)
        argv = (init.loader, *init.python_arguments, f"{HOST_ROOT}{_INIT_SCRIPT}", EXCHANGE, *shared)
        init_launch = InitLaunch(_container_name(exchange), argv, mounts | init.mounts | {exchange_mount})

        with _listen_in(exchange) as listener, tempfile.TemporaryFile(dir=folder) as log:
            client = await launch(init_launch, log)
            control = await _accept(listener, client)
            if control is None:
                cause = end_of(log) or f"exit code {client.poll()}"
                raise Fault("sandbox_setup_error", f"the container did not start: {cause}")
        (exchange / "socket").unlink()
        return Container(control, exchange, mounts, client)

    def send(self, method: str, *fds: int, **arguments: Any) -> None:
        """Calls a method of the init process without waiting. The arguments go in a file, as they can be large."""
        # The file stays in memory, as it can hold secrets. Conda's Python has no `memfd_create`.
        with tempfile.TemporaryFile("w+", dir="/dev/shm") as file, suppress(ConnectionError):
            json.dump(arguments, file)
            file.seek(0)
            socket.send_fds(self._control, [method.encode()], [file.fileno(), *fds])

    async def request(self, method: str, *fds: int, **arguments: Any) -> Any:
        """Calls a method of the init process, and returns its result: a descriptor or a JSON value."""
        self.send(method, *fds, **arguments)
        data, received_fds = await self._receive()
        if not data:
            raise Fault("sandbox_setup_error", CONTAINER_GONE)
        reply = json.loads(data)
        if "error" in reply:
            raise Fault("sandbox_setup_error", f"in the container: {reply['error']}")
        if received_fds:
            return received_fds[0]
        return reply["value"]

    async def _receive(self) -> tuple[bytes, list[int]]:
        # The wait is shielded, as a reply that is left unread would be taken for the next one.
        with anyio.move_on_after(_TIMEOUT_SECONDS, shield=True), suppress(ConnectionError):
            await anyio.wait_readable(self._control)
            data, fds, _, _ = socket.recv_fds(self._control, _MAX_REPLY_BYTES, 1)
            return data, fds
        return b"", []

    async def close(self) -> None:
        """Returns once the container's processes are gone. `Engine.close` waits for its removal."""
        with self._control:
            self._control.shutdown(socket.SHUT_WR)
            await self._receive()

    async def wait_until_removed(self) -> None:
        await wait_for_exit(self._client)

    @asynccontextmanager
    async def spawn(
        self, process_spec: ProcessSpec, options: RunOptions, *, stdin: IO[bytes] | None, stdout_to_file: bool
    ) -> AsyncIterator[ContainerProcess]:
        """Starts a command. If `stdin` is None, the command gets a pipe."""
        async with self._one_command, AsyncExitStack() as until_end:
            with ExitStack() as until_start:
                if stdin:
                    stdin_reader = stdin.fileno()
                    stdin_writer = None
                else:
                    stdin_reader, stdin_writer = os.pipe()
                    until_start.callback(os.close, stdin_reader)

                if stdout_to_file:
                    file = until_end.enter_context(tempfile.TemporaryFile(dir=self.exchange))
                    stdout_reader = stdout_writer = file.fileno()
                else:
                    stdout_reader, stdout_writer = _output_pipe(until_start)
                    until_end.callback(os.close, stdout_reader)

                stderr_reader, stderr_writer = _output_pipe(until_start)
                status_reader, status_writer = _output_pipe(until_start)
                status = CommandStatus(status_reader, stderr_reader)
                process = ContainerProcess(self.send, status, stdin_writer, stdout_reader, stdout_to_file)
                if options.keep_leftovers and not stdout_to_file:
                    process.share_stdout_with_leftovers()
                until_end.callback(process.close_stdin)
                until_end.callback(process.record_output)
                until_end.push_async_callback(self.request, "finish")

                fds = (stdin_reader, stdout_writer, stderr_writer, status_writer)
                await self.request(
                    "start",
                    *fds,
                    argv=process_spec.argv,
                    env=process_spec.env,
                    cwd=str(process_spec.cwd),
                    **asdict(options),
                )
            yield process
            if options.keep_leftovers and not stdout_to_file and not process.is_stdout_collected:
                process.collect_stdout()  # A server that writes to a pipe with no reader would die of it.

    async def run(self, process_spec: ProcessSpec, options: RunOptions, timeout: float, stdin: bytes = b"") -> Output:
        exit_code = None
        with tempfile.TemporaryFile(dir=self.exchange) as file:
            file.write(stdin)
            file.seek(0)
            async with self.spawn(process_spec, options, stdin=file, stdout_to_file=False) as process:
                stdout = process.collect_stdout()
                with anyio.move_on_after(timeout):
                    exit_code = await process.wait()
        output = process.status.output_so_far()
        text = stdout.text()
        truncated = output.truncated or stdout.truncated
        return evolve(output, exit_code=exit_code, stdout=text, truncated=truncated)


async def descriptors_from(
    engine: Engine, script: Path, run_arguments: Sequence[str], arguments: Sequence[str], folder: Path
) -> list[int]:
    """Runs a script of `INIT_FOLDER` in a container, and returns the descriptors that it sends to its socket.

    `run_arguments` are the engine's flags and the image. The script's first argument is the socket's path.
    """
    init = await anyio.to_thread.run_sync(_init_command)
    mounts = {*init.mounts, Mount(EXCHANGE, str(folder), writable=True)}
    command = ["run", *_RUN_FLAGS, "--label", engine.label, "--entrypoint", init.loader]
    command += [mount.flag for mount in sorted(mounts)]
    command += [*run_arguments, *init.python_arguments, f"{HOST_ROOT}{script}", f"{EXCHANGE}/socket", *arguments]
    with _listen_in(folder) as listener, tempfile.TemporaryFile(dir=folder) as log:
        client = engine.launch(command, log)
        connection = await _accept(listener, client)
        if connection is None:
            raise Fault("sandbox_setup_error", end_of(log))
    with connection:
        await anyio.wait_readable(connection)
        _, descriptors, _, _ = socket.recv_fds(connection, _MAX_REPLY_BYTES, _MOST_DESCRIPTORS)
        connection.shutdown(socket.SHUT_WR)
        await anyio.wait_readable(connection)  # The script's end closes its socket.
    return descriptors


def _container_name(exchange: Path) -> str:
    return f"coder-eval-{exchange.name}"


def _output_pipe(until_start: ExitStack) -> tuple[int, int]:
    """A pipe whose writing end the host closes once the command has it."""
    reader, writer = os.pipe()
    until_start.callback(os.close, writer)
    return reader, writer


def _listen_in(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    folder_fd = os.open(folder, os.O_DIRECTORY)
    try:
        listener.bind(f"/proc/self/fd/{folder_fd}/socket")  # A socket's own path may have only 107 bytes.
    finally:
        os.close(folder_fd)
    listener.listen(1)
    return listener


async def _accept(listener: socket.socket, client: "subprocess.Popen[bytes]") -> socket.socket | None:
    """Waits for the init process to connect. Returns None if the engine's client exits first, or time runs out."""
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        while client.poll() is None:
            with anyio.move_on_after(0.2):
                await anyio.wait_readable(listener)
                connection, _ = listener.accept()
                return connection
    return None
