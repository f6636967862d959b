"""A setting that a harness cannot hold is a compile error with a way out."""

import pytest

from tests.harnesses.fakes import new_project, skill_plugin

CLAUDE = {"type": "claude-code"}
REFUSED = {
    "put them in `claude_settings`": CLAUDE | {"setting_sources": ["user"]},
    "run_limits.max_turns": CLAUDE | {"sdk_options": {"max_turns": 3}},
    "keep one of them": CLAUDE | {"context_window": 200_000, "claude_settings": {"autoCompactWindow": 150_000}},
    "not a JSON file of settings": CLAUDE | {"claude_settings": "broken.json"},
    "did you mean `Bash`?": CLAUDE | {"allowed_tools": ["bash"]},
    "needs a `system_prompt`": CLAUDE | {"system_prompt_mode": "replace"},
    "list both or neither": {"type": "opencode", "disallowed_tools": ["Write"]},
    "has no tool `mcp__undeclared__tool`": {"type": "opencode", "allowed_tools": ["mcp__undeclared__tool"]},
    "write `<provider>/kimi-k3`": {"type": "opencode", "model": "kimi-k3"},
    "allow `Bash`": {"type": "codex", "allowed_tools": ["Read", "Write"]},
    "Pi uses a skill by reading its file": {"type": "pi", "plugins": [{"path": "plugin"}], "allowed_tools": ["Bash"]},
    "has no tool `Bash(rm *)`": {"type": "pi", "disallowed_tools": ["Bash(rm *)"]},
    "$CODER_EVAL_SYSTEM_PROMPT": {"type": "command", "command": "true", "system_prompt": "Be brief."},
    "at most 131,000 bytes": {"type": "command", "command": "true", "system_prompt": "x" * 131_001},
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    project = new_project(tmp_path_factory)
    project.write("tasks/broken.json", "{")
    skill_plugin(project, "plugin", "first")
    for number, agent in enumerate(REFUSED.values()):
        project.task(f"refused-{number}", agent=agent)
    project.task("capped", run_limits={"max_tool_calls": 4})
    return project.cli("plan", "tasks")


@pytest.mark.parametrize("way_out", [*REFUSED, "$CODER_EVAL_MAX_TOOL_CALLS"])
def test_a_setting_that_cannot_hold_is_refused_with_a_way_out(compiled, way_out):
    assert compiled.code == 2
    assert way_out in compiled.stderr
