"""The default driver: a temporary workspace, and processes confined on this machine."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from coder_eval.errors import BadInput, Fault
from coder_eval.sandboxes.base import PROBE_SECONDS, Box, Command, Host, Output, Site
from coder_eval.sandboxes.process.variables import MARK
from coder_eval.sandboxes.tempdir.box import LocalBox, Machine
from coder_eval.sandboxes.tempdir.confinement import CONFINEMENTS, Confinement
from coder_eval.sandboxes.tempdir.resources import groups_named, remove_group
from coder_eval.spec.sandbox import Sandbox

_AUTO = ("seatbelt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")
_BARE = {"template_sources": None, "python": None, "node": None, "record_cli": None, "mock_path_dirs": None}
_CANARY = """
echo >made || exit 1
if read -r _ <"$1"; then echo "it could read a hidden file"; fi 2>/dev/null
if (: <"/proc/$2/environ" && tr -d '\\0' <"/proc/$2/environ" | grep -q "$3"); then
    echo "it could read another process's environment"
fi 2>/dev/null
(echo changed >>"$1") 2>/dev/null
exit 0
"""


class TempDir:
    def __init__(self, host: Host) -> None:
        self._machine = Machine(host)
        self._proven: dict[tuple[object, ...], tuple[str, Confinement]] = {}
        self._proving = anyio.Lock()

    async def preflight(self, spec: Sandbox) -> str:
        for path in (*spec.readable, *spec.writable, *spec.grading.readable, *spec.grading.writable):
            if not os.path.exists(path):
                raise BadInput(f"the sandbox is granted {path}, which does not exist; create it or remove the grant")
        return (await self._walls(spec))[0]

    async def probe(self, spec: Sandbox, argv: Sequence[str]) -> Output:
        async with self.open(spec.model_copy(update=_BARE), Site()) as box:
            return await box.run(Command(argv=tuple(argv), role="agent"), PROBE_SECONDS)

    @asynccontextmanager
    async def open(self, spec: Sandbox, site: Site) -> AsyncIterator[Box]:
        async with LocalBox(self._machine, spec, site, *await self._walls(spec)).opened() as box:
            yield box

    async def close(self) -> None:
        await self._machine.launcher.close()

    async def _walls(self, spec: Sandbox) -> tuple[str, Confinement]:
        """The first kind of isolation that passes the canary with these settings."""
        key = (spec.isolation, spec.network, spec.limits, spec.readable, spec.writable, spec.grading)
        if key not in self._proven:
            async with self._proving:
                if key not in self._proven:
                    self._proven[key] = await self._choose(spec.model_copy(update=_BARE))
        return self._proven[key]

    async def _choose(self, spec: Sandbox) -> tuple[str, Confinement]:
        failures = []
        for kind in _AUTO if spec.isolation == "auto" else (spec.isolation,):
            try:
                if spec.network == "model" and kind != "bubblewrap":
                    raise Fault("sandbox_setup_error", "`sandbox.network: model` needs bubblewrap")
                walls = CONFINEMENTS[kind](self._machine.path, self._machine.scratch)
                await self._send_canary(spec, kind, walls)
            except Fault as fault:
                failures.append(f"  {kind}: {fault}\n")
            else:
                return kind, walls
        raise BadInput(
            f"trials cannot be confined as the task asks on this machine:\n{''.join(failures)}"
            "Where no kind works, install bubblewrap, use Linux 6.2 or later with Landlock, or set "
            "`sandbox.driver: docker`. `-D sandbox.isolation=none` runs agents unconfined, with your rights."
        )

    async def _send_canary(self, spec: Sandbox, kind: str, walls: Confinement) -> None:
        canary = Path(self._machine.scratch, "canary")
        canary.write_text("untouched\n")
        command = Command(argv=("sh", "-c", _CANARY, "sh", str(canary), str(os.getpid()), "PATH="), role="agent")
        async with LocalBox(self._machine, spec, Site(), kind, walls).opened() as box:
            done = await box.run(command, PROBE_SECONDS)
        if done.exit_code != 0:
            raise Fault("sandbox_setup_error", done.stderr.strip() or f"a test command ended with {done.exit_code}")
        if kind != "none" and (done.stdout or canary.read_text() != "untouched\n"):
            raise Fault("sandbox_setup_error", done.stdout.strip() or "it could write outside its workspace")


def sweep(scratch: Path) -> None:
    """Ends what a dead run left behind, as it does when its supervisors were killed along with it."""
    mark = os.fsencode(f"{MARK}={scratch.resolve()}")
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in environ.read_bytes().split(b"\0"):
                os.kill(int(environ.parent.name), signal.SIGKILL)
    for group in groups_named(f"{scratch.name}-"):
        remove_group(group)
