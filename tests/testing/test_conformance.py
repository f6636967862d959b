"""The conformance suite, on each real program."""

import pytest

from coder_eval.harnesses.base import Feature
from coder_eval.testing.conformance import Conformance
from tests.agents import agent_path

HELD_OUTSIDE_THE_PROGRAM = {
    *("token_budget", "dollar_budget", "timeout", "killed", "plan_mode", "default_permissions"),
    *("bad_key", "lasting_rate_limit", "lasting_server_error"),
}
"""The gateway, the sandbox or the compiler decides these, so one version of a program stands for the others."""


class RealProgram(Conformance):
    installed_as = None

    @classmethod
    def environment(cls):
        return {"PATH": agent_path(cls.installed_as or cls.harness)}


@pytest.mark.xdist_group("claude-code")
class TestClaudeCode(RealProgram):
    harness = "claude-code"
    model = "claude-sonnet-4-6"


@pytest.mark.xdist_group("codex")
class TestCodex(RealProgram):
    harness = "codex"
    model = "gpt-6.2-sol"


@pytest.mark.xdist_group("opencode")
class TestOpenCode(RealProgram):
    harness = "opencode"
    model = "anthropic/claude-sonnet-4-6"


@pytest.mark.xdist_group("pi")
class TestPi(RealProgram):
    harness = "pi"
    model = "anthropic/claude-sonnet-4-6"


@pytest.mark.xdist_group("pi-old")
class TestOldPi(RealProgram):
    harness = "pi"
    model = TestPi.model
    installed_as = "pi-old"
    lacks = frozenset({Feature.MCP_SERVERS})
    scenarios = tuple(each for each in Conformance.scenarios if each.name not in HELD_OUTSIDE_THE_PROGRAM)


@pytest.mark.xdist_group("gemini")
class TestGemini(RealProgram):
    harness = "gemini"
    model = "gemini-3.8-flash"


@pytest.mark.xdist_group("antigravity")
class TestAntigravity(RealProgram):
    harness = "antigravity"
    model = "gemini-3.8-flash"
