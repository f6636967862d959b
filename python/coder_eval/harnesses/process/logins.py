"""Gives a trial a copy of its provider's entry in the user's login file, and keeps the two in sync.

A refresh token works once, so only one trial at a time has it, and that trial's CLI does the refresh. The others have
the access token alone. They wait if it has run out, and their copies get each new entry while they run.
"""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread
from attrs import Factory, define

from coder_eval.concurrency import in_background
from coder_eval.errors import Fault
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.home import get_file, replace_file
from coder_eval.harnesses.process.login_entries import (
    Entry,
    can_refresh,
    expiring_at,
    expiry,
    is_refresh_of,
    tokens_in,
    without_refresh_token,
)
from coder_eval.harnesses.process.login_files import RefreshLock, StoredLogin, parse_object
from coder_eval.outcomes import AGENT_AUTH_ERROR

_SYNC_SECONDS = 0.2
_EXPIRED_SECONDS = 6 * 60
"""The CLIs want to refresh five minutes before the expiry, so a token with less time than this starts no trial."""
_DUE_SECONDS = 20 * 60
"""The trial that has the refresh token is asked to use it this early, since it may be in a long command."""


@define(kw_only=True)
class LoginCopy:
    """One trial's copy of one entry."""

    stored: StoredLogin
    lock: RefreshLock
    home: Path
    relative: str
    rotates: bool
    """The refresh token works only once."""
    entry: Entry
    """The user's entry that the copy came from."""
    secrets: list[str]
    """The trial's secrets. Each token that is seen in the copy is added to them."""
    was_withheld: bool = False
    """For part of the trial, its copy had no refresh token."""
    _given: Entry | None = None
    """What the copy held after the last sync."""
    _may_refresh_early: bool = True
    _last_content: bytes = b""
    _tokens: list[str] = Factory(list)

    def learn_tokens(self) -> list[str]:
        """If the copy has changed since the last call, adds its tokens to the secrets and returns all so far."""
        content = self._read_copy()
        if content == self._last_content:
            return []
        self._last_content = content
        self._note_tokens(parse_object(content))
        return list(self._tokens)

    async def wait_until_usable(self, rejected: Sequence[Entry]) -> None:
        """Returns once the trial has a token that works, or the right to get one."""
        while True:
            try:
                self._try_to_take_lock()
            except OSError as error:
                if self._is_usable(rejected):
                    break
                message = f"the login {self.stored.path} has expired, and a new one could not be saved there"
                raise Fault(AGENT_AUTH_ERROR, f"{message}: {error.strerror}") from None
            self.entry = self.stored.read() or self.entry
            if not self._is_withheld or self._is_usable(rejected):
                break
            await anyio.sleep(_SYNC_SECONDS)
        self._update_copy()

    async def keep_in_sync(self) -> None:
        while True:
            await anyio.sleep(_SYNC_SECONDS)
            # The next round tries again, and `close` reports an error that remains.
            with suppress(OSError):
                await to_thread.run_sync(self._sync)

    async def close(self) -> None:
        # A new token that is not saved logs the user out, so this outlasts a cancellation.
        with anyio.CancelScope(shield=True):
            try:
                await to_thread.run_sync(self._save_refresh)
            finally:
                self.lock.release()

    @property
    def _is_withheld(self) -> bool:
        return self.rotates and can_refresh(self.entry) and not self.lock.is_held

    def _is_usable(self, rejected: Sequence[Entry]) -> bool:
        return not self._ends_within(_EXPIRED_SECONDS) and self.entry not in rejected

    def _ends_within(self, seconds: float) -> bool:
        ends_at = expiry(self.entry)
        return ends_at is not None and ends_at < time.time() + seconds

    def _try_to_take_lock(self) -> None:
        if self._is_withheld:
            self.lock.try_to_take()

    def _sync(self) -> None:
        self._save_refresh()
        with suppress(OSError):
            self._try_to_take_lock()
        # The entry is read after the lock is taken, since the last holder may have just replaced it.
        self.entry = self.stored.read() or self.entry
        self._update_copy()

    def _save_refresh(self) -> None:
        """Any other change to the copy, such as a CLI's blanking it after a failed refresh, stays in the trial."""
        copy = self.stored.entry_in(self._read_copy())
        if copy is None or copy == self._given or not is_refresh_of(self.entry, copy):
            return
        self._note_tokens(copy)
        self.stored.replace(self.entry, copy)
        self.entry = self._given = copy
        # A token that is short-lived from the start would otherwise be refreshed for every request.
        self._may_refresh_early = not self._ends_within(_DUE_SECONDS)

    def _update_copy(self) -> None:
        wanted = self.entry
        if self._is_withheld:
            self.was_withheld = True
            wanted = without_refresh_token(wanted)
        elif self.lock.is_held and self._may_refresh_early and self._ends_within(_DUE_SECONDS):
            wanted = expiring_at(wanted, (expiry(wanted) or 0) - _DUE_SECONDS)
        if wanted != self._given:
            self._note_tokens(self.entry)
            replace_file(self.home, self.relative, self.stored.file_with(wanted))
            self._given = wanted

    def _note_tokens(self, fields: Entry | None) -> None:
        for token in tokens_in(fields):
            if token not in self._tokens:
                self._tokens.append(token)
            if token not in self.secrets:
                self.secrets.append(token)

    def _read_copy(self) -> bytes:
        try:
            return get_file(self.home, self.relative)
        except OSError:
            return b""


@asynccontextmanager
async def login_copies(
    agent: Agent, logins: Mapping[str, Path], home: Path, secrets: list[str], rejected: Sequence[Entry] = ()
) -> AsyncIterator[list[LoginCopy]]:
    """`rejected` are entries that the provider has turned down, whatever their expiry says."""
    copies: list[LoginCopy] = []
    async with AsyncExitStack() as stack:
        for relative, source in logins.items():
            stored, entry = _own_entry(agent, source)
            if entry is None:
                continue
            login = LoginCopy(
                stored=stored,
                lock=RefreshLock(stored),
                home=home,
                relative=relative,
                rotates=agent.login_rotates(),
                entry=entry,
                secrets=secrets,
            )
            stack.push_async_callback(login.close)
            await login.wait_until_usable(rejected)
            await stack.enter_async_context(in_background(login.keep_in_sync))
            copies.append(login)
        yield copies


def _own_entry(agent: Agent, source: Path) -> tuple[StoredLogin, Entry | None]:
    try:
        content = source.read_bytes()
    except OSError as error:
        raise Fault(AGENT_AUTH_ERROR, f"the login {source} cannot be read: {error.strerror}") from None
    fields = parse_object(content)
    if fields is None:
        raise Fault(AGENT_AUTH_ERROR, f"{source} is not a JSON object; log in to the harness again")
    stored = StoredLogin(source, agent.login_entry(list(fields)))
    return stored, stored.entry_in(content)
