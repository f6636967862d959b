"""Writes Harbor tasks out as task files, each beside a copy of the folders that it names."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.harbor.output import check_distinct, new_folder, write_yaml
from coder_eval.harbor.tasks import is_task, to_task
from coder_eval.harbor.tasks.config import Table

_COPIED_FOLDERS = ("environment", "tests", "solution", "steps")


def import_tasks(sources: Sequence[Path], output: Path) -> list[Path]:
    """Returns the task files that it wrote."""
    folders: list[Path] = []
    for source in sources:
        folders += _find_tasks(source)
    if not folders:
        searched = ", ".join(map(str, sources))
        raise BadInput(f"no folder under {searched} has a `task.toml`")

    tasks = _read_tasks(folders)
    task_ids = [task["task_id"] for task in tasks]
    check_distinct(task_ids)
    with new_folder(output) as draft:
        for folder, task in zip(folders, tasks, strict=True):
            target = draft / task["task_id"]
            _copy_files(folder, target, whole="compose_root" in task["sandbox"]["docker"])
            write_yaml(target / "task.yaml", task)
    return [output / task_id / "task.yaml" for task_id in task_ids]


def _copy_files(folder: Path, target: Path, *, whole: bool) -> None:
    if whole:
        shutil.copytree(folder, target, symlinks=True)
        (target / "task.toml").unlink()
        return
    for name in _COPIED_FOLDERS:
        if (folder / name).is_dir():
            shutil.copytree(folder / name, target / name, symlinks=True)


def _find_tasks(folder: Path) -> Iterator[Path]:
    if is_task(folder):
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.iterdir()):
            # A link is followed only to a task, since any other link could lead in a circle.
            if is_task(child) or not child.is_symlink():
                yield from _find_tasks(child)


def _read_tasks(folders: list[Path]) -> list[Table]:
    """Raises one `BadInput` for the mistakes of all the tasks."""
    tasks = []
    errors = []
    for folder in folders:
        try:
            tasks.append(to_task(folder))
        except BadInput as error:
            errors.append(str(error))
    if errors:
        raise BadInput("\n".join(errors))
    return tasks
