"""The manual's table comes from the contracts. `python -m tests.harnesses.test_manual` writes it again."""

import re

from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Feature
from tests.project import REPO

MANUAL = REPO / "docs/enforcement.md"
COLUMNS = ("claude-code", "codex", "opencode", "pi", "gemini", "antigravity", "copilot", "qwen", "acp", "command")
ROWS = {
    Feature.APPEND_SYSTEM_PROMPT: "`system_prompt`",
    Feature.REPLACE_SYSTEM_PROMPT: "`system_prompt_mode: replace`",
    Feature.SKILLS: "`plugins`: skills",
    Feature.PLUGINS: "`plugins`: commands, agents, hooks",
    Feature.MCP_SERVERS: "`mcp_servers`",
    Feature.ALLOWED_TOOLS: "`allowed_tools`",
    Feature.DISALLOWED_TOOLS: "`disallowed_tools`",
    Feature.DEFAULT_PERMISSIONS: "`permission_mode: default`",
    Feature.MAX_TURNS: "`max_turns`",
    Feature.MAX_TOOL_CALLS: "`max_tool_calls`",
    Feature.BUDGETS: "Token budgets, `max_usd`",
    Feature.CONVERSATION: "`steps`, `simulation`",
    Feature.SUBAGENTS: "Sub-agents' calls in the record",
}


def cell(name, feature):
    contract = HARNESSES[name].contract
    return "gateway" if feature in contract.needs_gateway else "yes" if feature in contract.features else "no"


def current_manual():
    rows = [("Setting", *(f"`{name}`" for name in COLUMNS)), ("---",) * (len(COLUMNS) + 1)]
    rows += [(ROWS[feature], *(cell(name, feature) for name in COLUMNS)) for feature in Feature]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    before, _, after = re.split(r"(?<=<!-- contracts -->\n)(.*)(?=<!-- /contracts -->)", MANUAL.read_text(), flags=re.S)
    return before + table + after


def test_the_table_of_what_each_harness_enforces_is_current():
    assert MANUAL.read_text() == current_manual(), "run `python -m tests.harnesses.test_manual`"


if __name__ == "__main__":
    MANUAL.write_text(current_manual())
