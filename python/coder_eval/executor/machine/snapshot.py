"""A private copy of the plan's inputs, so that edits made after the start do not reach the run."""

import hashlib
import os
import tempfile
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from attrs import evolve

from coder_eval._core import copy_tree, remove_tree
from coder_eval.errors import BadInput
from coder_eval.git import GitFailed
from coder_eval.plan import Cell, Input, Plan
from coder_eval.plan.checkouts import Checkouts
from coder_eval.plan.inputs import value_at, with_value_at
from coder_eval.plan.model import validate_task
from coder_eval.spec.base import Anchors
from coder_eval.task import Reference, Task

_MOST_BLOCKS_KEPT = 5000


class Snapshot:
    """Each input has a folder of its own, which holds that input and nothing else."""

    def __init__(self, plan: Plan, folder: Path, outputs: Iterable[Path] = ()) -> None:
        """`outputs` are the paths of the plan and of runs, which may have been made since the plan was compiled."""
        self._outputs = [os.path.realpath(path) for path in outputs]
        self.plan = plan
        self.folder = folder
        self._origins = [plan.locate(item.path) for item in plan.inputs]
        self.places = list(map(self._place_of, plan.inputs, self._origins))
        """Where the copy of each of the plan's inputs is, once it has been taken."""
        self._taken: set[tuple[str, Path]] = set()
        self._anchors = Anchors(host=plan.locate, input=plan.locate)
        self._blocks: dict[tuple[object, ...], Any] = {}
        folder.mkdir()

    def _place_of(self, item: Input, origin: str) -> Path:
        """A single file's folder is given out as its reference, so files that differ only in name do not share one."""
        name = os.path.basename(origin)
        return self.folder / hashlib.sha256(f"{item.digest}/{name}".encode()).hexdigest()[:24] / name

    def take(self, indexes: Iterable[int], remedy: str, *, only_check: Container[str] = ()) -> None:
        """Copies these inputs, and refuses if any of them is not what was compiled.

        The kinds in `only_check` are compared where they are, and can be taken later.
        """
        changed = []
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            checkouts = Checkouts(lambda: scratch, os.environ)
            for index in sorted(set(indexes)):
                item = self.plan.inputs[index]
                if item.kind in only_check and not item.revision:
                    is_unchanged = _is_at(item, self._origins[index])
                else:
                    is_unchanged = self._take(index, checkouts)
                if not is_unchanged:
                    changed.append(f"\n  {self._origins[index]} ({item.kind})")
        if changed:
            names = "".join(dict.fromkeys(changed))
            raise BadInput(f"these inputs have changed or gone since the plan was compiled:{names}\n{remedy}")

    def _take(self, index: int, checkouts: Checkouts) -> bool:
        item = self.plan.inputs[index]
        origin = self._origins[index]
        place = self.places[index]
        if (origin, place) in self._taken:
            return True
        if item.revision and place.exists():
            return True
        measured = origin
        try:
            # A dataset's rows are in the plan already.
            if item.kind != "dataset" and not place.exists():
                place.parent.mkdir(exist_ok=True)
                source = _checked_out(item, origin, checkouts) if item.revision else origin
                copy_tree(source, place, self._without_outputs(item, origin).filter())
                # The copy is what is measured, so that no edit can slip in between.
                measured = str(place)
            unchanged = item.measure(measured) == item.digest
        except FileNotFoundError:
            return False
        if unchanged:
            self._taken.add((origin, place))
        elif measured != origin:
            remove_tree(place)
        return unchanged

    def _without_outputs(self, item: Input, origin: str) -> Input:
        """A plugin is often a whole repository, in which a run may be put anywhere."""
        if item.kind != "plugin":
            return item
        prefix = os.path.realpath(origin) + "/"
        inside = [path.removeprefix(prefix) for path in self._outputs if path.startswith(prefix)]
        return evolve(item, without=(*item.without, *inside))

    def task(self, cell: Cell) -> Task:
        """The cell's task, in which each input's key holds the path of that input's copy."""
        written = self.plan.written(cell)
        if len(self._blocks) > _MOST_BLOCKS_KEPT:
            self._blocks.clear()
        # Cells share most of their blocks, and validating them is much of what a cheap trial costs.
        identities = {name: (name, *cell.identity_of(name)) for name in cell.key_names}
        validated = {}
        for name, identity in identities.items():
            if identity in self._blocks:
                validated[name] = self._blocks[identity]

        for index in cell.inputs:
            key = self.plan.inputs[index].key
            if key and key[0] not in validated:
                written = with_value_at(written, key, self._path_in_copy(index, value_at(written, key)))
        task = validate_task(written | validated, self._anchors)
        for name, identity in identities.items():
            self._blocks[identity] = getattr(task, name)
        return task

    def _path_in_copy(self, index: int, written_path: str) -> str:
        place = self.places[index]
        if self.plan.inputs[index].key[-1] == "dockerfile_path":
            # The input is the Dockerfile's whole folder.
            return str(place / os.path.basename(written_path))
        if self.plan.inputs[index].key[-1] == "compose_file":
            return str(place / os.path.relpath(written_path, self.plan.inputs[index].path))
        return str(place / self.plan.inputs[index].skill)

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


def _is_at(item: Input, path: str) -> bool:
    try:
        return item.measure(path) == item.digest
    except FileNotFoundError:
        return False


def _checked_out(item: Input, origin: str, checkouts: Checkouts) -> str:
    try:
        return checkouts.folder_of(item, origin)
    except GitFailed as failure:
        raise BadInput(f"the plan takes the {item.kind} {origin} from a commit, but {failure}") from None
