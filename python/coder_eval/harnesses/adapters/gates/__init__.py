"""What runs beside a CLI in the sandbox, to hold its caps and to print what its stream leaves out."""

from functools import cache
from pathlib import Path

from coder_eval.harnesses.base import Turn, variables

FOLDER = Path(__file__).parent


@cache
def source(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def caps(turn: Turn) -> dict[str, str]:
    """How a program is told its limits."""
    return variables({"CODER_EVAL_MAX_TOOL_CALLS": turn.max_tool_calls, "CODER_EVAL_MAX_TURNS": turn.max_turns})
