"""The real agent CLIs, as `.ci/install-agents` leaves them."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from tests.project import REPO, exhaustive, require, skip_if_fast

TOOLS = REPO / ".tools"
AGENTS = ("claude-code", "codex", "opencode", "pi", "pi-old", "gemini", "antigravity")
SLOW_TO_START = {"opencode", "gemini", "pi-old"}

VIBE_CONFIG = """\
active_model = "chosen"
enable_telemetry = false
enable_update_checks = false
session_logging = {generate_titles = false}
providers = [{name = "mine", api_base = "${OPENAI_BASE_URL}", api_key_env_var = "OPENAI_API_KEY"}]
models = [{name = "${OPENAI_MODEL}", provider = "mine", alias = "chosen"}]
"""
VIBE = {
    "command": "vibe-acp",
    "files": {
        ".vibe/config.toml": VIBE_CONFIG,
        ".vibe/trusted_folders.toml": 'trusted = ["${PWD}"]',
        ".vibe/AGENTS.md": "${CODER_EVAL_SYSTEM_PROMPT}",
    },
}
"""All that plain `acp` needs to run Mistral Vibe."""


def each_agent(names):
    """The parameters of a test that is the same for each of these CLIs."""
    return [exhaustive(name) if name in SLOW_TO_START else name for name in names]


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
    if name == "vibe":
        require((TOOLS / name / "installed").exists(), "Vibe is not installed: run .ci/install-agents, which needs uv")
        return os.pathsep.join([os.environ["PATH"], str(TOOLS / name / "bin")])
    require((TOOLS / name / "installed").exists(), f"{name} is not installed: run .ci/install-agents, which needs Node")
    folders = [TOOLS / name / "node_modules/.bin"]
    if name in ("pi", "qwen"):
        folders.append(TOOLS / "node/bin")
    if name in ("copilot", "gemini", "opencode") and not as_installed:
        folders.insert(0, REPO / "tests/agents_bin" / name)
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


@cache
def _compile_antigravity():
    """A confined trial cannot save bytecode, so each one would compile the library again."""
    subprocess.run([sys.executable, "-E", "-c", "import google.antigravity.hooks.policy"], check=True)
