"""Programs that criteria run inside the sandbox, on its own Python. They import only the standard library."""

from functools import cache
from pathlib import Path


@cache
def program(name: str) -> tuple[str, ...]:
    """The command line. `-I` keeps the workspace's modules and the user's site folder from being imported first."""
    return "python3", "-I", "-B", "-c", Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
