"""The kinds of isolation as test parameters, and shell probes that report what a command could do."""

import ctypes
import os
import shlex
import subprocess
import sys
import time
import uuid
from functools import cache
from pathlib import Path

from tests.containers import container_sandbox
from tests.project import Project, require

LOCAL = ["bubblewrap", "landlock"]
KINDS = [*LOCAL, "docker"]
CLONE_NEWUSER = 0x10000000
LANDLOCK_CREATE_RULESET = 444


@cache
def landlock_abi():
    return ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else -1


@cache
def has_bubblewrap():
    return subprocess.run("bwrap --unshare-pid --ro-bind / / --proc /proc true", shell=True).returncode == 0


def sandbox_for(kind, project):
    """A task's `sandbox` keys."""
    if kind == "docker":
        return container_sandbox(project)
    require(kind != "bubblewrap" or has_bubblewrap(), "needs bubblewrap")
    require(kind != "landlock" or landlock_abi() >= 3, "needs Landlock")
    return {"isolation": kind}


def fresh_project(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("sandbox"))


def without_root():
    """For `preexec_fn`: becomes an ordinary user with no capabilities, who still owns the tests' files."""
    if os.getuid() == 0:
        assert ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            Path("/proc/self", name).write_text(text)


def without_namespaces():
    """Like `without_root`, on a machine that allows its users no namespace."""
    without_root()
    Path("/proc/sys/user/max_user_namespaces").write_text("0")


def probing(probes, report):
    """A script that writes to `report` whether each probe succeeded."""
    lines = (
        f"if ({probe}) >/dev/null 2>&1; then r=yes; else r=no; fi; echo $r {shlex.quote(name)} >>{report}"
        for name, probe in probes.items()
    )
    return "\n".join(lines)


def succeeded(report, probes):
    rows = [line.split(" ", 1) for line in report.read_text().splitlines()]
    assert [name for _, name in rows] == list(probes)
    return {name for result, name in rows if result == "yes"}


def unique_sleep():
    """A command that lasts, and that `running` can tell from any other."""
    return f"sleep 9{uuid.uuid4().int % 10**8}"


def running(command):
    rows = subprocess.run(["ps", "-A", "-o", "pid=,args="], capture_output=True, text=True).stdout.splitlines()
    return [int(row.split()[0]) for row in rows if row.split(None, 1)[1] == command]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def starters(**files):
    return [{"type": "starter_files", "files": [{"path": path, "content": text} for path, text in files.items()]}]
