"""The default driver: a temporary workspace, and processes confined on this machine."""

import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from textwrap import indent

import anyio

from coder_eval.errors import BadInput, Fault
from coder_eval.sandboxes.access.network import ENFORCING
from coder_eval.sandboxes.base import PROBE_SECONDS, Box, Command, Host, Output, Site
from coder_eval.sandboxes.process.variables import RUN_MARKER
from coder_eval.sandboxes.tempdir.box import LocalBox, LocalState
from coder_eval.sandboxes.tempdir.confinement import (
    CONFINEMENTS,
    BubblewrapWithBuiltRoot,
    Confinement,
    LandlockWithAliases,
)
from coder_eval.sandboxes.tempdir.resources import groups_named, remove_group
from coder_eval.sandboxes.workspace.prepared.overlayfs import unmount_all_in
from coder_eval.sandboxes.workspace.prepared.state import PreparedState
from coder_eval.spec.sandbox import Sandbox

_WORKSPACE_KEYS = ("template_sources", "python", "node", "record_cli", "mock_path_dirs", "prepare")

# Its arguments are a hidden file, our process id, and a text that our environment holds. It prints what it could read.
_CANARY = """
echo >made || exit 1
if read -r _ <"$1"; then echo "it could read a hidden file"; fi 2>/dev/null
if (: <"/proc/$2/environ" && tr -d '\\0' <"/proc/$2/environ" | grep -q "$3"); then
    echo "it could read another process's environment"
fi 2>/dev/null
(echo changed >>"$1") 2>/dev/null
exit 0
"""
_CANARY_TEXT = "untouched\n"

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_STEP = """AppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow them for bubblewrap alone:
sudo apt-get install bubblewrap apparmor-profiles
sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
"""


