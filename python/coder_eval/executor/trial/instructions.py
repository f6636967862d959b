"""`agent.instructions`: which instruction files the workspace has while the agent works."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import frozen

from coder_eval import _core
from coder_eval.harnesses.base import Instructions
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.git_index import hide_from_git
from coder_eval.sandboxes.workspace.ignore import GENERATED
from coder_eval.task import Task

_MAIN_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md", "QWEN.md")
"""A harness that finds none of its own files in a folder is given the first of these."""
_OTHER_FILES = (
    "AGENTS.override.md",
    "AGENTS.MD",
    "CLAUDE.local.md",
    "CLAUDE.MD",
    ".claude/AGENTS.md",
    ".pi/SYSTEM.md",
    ".pi/APPEND_SYSTEM.md",
    ".qwen/QWEN.local.md",
    ".cursorrules",
    ".windsurfrules",
    ".clinerules",
)
_RULE_FOLDERS = (
    ".claude/rules",
    ".qwen/rules",
    ".cursor/rules",
    ".github/instructions",
    ".windsurf/rules",
    ".clinerules",
)


@frozen
class _File:
    content: bytes
    is_link: bool = False
    is_executable: bool = False


_Files = dict[Path, _File | None]
"""What is at each path. None stands for nothing."""


@asynccontextmanager
async def instructions_in_place(task: Task, box: Box, scratch: Path) -> AsyncIterator[None]:
    """Afterwards the repository's own files are back, so that no variant fails a test that reads one of them."""
    if task.agent.instructions is None:
        yield
        return
    wanted = await run_sync(_wanted_files, task, box.workspace)
    originals = {path: _read(path) for path in wanted}
    for path, file in wanted.items():
        _write(path, file)
    await hide_from_git(box, wanted, scratch)
    yield
    await run_sync(_restore, originals, wanted)


def _wanted_files(task: Task, workspace: Path) -> _Files:
    agent = task.agent
    own_names = agent.instruction_names
    if agent.instructions == "repository":
        return dict(_copies_for_harness(workspace, own_names))

    wanted: _Files = dict.fromkeys(_instruction_files(workspace, own_names))
    if isinstance(agent.instructions, Instructions):
        root = workspace / (task.sandbox.checkout_folder or ".")
        wanted[root / own_names[0]] = _File(agent.instructions.text.encode())
    return wanted


def _copies_for_harness(workspace: Path, own_names: Sequence[str]) -> Iterator[tuple[Path, _File]]:
    for folder, entries in _folders(workspace):
        if any(_named_files(folder, entries, own_names)):
            continue
        for source in _named_files(folder, entries, _MAIN_FILES):
            if source.is_file() and source.resolve().is_relative_to(workspace):
                yield folder / own_names[0], _File(source.read_bytes())
                break


def _instruction_files(workspace: Path, own_names: Sequence[str]) -> Iterator[Path]:
    """Those of other harnesses count too, since an agent that sees one will read it."""
    names = (*own_names, *_MAIN_FILES, *_OTHER_FILES)
    for folder, entries in _folders(workspace):
        yield from _named_files(folder, entries, names)
        if any(f"/{rules}/" in f"/{folder.relative_to(workspace)}/" for rules in _RULE_FOLDERS):
            yield from _named_files(folder, entries, sorted(entries))


def _folders(workspace: Path) -> Iterator[tuple[Path, set[str]]]:
    """Each folder that is not a dependency or a cache, with the names in it."""
    for folder, subfolders, files in os.walk(workspace):
        if "pyvenv.cfg" in files or "CACHEDIR.TAG" in files:
            subfolders.clear()
            continue
        yield Path(folder), {*subfolders, *files}
        subfolders[:] = [name for name in subfolders if name not in GENERATED]


def _named_files(folder: Path, entries: set[str], names: Sequence[str]) -> Iterator[Path]:
    for name in names:
        if name.partition("/")[0] not in entries:
            continue
        path = folder / name
        if _has_real_parent(path) and (path.is_symlink() or path.is_file()):
            yield path


def _has_real_parent(path: Path) -> bool:
    """A link among the parents could lead out of the workspace."""
    return path.parent.is_dir() and path.parent.resolve() == path.parent


def _restore(originals: _Files, placed: _Files) -> None:
    """What the agent wrote at one of these paths is its work, and stays."""
    for path, original in originals.items():
        # The agent may have made the folder unreadable, which is for the graders to judge.
        with suppress(PermissionError):
            if _has_real_parent(path) and _is_still(path, placed[path]):
                _write(path, original)


def _is_still(path: Path, file: _File | None) -> bool:
    if file is None:
        return not os.path.lexists(path)
    return path.is_file() and path.stat().st_size == len(file.content) and _read(path) == file


def _read(path: Path) -> _File | None:
    if path.is_symlink():
        return _File(os.readlink(os.fsencode(path)), is_link=True)
    if path.is_file():
        return _File(path.read_bytes(), is_executable=bool(path.stat().st_mode & 0o100))
    return None


def _write(path: Path, file: _File | None) -> None:
    path.unlink(missing_ok=True)
    if file is None:
        return
    if file.is_link:
        os.symlink(file.content, path)
    else:
        _core.write_file(path.parent, path.name, file.content, file.is_executable)
