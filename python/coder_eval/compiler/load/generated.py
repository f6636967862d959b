"""Folders that programs made, in which no task is looked for."""

from collections.abc import Collection

NEVER_SEARCHED = ("node_modules", "__pycache__")


def is_run_dir(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a run directory of ours, or of upstream's."""
    is_ours = "execution.json" in names and "plan.json" in names
    return is_ours or ("run.json" in names and "experiment.json" in names)


def is_generated(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a virtual environment or a run directory."""
    return "pyvenv.cfg" in names or is_run_dir(names)


def holds_graded_evals(folder: str, names: Collection[str]) -> bool:
    """Anthropic's skill-creator keeps the graded results of a skill's evals in `<skill>-workspace/iteration-N`."""
    return folder.endswith("-workspace") and any(name.startswith("iteration-") for name in names)