class TempDirDriver:
    def __init__(self, host: Host) -> None:
        self._state = LocalState(host)
        self._confinements: dict[tuple[object, ...], Confinement] = {}
        self._choosing = anyio.Lock()

    async def preflight(self, spec: Sandbox) -> str:
        for grants in (spec, spec.grading):
            for path in grants.readable + grants.writable:
                if not os.path.exists(path):
                    problem = f"the sandbox is granted {path}, which does not exist"
                    raise BadInput(f"{problem}; create it or remove the grant")
        confinement = await self._confinement(spec)
        return confinement.name

    async def probe(self, spec: Sandbox, argv: Sequence[str]) -> Output:
        command = Command(argv=tuple(argv), role="agent")
        async with self.open(_with_empty_workspace(spec), Site()) as box:
            return await box.run(command, PROBE_SECONDS)

    @asynccontextmanager
    async def open(self, spec: Sandbox, site: Site) -> AsyncIterator[Box]:
        confinement = await self._confinement(spec)
        box = LocalBox(self._state, spec, site, confinement)
        async with box.opened():
            yield box

    async def close(self) -> None:
        await self._state.sources.close()
        await self._state.launcher.close()

    async def _confinement(self, spec: Sandbox) -> Confinement:
        """Chooses a kind of isolation once for each combination of the settings that bear on it."""
        network = (spec.limits_network, spec.demands_limited_network)
        grants = (spec.readable, spec.writable, spec.grading)
        key = (spec.isolation, network, spec.limits, grants, bool(spec.prepare))
        if key not in self._confinements:
            async with self._choosing:
                if key not in self._confinements:
                    self._confinements[key] = await self._choose(spec)
        return self._confinements[key]

    async def _choose(self, spec: Sandbox) -> Confinement:
        """The first kind of isolation that passes the canary with these settings."""
        failures = ""
        network = "model" if spec.limits_network else "host"
        canary_spec = _with_empty_workspace(spec).model_copy(update={"network": network})
        for kind in _kinds_to_try(spec):
            try:
                if spec.demands_limited_network and kind not in ENFORCING:
                    raise Fault("sandbox_setup_error", "a limit in `sandbox.network` needs bubblewrap or a container")
                confinement = await self._proven(kind, canary_spec)
            except Fault as fault:
                failures += f"  {kind}: {fault}\n"
                if kind == "bubblewrap" and _apparmor_restricts_namespaces():
                    failures += indent(_APPARMOR_STEP, "    ")
            else:
                if kind == "landlock" and spec.prepare:
                    return await self._with_aliases_if_allowed(canary_spec, confinement)
                return confinement
        problem = f"trials cannot be confined as the task asks on this machine:\n{failures}"
        if spec.isolation != "auto":
            raise BadInput(problem.rstrip())
        raise BadInput(
            f"{problem}"
            "Where no kind works, install bubblewrap, use Linux 6.2 or later with Landlock, or set "
            "`sandbox.driver: docker`. `-D sandbox.isolation=none` runs agents unconfined, with your rights."
        )

    async def _proven(self, kind: str, spec: Sandbox) -> Confinement:
        """The quickest form of a kind that passes the canary. Raises `Fault` if none does."""
        confinement: Confinement
        if kind == "bubblewrap":
            # AppArmor may allow namespaces to bubblewrap alone, and an older kernel lacks the calls.
            with suppress(Fault):
                confinement = BubblewrapWithBuiltRoot(self._state.system_path, self._state.scratch)
                await self._run_canary(spec, confinement)
                return confinement
        confinement = CONFINEMENTS[kind](self._state.system_path, self._state.scratch)
        await self._run_canary(spec, confinement)
        return confinement

    async def _with_aliases_if_allowed(self, spec: Sandbox, landlock: Confinement) -> Confinement:
        with_aliases = LandlockWithAliases(self._state.system_path, self._state.scratch)
        with tempfile.TemporaryDirectory(dir=self._state.scratch) as folder:
            try:
                await self._run_canary(spec, with_aliases, PreparedState.empty(Path(folder)))
            except Fault:
                return landlock
        return with_aliases

    async def _run_canary(self, spec: Sandbox, confinement: Confinement, base: PreparedState | None = None) -> None:
        """Raises `Fault` unless a command can start, and can neither read nor write a hidden file."""
        hidden_file = Path(self._state.scratch, "canary")
        hidden_file.write_text(_CANARY_TEXT)
        argv = ("sh", "-c", _CANARY, "sh", str(hidden_file), str(os.getpid()), "PATH=")
        box = LocalBox(self._state, spec, Site(), confinement, base)
        async with box.opened():
            output = await box.run(Command(argv=argv, role="agent"), PROBE_SECONDS)

        if output.exit_code != 0:
            cause = output.stderr.strip() or f"a test command ended with {output.exit_code}"
            raise Fault("sandbox_setup_error", cause)
        if confinement.name == "none":
            return
        if output.stdout:
            raise Fault("sandbox_setup_error", output.stdout.strip())
        if hidden_file.read_text() != _CANARY_TEXT:
            raise Fault("sandbox_setup_error", "it could write outside its workspace")


def _kinds_to_try(spec: Sandbox) -> list[str]:
    if spec.isolation != "auto":
        return [spec.isolation]
    if sys.platform == "darwin":
        return ["seatbelt"]
    return ["bubblewrap", "landlock"]


def _apparmor_restricts_namespaces() -> bool:
    return _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"


def _with_empty_workspace(spec: Sandbox) -> Sandbox:
    return spec.model_copy(update=dict.fromkeys(_WORKSPACE_KEYS))


def sweep(scratch: Path) -> None:
    """Ends a dead run's mounts, and the processes and control groups that stay if its supervisors were killed too."""
    marker = os.fsencode(f"{RUN_MARKER}={scratch.resolve()}")
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if marker in environ.read_bytes().split(b"\0"):
                pid = int(environ.parent.name)
                os.kill(pid, signal.SIGKILL)
    for group in groups_named(f"{scratch.name}-"):
        remove_group(group)
    unmount_all_in(scratch.resolve())
