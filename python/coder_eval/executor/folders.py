"""A trial's folders. Nothing in them is ever deleted or replaced: what an earlier attempt left is set aside."""

import itertools
import os
from pathlib import Path

from coder_eval.rundir import DIFF, RESULT, TRAJECTORY


def agent_files(logs: Path) -> list[Path]:
    return [*logs.glob(DIFF), *logs.glob(TRAJECTORY), *logs.glob("replies-*"), *streams(logs)]


def judge_files(logs: Path) -> list[Path]:
    return list(logs.glob("judge-*"))


def streams(logs: Path) -> list[Path]:
    return sorted(logs.glob("stream-*.jsonl"))


def attempt_key(logs: Path) -> str | None:
    """Tells the attempt whose files are in the folder from every other, so that its spend is counted once."""
    # `set_aside` moves the last stream last, so the key is the same wherever that is cut short.
    marks = streams(logs)[-1:] or list(logs.glob(RESULT))
    return f"{'/'.join(logs.parts[-3:])}@{marks[0].stat().st_mtime_ns}" if marks else None


def earlier_folder(logs: Path) -> Path:
    folder = next(path for n in itertools.count(1) if not (path := logs / "earlier" / str(n)).exists())
    folder.mkdir(parents=True)
    return folder


def set_aside(logs: Path, artifacts: Path) -> None:
    """Moves an earlier attempt out of the way, its result first, so that it cannot help or pass for the next one."""
    ours = [logs / "artifacts"] if artifacts.is_relative_to(logs / "artifacts") else []
    left = [path for path in (logs / RESULT, *ours, *judge_files(logs), *agent_files(logs)) if path.exists()]
    if left:
        folder = earlier_folder(logs)
        for path in left:
            # Under another name, since scripts find results by searching for `task.json`.
            path.rename(folder / ("result.json" if path.name == RESULT else path.name))


def free_subfolder(artifacts: Path) -> str:
    """Empty if the workspace can go in the artifacts folder itself; otherwise a new name inside it."""
    if not artifacts.exists() or not os.listdir(artifacts):
        return ""
    return next(name for n in itertools.count(1) if not (artifacts / (name := f"workspace-{n}")).exists())
