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


@cache
def ignore_rules(patterns: tuple[str, ...]) -> IgnoreRules:
    """The rules of a workspace whose task has these `ignore_patterns`."""
    return IgnoreRules(GENERATED, patterns)
