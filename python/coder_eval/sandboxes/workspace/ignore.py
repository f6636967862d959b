"""The names that copies, criterion globs and diffs leave out."""

from functools import cache

from coder_eval._core import IgnoreRules

CACHES = ("__pycache__", "*.pyc", "*.pyo", ".pytest_cache", ".ruff_cache")
GENERATED = (
    *CACHES,
    *(".venv", ".mypy_cache", ".hypothesis", "*.egg-info", ".eggs", ".tox", ".nox", ".coverage", ".git", ".svn", ".hg"),
    *("node_modules", ".npm", "bower_components", "*.swp", "*.swo", ".DS_Store", "Thumbs.db", "cli_mocks"),
)
"""Names that are surely not written by hand. A folder with `pyvenv.cfg` or `CACHEDIR.TAG` is left out too."""
AGENT_SETTINGS = (
    *(".claude", ".codex", ".agents", ".gemini", ".opencode", ".pi", ".mcp.json", "opencode.json", "opencode.jsonc"),
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", "CONTEXT.md"),
    *(".qwen", "QWEN.md", ".vibe", ".github/copilot-instructions.md", ".github/instructions", ".github/hooks"),
    *(".github/skills", ".github/agents"),
)
"""The files and folders that some harness loads as instructions, hooks or tools."""
AGENT_STATE = (
    *(".launch", ".agents", ".claude", ".claude.json", ".codex", ".gemini", ".pi", ".qwen", ".copilot", ".vibe"),
    *(".bun", "opencode", "copilot"),
)
"""What the harnesses and their CLIs keep in a home folder, such as the whole conversation."""


@cache
def ignore_rules(patterns: tuple[str, ...], *, is_home: bool = False) -> IgnoreRules:
    """The rules of a workspace whose task has these `ignore_patterns`."""
    if is_home:
        return IgnoreRules(GENERATED + AGENT_STATE, patterns)
    return IgnoreRules(GENERATED, patterns)
