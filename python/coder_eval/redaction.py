"""Keeps the values of credentials out of what is stored, in a way that can be undone for a regrade.

Each secret is replaced with `[redacted]`. The marks that come with a redacted record or folder say which secret each
mask stands for, by a digest, so only someone who has the secret can put it back.
"""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, get_origin
from urllib.parse import unquote

import attrs

from coder_eval import _core

MASK = "[redacted]"

Marks = Mapping[str, str]
"""For each place that was redacted, its marks in order, with spaces between them.

A mark is `source:form:overlap:count`. The source is a secret's digest, and the form says how the secret was spelled.
Secrets that overlap share a mask, and `overlap` counts the bytes that the mark before has covered already. `count`
says how often the mark comes in a row.
"""

T = TypeVar("T")

_CREDENTIAL_NAME = re.compile(r"((^|_)(KEY|PAT)|APIKEY|TOKEN|TOKEN_BEDROCK|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
_URL_LOGIN = re.compile(
    r"""
    ://(?P<user>[^\s:/\[]*):
    (?!\d+[/?])                      # Digits before a path or a query are a port.
    (?P<password>[^\s/]+|[^\s@]+)@   # People leave either `@` or `/` unencoded.
    """,
    re.VERBOSE,
)
_URL_PASSWORD_PARAMETER = re.compile(r"[?&;]password=([^\s&;]+)", re.IGNORECASE)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")

_MARK = re.compile(r"(\w+):(\d):(\d{1,9}):([1-9]\d{0,11})", re.ASCII)
_LITERAL = "literal"
"""The source of a mask that was in the text before it was redacted."""
_PADDING = "padding"
"""The source of a mask that stands for nothing, and only keeps two redacted keys of a mapping apart."""
_FIXED_SOURCES = {_LITERAL: MASK.encode(), _PADDING: b""}
_MOST_OVERLAPS = 1 << 24
"""Overlapping marks need no mask each, so forged ones could otherwise fill the memory."""

_KEY = "/key"
_NUMBER = "/number"


class SecretUnavailable(Exception):
    """A mask stands for a secret that is not among the known ones."""


class DamagedMarks(ValueError):
    """Marks are malformed, or do not fit the text that they belong to."""


class Searchable(Protocol):
    """A long list that makes its items on demand, and can search them without doing so."""

    def __getitem__(self, index: int, /) -> Any: ...

    def indexes_holding(self, texts: Sequence[str]) -> list[int]:
        """The items that may hold one of the texts."""

    def changing(self, indexes: Iterable[int], change: Callable[[Any], Any]) -> "Searchable":
        """The same list, except that the items at `indexes` pass through `change`."""


def secrets_in(env: Mapping[str, str], credential_names: Sequence[str] = ()) -> dict[str, tuple[str, ...]]:
    """The secrets in each variable that has any: a credential's value, and the passwords inside URLs."""
    found = {}
    for name, value in env.items():
        candidates = list(_url_passwords(value))
        if name in credential_names or _CREDENTIAL_NAME.search(name):
            candidates[:0] = _NOT_UTF8.split(value.strip())
        secrets = tuple(dict.fromkeys(filter(_is_maskable, candidates)))
        if secrets:
            found[name] = secrets
    return found


def _url_passwords(text: str) -> Iterator[str]:
    if "://" not in text:
        return
    for login in _URL_LOGIN.finditer(text):
        for spell in (str, unquote):
            password = spell(login["password"])
            if _is_maskable(password):
                yield password
            else:
                # A short password on its own would match ordinary text.
                yield f"{spell(login['user'])}:{password}@"
    for password in _URL_PASSWORD_PARAMETER.findall(text):
        yield password
        yield unquote(password)


def _is_maskable(secret: str) -> bool:
    return not _NOT_UTF8.search(secret) and bool(_core.secret_forms(secret))


@cache
def secret_digest(value: str) -> str:
    """Names a secret in what is stored. It is slow on purpose, so that guessing a weak secret from it is costly."""
    return hashlib.scrypt(_to_bytes(value), salt=b"coder-eval secret", n=1 << 12, r=8, p=1, dklen=16).hex()


def redact(text: str, secrets: Sequence[str]) -> str:
    """For text that is only shown or stored, and never graded again."""
    if not text or not secrets:
        return text
    return _to_text(_core.redact(_to_bytes(text), secrets))


def redact_record(record: T, secrets: Sequence[str]) -> tuple[T, Marks]:
    """Masks the secrets in an attrs record, a tuple, a list or a dict, at any depth."""
    masker = _Masker(secrets)
    if not masker.needles:
        return record, {}
    redactor = _RecordRedactor(masker)
    return redactor.rewrite(record, ""), redactor.marks


def reveal_record(record: T, marks: Marks, known_secrets: Iterable[str]) -> T:
    """Undoes `redact_record`. Raises `SecretUnavailable` or `DamagedMarks`."""
    if not marks:
        return record
    revealed: T = _RecordRevealer(_originals(marks, known_secrets)).rewrite(record, "")
    return revealed


def redact_tree(path: Path, secrets: Sequence[str], since_ns: int = 0) -> Marks:
    """Masks the secrets in a folder's files and link targets, except those that last changed before `since_ns`.

    Names, modes, times and hard links stay. A folder that lies too deep to be searched is removed.
    """
    masker = _Masker(secrets)
    if not masker.needles:
        return {}
    return masker.mask_tree(path, since_ns)


def reveal_tree(path: Path, marks: Marks, known_secrets: Iterable[str]) -> None:
    """Undoes `redact_tree` in a copy of the folder, which may lack some files.

    Raises `SecretUnavailable`, `DamagedMarks`, or `OSError` for a file whose masks no longer fit its marks.
    """
    if marks:
        _core.unmask_tree(path, _originals(marks, known_secrets))


def digests_in(marks: Marks) -> set[str]:
    """The digests of the secrets that revealing needs."""
    sources: set[str] = set()
    for text in marks.values():
        sources.update(mark.source for mark in _parse_marks(text))
    return sources - _FIXED_SOURCES.keys()


def _to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _to_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


@attrs.frozen
class _Mark:
    source: str
    form: int = 0
    overlap: int = 0
    count: int = 1

    def __str__(self) -> str:
        return f"{self.source}:{self.form}:{self.overlap}:{self.count}"


def _parse_marks(text: str) -> Iterator[_Mark]:
    for word in str(text).split(" "):
        fields = _MARK.fullmatch(word)
        if not fields:
            raise DamagedMarks("a redaction mark is malformed")
        yield _Mark(fields[1], form=int(fields[2]), overlap=int(fields[3]), count=int(fields[4]))


class _Masker:
    """Masks a set of secrets, and writes the marks that say what it masked."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.needles: list[bytes] = []
        self._spellings: list[tuple[str, int]] = []
        for secret in sorted(set(secrets)):
            for form, needle in enumerate(_core.secret_forms(secret)):
                self.needles.append(needle)
                self._spellings.append((secret, form))
        self._core = _core.Masker(self.needles)

    def mask(self, text: str) -> tuple[str, str]:
        """The masked text and its marks, which are empty if it holds no secret."""
        masked = self._core.mask(_to_bytes(text))
        if masked is None:
            return text, ""
        data, matches = masked
        return _to_text(data), self._describe(matches)

    def mask_tree(self, path: Path, since_ns: int) -> Marks:
        return {key: self._describe(matches) for key, matches in self._core.mask_tree(path, since_ns)}

    def _describe(self, matches: Iterable[tuple[int, int, int]]) -> str:
        marks = []
        for number, overlap, count in matches:
            if number == 0:
                marks.append(_Mark(_LITERAL, 0, overlap, count))
            else:
                secret, form = self._spellings[number - 1]
                marks.append(_Mark(secret_digest(secret), form, overlap, count))
        return " ".join(map(str, marks))


def _originals(marks: Marks, known_secrets: Iterable[str]) -> dict[str, "_core.Originals"]:
    """What the masks of each place stand for."""
    forms = {source: [text] for source, text in _FIXED_SOURCES.items()}
    missing = digests_in(marks)
    for secret in known_secrets:
        if not missing:
            break
        if secret_digest(secret) in missing:
            missing.remove(secret_digest(secret))
            forms[secret_digest(secret)] = _core.secret_forms(secret)
    if missing:
        raise SecretUnavailable("a credential that was redacted from the kept work is no longer set")
    return {place: _look_up(text, forms) for place, text in marks.items()}


def _look_up(marks: str, forms: Mapping[str, Sequence[bytes]]) -> "_core.Originals":
    originals = []
    overlaps = 0
    for mark in _parse_marks(marks):
        continues = mark.overlap > 0
        if continues:
            overlaps += mark.count
        if mark.form >= len(forms[mark.source]) or overlaps > _MOST_OVERLAPS:
            raise DamagedMarks("a redaction mark is out of range")
        needle = forms[mark.source][mark.form]
        originals.append((needle[mark.overlap :], continues, mark.count))
    return originals


class _RecordRewriter(ABC):
    """Walks a record, and copies only the parts that change.

    A place is a path of field names and positions. A mapping's entry goes by its position, as its key may be secret.
    """

    def rewrite(self, value: Any, place: str) -> Any:
        if type(value) is str:  # The members of an enumeration are our own words, and must stay readable.
            return self.text(value, place)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            return self._mapping(value, place)
        if isinstance(value, tuple | list):
            return self._sequence(value, place)
        if attrs.has(type(value)):
            return self._record(value, place)
        if hasattr(value, "indexes_holding"):  # `isinstance` is slow with a protocol.
            return self.searchable(value, place)
        return value

    @abstractmethod
    def text(self, text: str, place: str) -> str: ...

    @abstractmethod
    def key(self, key: str, place: str, taken: Callable[[str], bool]) -> str: ...

    @abstractmethod
    def item(self, value: Any, place: str) -> Any:
        """Rewrites a value inside a mapping or a sequence, where a number may turn into text and back."""

    @abstractmethod
    def searchable(self, items: Searchable, place: str) -> Any: ...

    def _record(self, record: Any, place: str) -> Any:
        changes = {}
        for field in _free_fields(record.__class__):
            value = getattr(record, field.name)
            rewritten = self.rewrite(value, f"{place}/{field.name}")
            if rewritten is not value:
                changes[field.alias] = rewritten
        if not changes:
            return record
        return attrs.evolve(record, **changes)

    def _sequence(self, items: Any, place: str) -> Any:
        rewritten = [self.item(item, f"{place}/{index}") for index, item in enumerate(items)]
        if all(new is old for new, old in zip(rewritten, items, strict=True)):
            return items
        return type(items)(rewritten)

    def _mapping(self, mapping: dict[Any, Any], place: str) -> dict[Any, Any]:
        rewritten: dict[Any, Any] = {}
        changed = False
        for index, (key, value) in enumerate(mapping.items()):
            new_key = key
            if type(key) is str:
                new_key = self.key(key, f"{place}/{index}{_KEY}", lambda name: name in mapping or name in rewritten)
            new_value = self.item(value, f"{place}/{index}")
            rewritten[new_key] = new_value
            changed = changed or new_key is not key or new_value is not value
        return rewritten if changed else mapping


@cache
def _free_fields(kind: type) -> list[Any]:
    """A field that is limited to a few of our own words must keep one of them, or the record could not be read."""
    return [field for field in attrs.fields(kind) if field.init and get_origin(field.type) is not Literal]


class _RecordRedactor(_RecordRewriter):
    def __init__(self, masker: _Masker) -> None:
        self._masker = masker
        self.marks: dict[str, str] = {}

    def text(self, text: str, place: str) -> str:
        masked, marks = self._masker.mask(text)
        if marks:
            self.marks[place] = marks
        return masked

    def key(self, key: str, place: str, taken: Callable[[str], bool]) -> str:
        masked = self.text(key, place)
        while masked is not key and taken(masked):
            masked += MASK
            self.marks[place] += f" {_Mark(_PADDING)}"
        return masked

    def item(self, value: Any, place: str) -> Any:
        if type(value) is not int:
            return self.rewrite(value, place)
        digits = str(value)
        masked = self.text(digits, place + _NUMBER)
        return value if masked is digits else masked

    def searchable(self, items: Searchable, place: str) -> Any:
        """The masked items are made again when they are read, so that they take no memory."""
        changed = []
        for index in items.indexes_holding([needle.decode() for needle in self._masker.needles]):
            item = items[index]
            if self.rewrite(item, f"{place}/{index}") is not item:
                changed.append(index)
        if not changed:
            return items
        return items.changing(changed, lambda item: _RecordRedactor(self._masker).rewrite(item, ""))


class _RecordRevealer(_RecordRewriter):
    def __init__(self, originals: Mapping[str, "_core.Originals"]) -> None:
        self._originals = originals

    def text(self, text: str, place: str) -> str:
        if place not in self._originals:
            return text
        try:
            return _to_text(_core.unmask(_to_bytes(text), self._originals[place]))
        except (OSError, UnicodeDecodeError):
            raise DamagedMarks("a text has changed since it was redacted") from None

    def key(self, key: str, place: str, taken: Callable[[str], bool]) -> str:
        return self.text(key, place)

    def item(self, value: Any, place: str) -> Any:
        if place + _NUMBER not in self._originals:
            return self.rewrite(value, place)
        try:
            return int(self.text(str(value), place + _NUMBER))
        except ValueError:
            raise DamagedMarks("a number has changed since it was redacted") from None

    def searchable(self, items: Searchable, place: str) -> Any:
        return self._sequence(tuple(items), place)  # type: ignore[arg-type]
