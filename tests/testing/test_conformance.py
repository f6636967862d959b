"""The conformance suite, on each real program. The slowest programs come first, so that they are started first."""

from coder_eval.harnesses.base import Feature
from coder_eval.testing.conformance import Conformance
from tests.agents import VIBE, agent_path
from tests.project import exhaustive

ENDINGS = {"token_budget", "dollar_budget", "bad_key", "lasting_server_error", "timeout", "killed", "turn_cap"}
"""The table in `tests/harnesses/test_endings.py` takes these through every program. The example plugin runs them."""

DECIDED_BY_THE_GATEWAY = ENDINGS | {"lasting_rate_limit"}
"""One program for each protocol runs what this adds: Claude Code, Codex and Antigravity."""

DECIDED_BY_CODER_EVAL = (DECIDED_BY_THE_GATEWAY | {"plan_mode", "default_permissions"}) - {"turn_cap"}
"""For these, one version of a program stands for the others."""


CORE = {"multi_step_job", "skill_is_offered_and_used", "real_key_is_out_of_reach", "removed_tool"}
"""`make test` runs only these on a program that takes seconds to start."""


def all_but(names):
    assert names <= {scenario.name for scenario in Conformance.scenarios}
    return [scenario for scenario in Conformance.scenarios if scenario.name not in names]


class RealProgram(Conformance):
    installed_as = None
    scenarios = all_but(ENDINGS)

    @classmethod
    def environment(cls):
        return {"PATH": agent_path(cls.installed_as or cls.harness)}


class SlowProgram(RealProgram):
    def pytest_generate_tests(self, metafunc):
        if metafunc.definition.name == "test_scenario":
            cases = [each if each.name in CORE else exhaustive(each) for each in self.scenarios]
            metafunc.parametrize("scenario", cases, ids=lambda scenario: scenario.name)


class TestOpenCode(SlowProgram):
    harness = "opencode"
    model = "anthropic/claude-sonnet-4-6"
    scenarios = all_but(DECIDED_BY_THE_GATEWAY)


class TestGemini(SlowProgram):
    harness = "gemini"
    model = "gemini-3.8-flash"
    scenarios = all_but(DECIDED_BY_THE_GATEWAY)


class TestQwen(SlowProgram):
    harness = "qwen"
    model = "openai/gpt-5.5"
    scenarios = all_but(DECIDED_BY_THE_GATEWAY | {"plan_mode"})


class TestVibe(SlowProgram):
    harness = "acp"
    model = "openai/gpt-5.5"
    installed_as = "vibe"
    settings = VIBE
    scenarios = all_but(DECIDED_BY_THE_GATEWAY | {"plan_mode"})


class TestCopilot(RealProgram):
    harness = "copilot"
    model = "openai/gpt-5.5"
    # It starts soonest, so it takes the endings for all that speak ACP. It does not let a command kill it.
    scenarios = all_but({"killed"})


class TestAntigravity(RealProgram):
    harness = "antigravity"
    model = "gemini-3.8-flash"


class TestPi(RealProgram):
    harness = "pi"
    model = "anthropic/claude-sonnet-4-6"
    scenarios = all_but(DECIDED_BY_THE_GATEWAY)


class TestOldPi(SlowProgram):
    harness = "pi"
    model = TestPi.model
    installed_as = "pi-old"
    lacks = frozenset({Feature.MCP_SERVERS})
    scenarios = all_but(DECIDED_BY_CODER_EVAL)


class TestClaudeCode(RealProgram):
    harness = "claude-code"
    model = "claude-sonnet-4-6"


class TestCodex(RealProgram):
    harness = "codex"
    model = "gpt-6.2-sol"
