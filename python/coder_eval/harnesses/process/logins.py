"""Lends the user's login to a trial, and takes back only what the trial changed."""

import fcntl
import os
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import orjson
from attrs import define

from coder_eval.errors import Fault
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.home import get_file, put_file
from coder_eval.providers.routes import SHORTEST_SECRET

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")
_SECRET_FIELD = re.compile(r"key|token|secret|^access$|^refresh$", re.IGNORECASE)


def find_logins(agent: Agent, env: Mapping[str, str]) -> dict[str, Path]:
    """The user's credential files for this harness, by their place in an agent's home."""
    found = {}
    for relative, template in agent.logins.items():
        text = _VARIABLE.sub(lambda match: env.get(match[1] or match[2]) or match[3] or "", template)
        path = Path(env["HOME"], text[2:]) if text.startswith("~/") and "HOME" in env else Path(text).expanduser()
        if path.is_file():
            found[relative] = path.resolve()
    return found


@define
class Loan:
    """One credential file, of which a trial has a copy."""

    source: Path
    home: Path
    relative: str
    snapshot: dict[str, Any]
    secrets: list[str]
    """The run's. Each token that is seen in the copy is added."""
    _last_seen: bytes = b""

    @classmethod
    def make(cls, source: Path, home: Path, relative: str, secrets: list[str]) -> Self:
        try:
            content = source.read_bytes()
        except OSError as error:
            raise Fault("agent_auth_error", f"the login {source} cannot be read: {error.strerror}") from None
        entries = _entries(content)
        if entries is None:
            raise Fault("agent_auth_error", f"{source} is not a JSON object; log in to the harness again")
        put_file(home, relative, content)
        loan = cls(source, home, relative, entries, secrets)
        loan.refreshed_tokens()
        return loan

    def refreshed_tokens(self) -> list[str]:
        """The tokens in the copy, if it has changed since this was last asked."""
        content = self._copy()
        if content == self._last_seen:
            return []
        self._last_seen, tokens = content, _tokens(content)
        self.secrets += set(tokens).difference(self.secrets)
        return tokens

    def _copy(self) -> bytes:
        with suppress(OSError):
            return get_file(self.home, self.relative)
        return b""

    def settle(self) -> None:
        """Merges what the trial rotated, added or removed. A copy that is gone or damaged changes nothing."""
        after = _entries(self._copy())
        if after is None or after == self.snapshot:
            return
        # The folder is what is locked, since the file is replaced, and a lock file would be litter.
        folder = os.open(self.source.parent, os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            current = _entries(self.source.read_bytes()) if self.source.is_file() else None
            if current is not None and (merged := merge(self.snapshot, after, current)) != current:
                _replace(self.source, orjson.dumps(merged, option=orjson.OPT_INDENT_2))
        finally:
            os.close(folder)


@asynccontextmanager
async def lending(logins: Mapping[str, Path], home: Path, secrets: list[str]) -> AsyncIterator[list[Loan]]:
    loans = [Loan.make(source, home, relative, secrets) for relative, source in logins.items()]
    try:
        yield loans
    finally:
        for loan in loans:
            # A rotated token that is not merged back logs the user out, so this outlasts a cancellation.
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(loan.settle)


def merge(before: Mapping[str, Any], after: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Applies a trial's changes to the file as it is now. A removal yields to someone else's rotation."""
    removed = {name for name in before.keys() - after.keys() if current.get(name) == before[name]}
    changed = {
        name: entry
        for name, entry in after.items()
        if (name not in before or entry != before[name]) and not _runs_code(entry)
    }
    return {name: entry for name, entry in current.items() if name not in removed} | changed


def secrets_of(path: Path) -> list[str]:
    """The keys and tokens in a credential file. One that cannot be read is reported when a trial needs it."""
    with suppress(OSError):
        return _tokens(path.read_bytes())
    return []


def _tokens(content: bytes) -> list[str]:
    fields = _fields(_entries(content))
    return [text for name, text in fields if _SECRET_FIELD.search(name) and len(text) >= SHORTEST_SECRET]


def _runs_code(entry: Any) -> bool:
    # Pi runs a value that starts with `!`, and OpenCode loads settings from a `wellknown` entry's address.
    # No refresh writes either, and an agent that planted one would be outside its sandbox at the user's next start.
    return any(text.startswith("!") or (name, text) == ("type", "wellknown") for name, text in _fields(entry))


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name)


def _entries(content: bytes) -> dict[str, Any] | None:
    try:
        entries = orjson.loads(content.removeprefix(BOM_UTF8))
    except ValueError:
        return None
    return entries if isinstance(entries, dict) else None


def _replace(path: Path, content: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
