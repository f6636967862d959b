"""Inputs and results, as they travel between the driver and the nodes."""

import io
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath

from coder_eval._core import remove_tree
from coder_eval.executor.machine.control_store import copy_controls
from coder_eval.executor.trial.files import new_earlier_folder
from coder_eval.records import TrialResult
from coder_eval.rundir import CONTROLS, EARLIER, RESULT, read_result


def pack(parts: Mapping[str, Path]) -> bytes:
    """Folders or files as one archive, under the given names."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, path in parts.items():
            if path.exists():
                archive.add(path, name, filter=_unless_device)
    return buffer.getvalue()


def _unless_device(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.ischr() or entry.isblk() else entry


def unpack(data: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        # Python has extraction filters only from 3.11.4, and Debian 12 ships 3.11.2, so the entries are checked here.
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(folder, members=_checked_entries(archive, folder))


def _checked_entries(archive: tarfile.TarFile, folder: Path) -> Iterator[tarfile.TarInfo]:
    """Checks each entry once the earlier ones are in place. It keeps the permissions, which a criterion may check."""
    for entry in archive:
        _refuse_way_out(entry.name, folder)
        if entry.islnk():
            _refuse_way_out(entry.linkname, folder)
        entry.mode &= 0o777
        yield entry


def _refuse_way_out(name: str, folder: Path) -> None:
    path = PurePath(name)
    steps = (path, *path.parents[:-1])
    if path.is_absolute() or ".." in path.parts or any((folder / step).is_symlink() for step in steps):
        raise tarfile.TarError(f"`{name}` could lead out of the folder that the archive is unpacked in")


def unpack_trial(data: bytes, logs: Path, artifacts: Path, controls: Path) -> TrialResult:
    """Puts a trial's folders in place. The result goes last, so a trial is either recorded whole or run again."""
    logs.mkdir(parents=True, exist_ok=True)
    arrival = logs / ".arriving"
    remove_tree(arrival)  # A driver that was killed may have left one.
    unpack(data, arrival)
    copy_controls(arrival / CONTROLS, controls)
    if (arrival / "artifacts").exists():
        artifacts.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            artifacts.rmdir()
        shutil.move(arrival / "artifacts", artifacts)
    for path in sorted((arrival / "logs").iterdir(), key=lambda each: each.name == RESULT):
        if path.name == EARLIER:
            (path / "1").rename(new_earlier_folder(logs))
        else:
            path.rename(logs / path.name)
    remove_tree(arrival)
    result = read_result(logs, transcript=False)
    assert result
    return result
