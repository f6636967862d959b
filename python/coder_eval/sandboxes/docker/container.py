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
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import anyio
from attrs import evolve, frozen

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.docker.engine import Engine, Image
from coder_eval.sandboxes.docker.running import GONE, Report, Running
from coder_eval.sandboxes.process.launcher import Job

HOST = "/.coder-eval/host"
"""Where the host's programs are mounted, so that they hide nothing of the image's."""
LINK = "/.coder-eval/link"
_INIT = Path(__file__).with_name("supervisor.py")
_PATIENCE = 300
_FLAGS = (
    *("--rm", "--user=0", "--workdir=/", "--no-healthcheck", "--stop-timeout=0", "--cap-drop=MKNOD"),
    "--init=false",  # An engine may be set to add one, and the supervisor has to be the first process.
    "--security-opt=label=disable",  # Under SELinux, the alternative is to relabel the host's own files.
)


@frozen(order=True)
class Mount:
    target: str
    source: str
    writable: bool = False

    @staticmethod
    def of_host(path: str | Path) -> "Mount":
        return Mount(f"{HOST}{path}", str(path))

    @property
    def flag(self) -> str:
        fields = ["type=bind", f"source={self.source}", f"target={self.target}", *["readonly"] * (not self.writable)]
        return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


@cache
def host_python() -> tuple[tuple[str, ...], frozenset[Mount]]:
    """How to start `supervisor` in any image: by the host's own loader, with the host's own libraries."""
    python, stdlib = os.path.realpath(sys.executable), os.path.realpath(sysconfig.get_path("stdlib"))
    options = ("-I", "-S", "-B", "-X", "utf8")
    maps = subprocess.run([python, *options, _INIT], capture_output=True, text=True, check=True).stdout
    libraries = [Path(path) for path in re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)]
    loader = next(path for path in libraries if path.name.startswith("ld-"))
    folders = sorted({str(path.parent) for path in libraries if not path.is_relative_to(stdlib)})
    argv = (f"{HOST}{loader}", "--library-path", ":".join(HOST + each for each in folders), HOST + python, *options)
    return (*argv, f"{HOST}{_INIT}"), frozenset(map(Mount.of_host, (python, stdlib, str(_INIT), *folders)))


class Container:
    """The host's end of `supervisor`."""

    def __init__(
        self, control: socket.socket, link: Path, mounts: frozenset[Mount], client: "subprocess.Popen[bytes]"
    ) -> None:
        self._client = client
        self.name = _name(link)
        self._control = control
        self._turn = anyio.Lock()
        self.link = link
        """The folder through which files go in and out. The container has it as `LINK`."""
        self.mounts = mounts

    @staticmethod
    async def start(
        engine: Engine, image: Image, flags: Sequence[str], mounts: Iterable[Mount], shared: Sequence[str], folder: Path
    ) -> "Container":
        """`shared` names the mounts whose files are the command's while it runs, and the host's in between."""
        link, own = folder / secrets.token_hex(8), frozenset(mounts)
        link.mkdir()
        (loader, *argv), python = await anyio.to_thread.run_sync(host_python)
        every = sorted({*own, *python, Mount(LINK, str(link), writable=True)})
        arguments = ["run", *_FLAGS, *flags, "--label", engine.label, f"--name={_name(link)}", "--entrypoint", loader]
        arguments += [*(mount.flag for mount in every), image.id, *argv, LINK, *shared]
        with _listener(link) as listener, tempfile.TemporaryFile(dir=folder) as log:
            client = engine.launch(arguments, log)
            with anyio.move_on_after(_PATIENCE):
                while client.poll() is None:
                    with anyio.move_on_after(0.2):
                        await anyio.wait_readable(listener)
                        (link / "socket").unlink()
                        return Container(listener.accept()[0], link, own, client)
            log.seek(0)
            cause = log.read()[-2000:].decode(errors="replace").strip() or f"exit code {client.poll()}"
            raise Fault("sandbox_setup_error", f"the container did not start: {cause}")

    def tell(self, request: str, *fds: int, **arguments: Any) -> None:
        with open(os.memfd_create("arguments"), "w") as file, suppress(ConnectionError):
            json.dump(arguments, file)
            file.seek(0)
            socket.send_fds(self._control, [request.encode()], [file.fileno(), *fds])

    async def ask(self, request: str, *fds: int, **arguments: Any) -> Any:
        self.tell(request, *fds, **arguments)
        data, received = await self._receive()
        if not data:
            raise Fault("sandbox_setup_error", GONE)
        if "error" in (reply := json.loads(data)):
            raise Fault("sandbox_setup_error", f"in the container: {reply['error']}")
        return received[0] if received else reply["value"]

    async def _receive(self) -> tuple[bytes, list[int]]:
        # Shielded, as an answer that is left unread would be taken for the next one.
        with anyio.move_on_after(_PATIENCE, shield=True), suppress(ConnectionError):
            await anyio.wait_readable(self._control)
            return socket.recv_fds(self._control, 1 << 16, 1)[:2]
        return b"", []

    async def close(self) -> None:
        """Returns once its processes are gone. The engine removes it meanwhile, and `Engine.close` waits for that."""
        with self._control:
            self._control.shutdown(socket.SHUT_WR)
            await self._receive()

    async def removed(self) -> None:
        with anyio.move_on_after(_PATIENCE):
            while self._client.poll() is None:
                await anyio.sleep(0.01)

    @asynccontextmanager
    async def spawn(self, job: Job, *, stdin: IO[bytes] | None, to_file: bool, **how: Any) -> AsyncIterator[Running]:
        """With no `stdin`, the command gets a pipe. `how` is the rest of what `Supervisor.start` takes."""
        async with self._turn, AsyncExitStack() as ours:
            with ExitStack() as theirs:

                def pipe(read: bool) -> tuple[int, int]:
                    mine, other = os.pipe()[:: 1 if read else -1]
                    theirs.callback(os.close, other)
                    return mine, other

                feed, source = (None, stdin.fileno()) if stdin else pipe(read=False)
                if to_file:
                    stdout = sink = ours.enter_context(tempfile.TemporaryFile(dir=self.link)).fileno()
                else:
                    stdout, sink = pipe(read=True)
                    ours.callback(os.close, stdout)
                (stderr, errors), (status, reports) = pipe(read=True), pipe(read=True)
                running = Running(self.tell, Report(status, stderr), feed, stdout, to_file)
                ours.callback(running.close_stdin)
                ours.callback(running.conclude)
                ours.push_async_callback(self.ask, "finish")
                fds = (source, sink, errors, reports)
                await self.ask("start", *fds, argv=job.argv, env=job.env, cwd=str(job.cwd), **how)
            yield running

    async def run(self, job: Job, timeout: float, stdin: bytes = b"", **how: Any) -> Output:
        with tempfile.TemporaryFile(dir=self.link) as file:
            file.write(stdin)
            file.seek(0)
            async with self.spawn(job, stdin=file, to_file=False, **how) as running:
                stdout, code = running.collect(), None
                with anyio.move_on_after(timeout):
                    code = await running.wait()
        output = running.report.so_far()
        return evolve(output, exit_code=code, stdout=stdout.text(), truncated=output.truncated or stdout.truncated)


def _name(link: Path) -> str:
    return f"coder-eval-{link.name}"


def _listener(link: Path) -> socket.socket:
    listener, folder = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), os.open(link, os.O_DIRECTORY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/socket")  # A socket's own path may have only 107 bytes.
    finally:
        os.close(folder)
    listener.listen(1)
    return listener
