"""A private copy of the plan's inputs, so that edits made after the start do not reach the run."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from coder_eval._core import copy_tree
from coder_eval.errors import BadInput
from coder_eval.plan import Cell, Input, Plan
from coder_eval.task import Reference, Task

_BLOCKS_KEPT = 5000
"""Cells share most of their blocks, and validating them is much of what a cheap trial costs."""


class Snapshot:
    """Each input has a folder of its own, so that a plugin's does not hold the references that lay inside it.

    Helper files are the exception. They find one another by relative path, so they stand in a mirror of the project.
    """

    def __init__(self, plan: Plan, folder: Path, *, remote: bool = False) -> None:
        self.plan = plan
        self._remote = remote
        self._blocks: dict[tuple[str, int], object] = {}
        self._task_dirs: dict[tuple[str, bool], Path] = {}
        self.folder = folder
        self._origins = [Path(plan.locate(item.path)) for item in plan.inputs]
        self.places = [self._place(item, origin) for item, origin in zip(plan.inputs, self._origins, strict=True)]
        self.mirrored(plan.root).mkdir(parents=True)

    def _place(self, item: Input, origin: Path) -> Path:
        if item.kind == "helper":
            return self.mirrored(origin)
        return self.folder / item.digest[-24:] / origin.name

    def mirrored(self, path: Path) -> Path:
        return self.folder / "project" / path.relative_to(path.anchor)

    def take(self, cells: Iterable[Cell], *, to_grade: bool = False) -> None:
        """Copies what these cells need, and refuses if any of it is not what was compiled."""
        inputs = self.plan.inputs
        needed = sorted({index for cell in cells for index in cell.inputs})
        needed = [i for i in needed if not (to_grade and inputs[i].kind in ("template", "plugin", "dataset"))]
        if changed := [index for index in needed if not self._copy(index)]:
            names = "".join(f"\n  {self._origins[index]} ({inputs[index].kind})" for index in changed)
            remedy = "Name the task files too, to grade by them as they now are." if to_grade else "Compile it again."
            raise BadInput(f"these inputs have changed or gone since the plan was compiled:{names}\n{remedy}")
        helpers = [index for index in needed if inputs[index].kind == "helper"]
        # Where only part of a folder is pinned, the neighbours are inside it.
        self._link_neighbours({self._origins[index].joinpath(*inputs[index].only[:1]) for index in helpers})

    def _copy(self, index: int) -> bool:
        """The copy is what is measured, so that no edit can slip in between."""
        item, measured, place = self.plan.inputs[index], self._origins[index], self.places[index]
        try:
            if item.kind != "dataset" and not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                copy_tree(str(measured), str(place), item.filter())
                measured = place
            return item.measure(str(measured)) == item.digest
        except FileNotFoundError:
            return False

    def _link_neighbours(self, helpers: set[Path]) -> None:
        """Lets a helper reach the files beside and above it that no command names, such as modules it imports."""
        folders = {parent for helper in helpers for parent in helper.parents if parent.is_relative_to(self.plan.root)}
        for folder in folders:
            for name in os.listdir(folder):
                with suppress(FileExistsError):
                    os.symlink(folder / name, self.mirrored(folder / name))

    def task(self, cell: Cell) -> Task:
        """The cell's task, with each input's path leading into the snapshot."""

        def relocate(text: str) -> str:
            places = {self._origins[i]: self.places[i] for i in cell.inputs if self.plan.inputs[i].kind != "helper"}
            path = Path(text)
            holder = next((each for each in (path, *path.parents) if each in places), None)
            return str(places[holder] / path.relative_to(holder)) if holder else text

        if len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.clear()
        built = {block[0]: self._blocks[block] for block in cell.task.items() if block in self._blocks}
        task = self.plan.task(cell, relocate, **built)
        self._blocks.update((block, getattr(task, block[0])) for block in cell.task.items())
        return task

    def task_dir(self, cell: Cell) -> Path:
        pinned = self._remote or any(self.plan.inputs[index].kind == "helper" for index in cell.inputs)
        key = (os.path.dirname(cell.task_path), pinned)
        if key not in self._task_dirs:
            folder = Path(self.plan.locate(key[0]))
            if pinned:
                folder = self.mirrored(folder)
                folder.mkdir(parents=True, exist_ok=True)
            self._task_dirs[key] = folder
        return self._task_dirs[key]

    def reference_dir(self, reference: Reference | None) -> Path | None:
        """The reference as a folder, whichever way the task gave it."""
        if reference is None:
            return None
        if reference.directory:
            return Path(reference.directory)
        if reference.file:
            return Path(reference.file).parent
        code = (reference.code or "").encode()
        folder = self.folder / hashlib.sha256(code).hexdigest()[:24]
        if not folder.exists():
            folder.mkdir()
            (folder / "reference.py").write_bytes(code)
        return folder
