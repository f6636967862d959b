"""Digests of what a trial is given that the plan does not pin: variables, granted paths and programs."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from coder_eval._core import TreeFilter, digest_tree
from coder_eval.executor.machine.context import RunContext
from coder_eval.redaction import secret_digest
from coder_eval.sandboxes.workspace.ignore import CACHES
from coder_eval.variables import SET_BY_THE_SANDBOX

_LOCALE_AND_TOOLCHAIN = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "PYENV_VERSION", "RUSTUP_TOOLCHAIN")
"""The variables of the small environment that can change a result."""

_WORD = re.compile(r"[\w./+-]+")
_SYSTEM_PROGRAMS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
_MOST_BYTES_READ = 256 << 20
"""Past this much of one granted folder, a file counts by its size and time, so that a large corpus is not read."""


class Digests:
    """Paths in the project are taken from its root, so that a project that has moved gives the same digests."""

    def __init__(self, context: RunContext) -> None:
        self._host = context.host
        self._secrets = context.secrets
        self._root = str(context.snapshot.plan.root)
        self._variable = cache(self._digest_variable)
        self._path = cache(self._digest_path)
        self._program = cache(self._digest_program)

    def of_variables(self, names: Iterable[str]) -> dict[str, str]:
        given = {*names, *_LOCALE_AND_TOOLCHAIN} - SET_BY_THE_SANDBOX
        return {name: self._variable(name) for name in sorted(given) if name in self._host.env}

    def _digest_variable(self, name: str) -> str:
        value = self._host.env[name].replace(self._root, "${project}")
        if name in self._secrets.by_variable:
            return secret_digest(value)
        return hashlib.sha256(os.fsencode(value)).hexdigest()[:16]

    def of_paths(self, paths: Iterable[str], writable: Iterable[str], *, for_agent: bool) -> dict[str, str]:
        """What a trial can write is expected to change, and is left out."""
        left_out = frozenset(map(os.path.realpath, writable))
        digests = {}
        for path in sorted(paths):
            name = os.path.relpath(path, self._root) if Path(path).is_relative_to(self._root) else path
            digests[name] = self._path(os.path.realpath(path), left_out, for_agent)
        return digests

    @cached_property
    def project_folders_on_path(self) -> list[str]:
        """Every folder on PATH is readable in a sandbox."""
        folders = self._host.env.get("PATH", "").split(":")
        return [folder for folder in folders if os.path.normpath(folder).startswith(f"{self._root}/")]

    def of_programs(self, command: str) -> dict[str, str]:
        """The programs among the words of an agent's command, apart from the operating system's."""
        digests = {}
        for word in sorted(set(_WORD.findall(command))):
            digest = self._program(word)
            if digest:
                digests[word] = digest
        return digests

    def _digest_program(self, word: str) -> str | None:
        if "/" in word and not os.path.isabs(word):
            return None  # It is in the workspace.
        found = word if os.path.isabs(word) else shutil.which(word, path=self._host.env.get("PATH"))
        if not found or not os.path.isfile(found) or not os.access(found, os.R_OK | os.X_OK):
            return None
        program = os.path.realpath(found)
        if program.startswith(_SYSTEM_PROGRAMS):
            return None
        return digest_tree(program, TreeFilter())[:16]

    def _digest_path(self, root: str, writable: frozenset[str], for_agent: bool) -> str:
        host = self._host
        # A grant of a folder around these does not show them.
        hidden = [*host.hidden, host.project, host.scratch.parent, host.env.get("HOME", "/"), *_KERNEL_FOLDERS]
        if for_agent:
            hidden += host.private
        skipped = {*map(str, hidden), *writable}

        digest = hashlib.sha256()
        bytes_left = _MOST_BYTES_READ
        for path in _files_in(root, skipped):
            digest.update(os.fsencode(path.removeprefix(root)) + b"\0")
            try:
                found = os.stat(path)
                if not stat.S_ISREG(found.st_mode):
                    continue
                if found.st_size > bytes_left:
                    digest.update(b"%d %d" % (found.st_size, found.st_mtime_ns))
                else:
                    bytes_left -= found.st_size
                    digest.update(digest_tree(path, TreeFilter()).encode())
            except OSError:
                continue  # The trial cannot read it either.
        return digest.hexdigest()[:16]


def _files_in(root: str, skipped: Collection[str]) -> Iterator[str]:
    if not os.path.isdir(root):
        yield root
        return
    if any(Path(root).is_relative_to(folder) for folder in ("/proc", "/sys")):
        return
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if _counts(folder, name, skipped))
        for name in sorted(files):
            if _counts(folder, name, skipped):
                yield os.path.join(folder, name)


def _counts(folder: str, name: str, skipped: Collection[str]) -> bool:
    return name != ".git" and name not in CACHES and os.path.join(folder, name) not in skipped
