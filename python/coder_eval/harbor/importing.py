"""Writes Harbor tasks out as task files, each beside a copy of the folders that it names."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from coder_eval.errors import BadInput
from coder_eval.harbor.tasks import is_task, to_task


def import_tasks(sources: Sequence[Path], output: Path) -> list[Path]:
    folders = [folder for source in sources for folder in _find(source)]
    if not folders:
        raise BadInput(f"no folder under {', '.join(map(str, sources))} has a `task.toml`")
    tasks, errors = [], []
    for folder in folders:
        try:
            tasks.append(to_task(folder))
        except BadInput as error:
            errors.append(str(error))
    if errors:
        raise BadInput("\n".join(errors))
    check_distinct([task["task_id"] for task in tasks])
    with new_folder(output) as draft:
        for folder, task in zip(folders, tasks, strict=True):
            for name in ("environment", "tests", "solution", "steps"):
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, draft / task["task_id"] / name, symlinks=True)
            write_yaml(draft / task["task_id"] / "task.yaml", task)
    return [output / task["task_id"] / "task.yaml" for task in tasks]


def _find(folder: Path) -> Iterator[Path]:
    if is_task(folder):
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.iterdir()):
            if is_task(child) or not child.is_symlink():
                yield from _find(child)


def check_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise BadInput(f"more than one task would be written to `{repeated[0]}`; rename one, or take them one by one")


@contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """A draft that becomes `output` once it is whole."""
    if output.exists() and any(output.iterdir()):
        raise BadInput(f"{output} is not empty; name a new folder")
    output.mkdir(parents=True, exist_ok=True)
    copies: dict[int, str] = {}

    def copy(source: str, target: str) -> None:
        """Keeps hard links across file systems, or each exported task would cost a whole copy of the package."""
        inode = os.stat(source).st_ino
        try:
            os.link(copies[inode], target)
        except (KeyError, OSError):
            copies[inode] = shutil.copy2(source, target)

    with TemporaryDirectory() as draft:
        yield Path(draft)
        for entry in Path(draft).iterdir():
            shutil.move(entry, output, copy)


class _Dumper(yaml.CSafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def write_yaml(path: Path, task: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(task, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120), "utf-8")
