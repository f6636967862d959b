"""The files in a trial's folders. Nothing there is ever deleted: what an earlier attempt left is set aside."""

import itertools
import os
from pathlib import Path

from coder_eval.rundir import DIFF, EARLIER, RESULT, TRAJECTORY

BEFORE_POST_RUN = "before-post-run"
"""The folder that has what `post_run` changed or removed, as the agent left it."""

EARLIER_RESULT = "result.json"
"""A result that was replaced gets another name, since scripts find results by searching for `task.json`."""

AGENT_FILES = (DIFF, TRAJECTORY, "replies-", "stream-")
JUDGE_FILES = ("judge-",)
"""How the names of each kind of file start."""


def agent_files(logs: Path) -> list[Path]:
    return _files(logs, AGENT_FILES)


def judge_files(logs: Path) -> list[Path]:
    return _files(logs, JUDGE_FILES)


def _files(logs: Path, prefixes: tuple[str, ...]) -> list[Path]:
    if not logs.is_dir():
        return []
    return [logs / name for name in os.listdir(logs) if name.startswith(prefixes)]


def new_earlier_folder(logs: Path) -> Path:
    folder = _first_free(logs / EARLIER, "")
    folder.mkdir(parents=True)
    return folder


def earlier_folders(logs: Path) -> list[Path]:
    return _files(logs / EARLIER, ("",))


def free_subfolder(artifacts: Path) -> str:
    """Empty if the workspace can go in the artifacts folder itself, and otherwise a new name inside it."""
    if not artifacts.exists() or not os.listdir(artifacts):
        return ""
    return _first_free(artifacts, "workspace-").name


def _first_free(parent: Path, prefix: str) -> Path:
    paths = (parent / f"{prefix}{number}" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def set_aside(logs: Path, artifacts: Path) -> None:
    """Moves an earlier attempt out of the way, its result first, so that it cannot help or pass for the next one."""
    paths = [logs / RESULT, logs / BEFORE_POST_RUN, *judge_files(logs), *agent_files(logs)]
    if artifacts.is_relative_to(logs / "artifacts"):
        paths.append(logs / "artifacts")
    paths = [path for path in paths if path.exists()]
    if not paths:
        return
    folder = new_earlier_folder(logs)
    for path in paths:
        name = EARLIER_RESULT if path.name == RESULT else path.name
        path.rename(folder / name)
