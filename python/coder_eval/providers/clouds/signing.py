"""What the clouds' signers have in common."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import ClassVar, Self

from coder_eval.errors import BadInput, Fault
from coder_eval.providers.routes import first_set
from coder_eval.redaction import redact


class CloudSigner(ABC):
    """Signs requests to a cloud. It finds its credentials at the first use, and the vendor's library renews them."""

    cloud: ClassVar[str]
    extra: ClassVar[str]
    way_out: ClassVar[str]
    variables: ClassVar[tuple[str, ...]]
    """The variables that it reads by itself, so that they work in `.env` too. The libraries see only the shell's."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._used: set[str] = set()
        self._lock = threading.Lock()

    @classmethod
    def shared(cls, env: Mapping[str, str]) -> Self:
        """Callers with the same variables share one signer, so that a token is fetched once."""
        settings = tuple((name, env[name].strip()) for name in cls.variables if first_set(env, name))
        return cls._with(settings)

    @classmethod
    @lru_cache(16)
    def _with(cls, settings: tuple[tuple[str, str], ...]) -> Self:
        return cls(dict(settings))

    @property
    def secrets(self) -> list[str]:
        return list(self._used)

    @cached_property
    def has_credentials(self) -> bool:
        try:
            self.check()
        except BadInput:
            return False
        return True

    def check(self) -> str:
        try:
            # Nothing is sent to this address.
            self.sign("https://example.invalid/", b"")
        except Fault as fault:
            raise BadInput(str(fault)) from None
        return self._source()

    def sign(self, url: str, body: bytes) -> dict[str, str]:
        try:
            with self._lock:
                return self._sign(url, body)
        except ImportError:
            message = f"{self.cloud}'s credentials need a library; install coder-eval with its `{self.extra}` extra"
        except Exception as error:
            # The libraries share no base class of errors, and let those of files and the network through.
            cause = redact(str(error), self.secrets).strip().partition("\n")[0].rstrip(".")
            message = f"there are no working credentials for {self.cloud} ({cause}); {self.way_out}"
        from coder_eval.outcomes import AGENT_AUTH_ERROR  # Compiling has no use for the records that it imports.

        raise Fault(AGENT_AUTH_ERROR, message)

    @abstractmethod
    def _sign(self, url: str, body: bytes) -> dict[str, str]: ...

    @abstractmethod
    def _source(self) -> str: ...


def checked_name(value: str, what: str) -> str:
    """A region or a resource becomes part of the host that credentials are sent to."""
    if not re.fullmatch(r"[A-Za-z0-9-]+", value):
        raise BadInput(f"`{value}` is not {what}; use only letters, digits and `-`")
    return value
