"""Runs commands as users would, and prints their times beside a peer's."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.project import CODER_EVAL, REPO, SHARED

BENCH = SHARED / "bench"
PEERS = Path(os.environ.get("PEERS", REPO / ".tools/peers"))
PEER_PACKAGES = {
    "coder-eval": ["coder-eval==0.12.16", "typer==0.24.1"],
    "inspect": ["inspect-ai==0.3.299", "inspect-swe==0.2.72"],
    "harbor": ["harbor==0.26.0"],
}
RUN = ("-e", "experiment.yaml", "--run-dir", "run")
QUIET_PEERS = {
    "TELEMETRY_ENABLED": "false",
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "UV_OFFLINE": "1",
}


@dataclass(order=True)
class Timing:
    wall: float
    cpu: float = 0
    megabytes: float = 0

    def __str__(self):
        return f"{self.wall:.2f} s" + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


@cache
def peer(name, program=None):
    folder = PEERS / name
    if not folder.exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--python", "3.13", folder], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", folder, *PEER_PACKAGES[name]], check=True)
    return str(folder / "bin" / (program or name))


class Bench:
    """A scratch folder, with a throw-away home and no key."""

    def __init__(self, runs, release=None):
        self.runs = runs
        self.release = release
        self._folder = tempfile.TemporaryDirectory(prefix="coder-eval-bench-")
        self.root = Path(self._folder.name)
        (self.root / "home").mkdir()
        # Upstream asks uv for its version in every trial, so it gets the real program and no shim.
        (self.root / "bin").mkdir()
        (self.root / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
        self.env = {"PATH": f"{self.root}/bin:/usr/bin:/bin", "HOME": str(self.root / "home"), "LANG": "C.UTF-8"}

    def workload(self, name, size):
        folder = self.root / f"{name}-{size}"
        if not folder.exists():
            subprocess.run([sys.executable, BENCH / "workloads.py", name, folder, "--size", str(size)], check=True)
        return folder

    def time(self, *argv, cwd=None, runs=None, fresh=("run",), env=None, codes=(0,), preexec_fn=None):
        """The best of several runs. `fresh` names what to delete in `cwd` before each."""
        cwd = cwd or self.root
        env = {**self.env, **QUIET_PEERS, "PATH": f"{cwd}/bin:{self.env['PATH']}", **(env or {})}
        timings = []
        for _ in range(runs or self.runs):
            for name in fresh:
                shutil.rmtree(cwd / name, ignore_errors=True)
            os.sync()
            # Through GNU time, since a child of ours would inherit our peak memory as its own.
            usage = self.root / "usage"
            command = ["/usr/bin/time", "--quiet", "-f", "%U %S %M", "-o", usage, *map(str, argv)]
            with tempfile.TemporaryFile() as output:
                began = time.perf_counter()
                options = {"cwd": cwd, "env": env, "stdout": output, "stderr": output, "preexec_fn": preexec_fn}
                code = subprocess.run(command, check=False, **options).returncode
                wall = time.perf_counter() - began
                if code not in codes:
                    output.seek(0)
                    sys.exit(f"{argv[:3]} exited with {code}:\n{output.read().decode()[-3000:]}")
            user, system, kilobytes = map(float, usage.read_text().split())
            timings.append(Timing(wall, user + system, kilobytes / 1024))
        return min(timings)

    def ours(self, *arguments, **options):
        return self.time(CODER_EVAL, *arguments, **options)

    def released(self, *arguments, **options):
        """The time of an earlier release, or None if none was named."""
        return self.time(self.release, *arguments, **options) if self.release else None

    def upstream(self, *arguments, **options):
        return self.time(peer("coder-eval"), *arguments, **options)


def row(case, ours, other=None, name="", goal=""):
    versus = f"{name} {other}" if other else ""
    ratio = f"{other.wall / ours.wall:.1f}×" if other else ""
    print(f"| {case} | {ours} | {versus} | {ratio} | {goal} |", flush=True)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *([name, *map(str, cells)] for name, cells in rows.items())]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
