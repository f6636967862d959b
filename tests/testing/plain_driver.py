"""A plugin's sandbox driver, which confines nothing. Of coder-eval it imports only `coder_eval.spi`."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from coder_eval.spi import Command, Output, Site, StartingState


class PlainDriver:
    def __init__(self, host):
        self._host = host

    async def preflight(self, spec):
        return PlainBox.isolation

    async def probe(self, spec, argv):
        async with self.open(spec, Site(populate=False)) as box:
            return await box.run(Command(argv=tuple(argv), role="agent"), timeout=60)

    @asynccontextmanager
    async def open(self, spec, site):
        with tempfile.TemporaryDirectory(dir=self._host.scratch) as folder:
            box = PlainBox(self._host, site, Path(folder))
            if site.populate:
                for template in spec.template_sources or ():
                    shutil.copytree(template.path, box.workspace, dirs_exist_ok=True)
                    box.origins.append((template.path, ""))
            if site.restore:
                site.restore(box.workspace, box.cwd)
            yield box

    async def close(self):
        pass


class PlainBox:
    isolation = "plain"

    def __init__(self, host, site, folder):
        self.opened_ns = time.time_ns()
        self.workspace = self.cwd = site.workspace or folder / "work"
        self.home = folder / "home"
        self.origins = []
        self.start = None
        self._host = host
        self._site = site
        self._folder = folder
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.home.mkdir()

    @asynccontextmanager
    async def spawn(self, command):
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as stderr:
            stdin = subprocess.PIPE if command.stdin else subprocess.DEVNULL
            child = await anyio.open_process(command.argv, stdin=stdin, stderr=stderr, **self._options(command))
            async with child, anyio.create_task_group() as group:
                try:
                    yield PlainProcess(child, Path(stderr.name), group)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)

    async def run(self, command, timeout, stdin=b""):
        started = time.monotonic()
        exit_code, stdout, stderr = None, "", ""
        with anyio.move_on_after(timeout):
            done = await anyio.run_process(command.argv, input=stdin, check=False, **self._options(command))
            exit_code, stdout, stderr = done.returncode, done.stdout.decode(), done.stderr.decode()
        seconds = time.monotonic() - started
        return Output(exit_code=exit_code, stdout=stdout, stderr=stderr, truncated=False, duration_seconds=seconds)

    async def save_start(self, source, *, is_whole=True):
        copy = shutil.copytree(source.workspace, self._folder / "start", symlinks=True)
        self.start = StartingState(copy, is_whole, is_rebuilt=source is not self)

    def servers_running(self):
        return False

    async def cli_log(self):
        return b""

    def _options(self, command):
        env = {"PATH": self._host.env["PATH"], "HOME": str(self.home), **command.env}
        if command.can_read_task_files or command.role == "host":
            env["TASK_DIR"] = str(self._site.task_dir)
        return {"cwd": self.workspace, "env": env, "start_new_session": True}


class PlainProcess:
    def __init__(self, child, stderr, group):
        self._child = child
        self._stderr = stderr
        self._group = group

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    async def read(self):
        return await anext(self._child.stdout, b"")

    async def write(self, data):
        with suppress(anyio.BrokenResourceError, ConnectionError):
            await self._child.stdin.send(data)

    def close_stdin(self):
        self._group.start_soon(self._child.stdin.aclose)

    def signal(self, number):
        with suppress(ProcessLookupError):
            self._child.send_signal(number)

    def commands_running(self):
        return 0

    async def wait(self):
        return await self._child.wait()
