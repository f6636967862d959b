"""Inputs and results, as they travel between the driver and the nodes."""

import io
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.executor.folders import all_but, earlier_folder
from coder_eval.executor.station import Station
from coder_eval.records import TrialResult
from coder_eval.rundir import RESULT, read_result
from coder_eval.sandboxes.workspace.ignore import ignore_set


def pack(parts: Mapping[str, Path]) -> bytes:
    """Folders or files as one archive, under the given names. Devices are left out."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, path in parts.items():
            if path.exists():
                archive.add(path, name, filter=lambda entry: None if entry.ischr() or entry.isblk() else entry)
    return buffer.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        archive.extractall(folder, filter=_contained)


def _contained(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """Stays in the folder, with the permissions that a criterion may check."""
    return tarfile.tar_filter(entry, folder).replace(mode=entry.mode & 0o777, deep=False)


def pack_input(station: Station, place: Path) -> bytes:
    """One place in the snapshot."""
    snapshot = station.snapshot
    name = str(place.relative_to(snapshot.folder))
    if place != snapshot.mirrored(snapshot.plan.root):
        return pack({name: place})
    # Helpers may use any file of the project, as they can here, but for what is hidden from graders.
    with tempfile.TemporaryDirectory(dir=station.host.scratch) as copy:
        if names := all_but(station.host.hidden, snapshot.plan.root):
            copy_tree(snapshot.plan.root, copy, TreeFilter(ignore=ignore_set([".env"]), only=names))
        copy_tree(str(place), copy, TreeFilter(links=False))
        return pack({name: Path(copy)})


def land(data: bytes, logs: Path, artifacts: Path) -> TrialResult:
    """Puts a trial's folders in place. The result goes last, so a trial is either recorded whole or run again."""
    logs.mkdir(parents=True, exist_ok=True)
    arrival = logs / ".arriving"
    remove_tree(arrival)  # what a killed driver was landing
    unpack(data, arrival)
    if (arrival / "artifacts").exists():
        artifacts.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            artifacts.rmdir()
        shutil.move(arrival / "artifacts", artifacts)
    for path in sorted((arrival / "logs").iterdir(), key=lambda each: each.name == RESULT):
        if path.name == "earlier":
            (path / "1").rename(earlier_folder(logs))
        else:
            path.rename(logs / path.name)
    remove_tree(arrival)
    result = read_result(logs, transcript=False)
    assert result
    return result
