"""The user's credential files: where they are, and how one entry of them is read, replaced and locked."""

import fcntl
import hashlib
import os
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
from attrs import define, frozen

from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.login_entries import Entry, tokens_in
from coder_eval.variables import Unset, expand


def find_logins(agent: Agent, env: Mapping[str, str]) -> dict[str, Path]:
    """The user's credential files for this harness, by their place in an agent's home."""
    found = {}
    for relative, template in agent.logins.items():
        try:
            location = expand(template, env)
        except Unset:
            continue
        if location.startswith("~/") and "HOME" in env:
            path = Path(env["HOME"], location.removeprefix("~/"))
        else:
            path = Path(location).expanduser()
        if path.is_file():
            found[relative] = path.resolve()
    return found


def has_login(agent: Agent, env: Mapping[str, str]) -> bool:
    """Whether one of the user's files has this agent's entry, with a token in it."""
    for path in find_logins(agent, env).values():
        with suppress(OSError):
            names = list(parse_object(path.read_bytes()) or ())
            if tokens_in(StoredLogin(path, agent.login_entry(names)).read()):
                return True
    return False


def secrets_of(path: Path) -> list[str]:
    """The keys and tokens in a credential file. A file that cannot be read is reported when a trial needs it."""
    try:
        return tokens_in(parse_object(path.read_bytes()))
    except OSError:
        return []


def parse_object(content: bytes) -> dict[str, Any] | None:
    try:
        fields = orjson.loads(content.removeprefix(BOM_UTF8))
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None


@frozen
class StoredLogin:
    path: Path
    name: str | None
    """The entry's key, or None if the whole file is one provider's."""

    def read(self) -> Entry | None:
        """None while the file is gone or damaged, or lacks the entry."""
        try:
            return self.entry_in(self.path.read_bytes())
        except OSError:
            return None

    def entry_in(self, content: bytes) -> Entry | None:
        fields = parse_object(content)
        if fields is None or self.name is None:
            return fields
        entry = fields.get(self.name)
        return entry if isinstance(entry, dict) else None

    def file_with(self, entry: Entry, others: Mapping[str, Any] | None = None) -> bytes:
        fields = entry
        if self.name is not None:
            fields = {**(others or {}), self.name: entry}
        return orjson.dumps(fields, option=orjson.OPT_INDENT_2)

    def replace(self, old: Entry, new: Entry) -> None:
        """Does nothing if someone else has changed the entry."""
        # The lock is on the folder, since the file gets replaced.
        with _locked(self.path.parent), suppress(FileNotFoundError):
            content = self.path.read_bytes()
            if self.entry_in(content) == old:
                _write_atomically(self.path, self.file_with(new, parse_object(content)))


@define
class RefreshLock:
    """The right to refresh one entry. It is shared by all runs, and is released when its process ends."""

    login: StoredLogin
    _descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        return self._descriptor is not None

    @property
    def _path(self) -> Path:
        entry = hashlib.sha256((self.login.name or "").encode()).hexdigest()[:8]
        return self.login.path.with_name(f".{self.login.path.name}.{entry}.coder-eval.lock")

    def try_to_take(self) -> None:
        """Raises `OSError` in a folder that cannot be written, where a new token could not be saved either."""
        if self.is_held:
            return
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have deleted the file since it was opened.
                if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                    self._descriptor = descriptor
        finally:
            if not self.is_held:
                os.close(descriptor)

    def release(self) -> None:
        if self._descriptor is None:
            return
        with suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)
        self._descriptor = None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write_atomically(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
