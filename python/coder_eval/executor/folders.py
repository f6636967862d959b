"""A trial's folders. Nothing in them is ever deleted or replaced: what an earlier attempt left is set aside."""

import itertools
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import orjson

from coder_eval.records import Usage
from coder_eval.rundir import DIFF, RESULT, TRAJECTORY

REUSED = "reused"
"""An empty file that says that another run paid for the streams beside it."""
SPEND = "spend.jsonl"
"""What judges and the simulator have cost, until there is a result to say so. The agent's streams tell its own."""


def note_spend(logs: Path, usage: Usage) -> None:
    with suppress(OSError), open(logs / SPEND, "ab") as file:  # a full disk must not lose the verdict that was paid for
        file.write(orjson.dumps(attrs.asdict(usage, filter=lambda field, _: field.init)) + b"\n")


def noted_spend(logs: Path) -> Iterator[Usage]:
    for line in (logs / SPEND).read_bytes().splitlines() if (logs / SPEND).exists() else ():
        with suppress(ValueError):  # cut short by the kill
            yield Usage(**orjson.loads(line))


def agent_files(logs: Path) -> list[Path]:
    return [*logs.glob(DIFF), *logs.glob(TRAJECTORY), *logs.glob("replies-*"), *streams(logs)]


def judge_files(logs: Path) -> list[Path]:
    return list(logs.glob("judge-*"))


def streams(logs: Path) -> list[Path]:
    return sorted(logs.glob("stream-*.jsonl"))


def attempt_key(logs: Path) -> str | None:
    """Tells the attempt whose files are in the folder from every other, so that its spend is counted once."""
    if not (streams(logs) or (logs / RESULT).exists() or (logs / SPEND).exists()):
        return None
    # The name of an empty file, which needs no space and, unlike a file's time, outlasts a copy of the run.
    mark = next(logs.glob("attempt-*"), None) or logs / f"attempt-{secrets.token_hex(6)}"
    with suppress(OSError):
        mark.touch()
    return mark.name


def earlier_folder(logs: Path) -> Path:
    folder = next(path for n in itertools.count(1) if not (path := logs / "earlier" / str(n)).exists())
    folder.mkdir(parents=True)
    return folder


def set_aside(logs: Path, artifacts: Path) -> None:
    """Moves an earlier attempt out of the way, its result first, so that it cannot help or pass for the next one."""
    ours = [logs / "artifacts"] if artifacts.is_relative_to(logs / "artifacts") else []
    marks = (logs / SPEND, logs / REUSED, *logs.glob("attempt-*"))  # last, so that they hold wherever this is cut short
    left = [path for path in (logs / RESULT, *ours, *judge_files(logs), *agent_files(logs), *marks) if path.exists()]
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


def all_but(hidden: Sequence[Path], folder: Path) -> list[str]:
    """The relative paths that cover all of a folder but the hidden paths inside it."""
    names = []
    for entry in folder.iterdir():
        if not any(path.is_relative_to(entry) for path in hidden):
            names.append(entry.name)
        elif entry not in hidden and entry.is_dir():
            names += (f"{entry.name}/{name}" for name in all_but(hidden, entry))
    return names
