"""The real agent CLIs, as `.ci/install-agents` leaves them."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from tests.project import REPO, require, skip_if_fast

TOOLS = REPO / ".tools"
AGENTS = ("claude-code", "codex", "opencode", "pi", "pi-old", "gemini", "antigravity")


def agent_type(name):
    return name.removesuffix("-old")


def agent_path(name, *, as_installed=False):
    """A PATH with this CLI on it. Skips the test, or fails it in CI, when the CLI is not installed.

    Some CLIs are wrapped in a script that makes them start sooner, unless `as_installed` is set.
    """
    skip_if_fast("agent CLI")
    if name == "antigravity":
        present = find_spec("google") and find_spec("google.antigravity")
        require(present, "the `antigravity` extra is not installed")
        _compile_antigravity()
        return os.environ["PATH"]
    require((TOOLS / name / "installed").exists(), f"{name} is not installed: run .ci/install-agents, which needs Node")
    folders = [TOOLS / name / "node_modules/.bin"]
    if name == "pi":
        folders.append(TOOLS / "node/bin")
    if name in ("gemini", "opencode") and not as_installed:
        folders.insert(0, REPO / "tests/agents_bin" / name)
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


@cache
def _compile_antigravity():
    """A confined trial cannot save bytecode, so each one would compile the library again."""
    subprocess.run([sys.executable, "-E", "-c", "import google.antigravity.hooks.policy"], check=True)
