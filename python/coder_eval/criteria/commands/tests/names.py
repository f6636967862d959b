"""The names of tests, and the ways in which `required` may write them."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from attrs import frozen

_SEPARATOR = re.compile(r"(?:\.py)?(?:::|#| > )|/")
_PARAMETERS = re.compile(r"\[|(?<=\w)\(")
_REPEAT = re.compile(r" \[repeat \d+\]$")
_LONGEST_NAME = 1000
_Value = TypeVar("_Value")


@frozen
class _Wildcard:
    """A required name with `*` in it."""

    name: str
    pieces: list[str]
    pattern: re.Pattern[str]

    @staticmethod
    def of(name: str) -> "_Wildcard":
        # `[` and `?` are common in the names of tests, so they are not wildcards here.
        escaped = re.sub(r"[\[?]", r"[\g<0>]", name)
        return _Wildcard(name, name.split("*"), re.compile(fnmatch.translate(escaped)))

    def matches(self, full_name: str, endings: Sequence[str]) -> bool:
        # Looking for the pieces is much quicker than matching, and rules out most tests.
        if not all(piece in full_name for piece in self.pieces):
            return False
        return any(map(self.pattern.match, endings))


def select(required: Sequence[str], names: Iterable[str]) -> tuple[set[str], list[str]]:
    """The tests that `required` names, and its entries that name none."""
    dotted_names = {_dotted(name) for name in required}
    wildcards = [_Wildcard.of(name) for name in dotted_names if "*" in name]
    selected = set()
    used = set()
    for name in names:
        full_name = _dotted(_REPEAT.sub("", name))
        endings = list(_endings(full_name))
        matched = dotted_names.intersection(endings)
        for wildcard in wildcards:
            if wildcard.matches(full_name, endings):
                matched.add(wildcard.name)
        if matched:
            selected.add(name)
            used |= matched
    return selected, [name for name in required if _dotted(name) not in used]


def repeated(name: str, number: int) -> str:
    """Tells apart the tests that a runner reports under one name."""
    return f"{name} [repeat {number}]"


def with_known_names(tests: Mapping[str, _Value], known: Collection[str]) -> dict[str, _Value]:
    """A test whose parameters differ from run to run, as a time does, takes the name that it had in another run."""
    absent = defaultdict(list)
    for name in reversed(list(known)):
        if name not in tests:
            absent[without_parameters(name)].append(name)
    renamed = {}
    for name, test in tests.items():
        candidates = absent.get(without_parameters(name))
        if candidates and name not in known:
            name = candidates.pop()
        renamed[name] = test
    return renamed


def without_parameters(name: str) -> str:
    return _PARAMETERS.split(name, maxsplit=1)[0]


def _dotted(name: str) -> str:
    """The name with a dot for each of the separators that runners use."""
    return _SEPARATOR.sub(".", name.removesuffix(".py"))


def _endings(name: str) -> Iterator[str]:
    """The ways to name a test: by its last parts, with its parameters or without."""
    plain = without_parameters(name)
    yield name
    yield plain
    for dot in re.finditer(r"\.", plain[:_LONGEST_NAME]):
        yield name[dot.end() :]
        yield plain[dot.end() :]
