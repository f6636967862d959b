"""The tests in a JUnit XML report."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO
from xml.parsers import expat

from attrs import define

from coder_eval.criteria.problems import Unreadable

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "was skipped"}
_CONTROLS = bytes(code for code in range(1, 32) if code not in b"\t\n\r")
_AS_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))
"""XML forbids these, but Node's reporter passes on the colour codes in a failure's message."""
_SEPARATOR = re.compile(r"(?:\.py)?(?:::|#| > )|/")
_PARAMETERS = re.compile(r"\[|(?<=\w)\(")
_LONGEST_NAME = 1000
_MOST_CASES = 1_000_000


@define
class Case:
    name: str
    """With its class and module."""
    problem: str | None = None
    """None if it passed."""


def cases(report: BinaryIO) -> list[Case]:
    """Reads a report piece by piece, and keeps none of the output that it holds."""
    found: list[Case] = []
    parents = [""]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag == "testcase":
            name = ".".join(dict.fromkeys(filter(None, map(attributes.get, ("classname", "name")))))
            not_run = attributes.get("status") in ("notrun", "disabled", "skipped")
            found.append(Case(name, f"{name} was skipped" if not_run else None))
        elif tag in _OUTCOMES and parents[-1] == "testcase" and not found[-1].problem:
            message = attributes.get("message", "").strip().partition("\n")[0][:200]
            found[-1].problem = f"{found[-1].name} {_OUTCOMES[tag]}" + (f" ({message})" if message else "")
        parents.append(tag)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: parents.pop()
    try:
        while chunk := report.read(1 << 20):
            parser.Parse(chunk.translate(_AS_SPACES))
            if len(found) + len(parents) > _MOST_CASES:
                raise Unreadable(f"the test report has over {_MOST_CASES:,} tests")
        parser.Parse(b"", True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise Unreadable(f"the test report is not XML: {error}") from None
    return found


def complaints(required: Sequence[str], found: Sequence[Case]) -> list[str | None]:
    """For each name, in which `*` is a wildcard: None if it has tests and they all passed."""
    names = [_dotted(name) for name in required]
    exact = set(names)
    wild = {name: re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", name))) for name in exact if "*" in name}
    problems: dict[str, str | None] = {}
    for case in found:
        full = _dotted(case.name)
        endings = list(_endings(full))
        likely = (name for name in wild if all(piece in full for piece in name.split("*")))
        for name in (*exact.intersection(endings), *(name for name in likely if any(map(wild[name].match, endings)))):
            problems[name] = problems.get(name) or case.problem
    return [problems.get(name, f"{written} did not run") for name, written in zip(names, required, strict=True)]


def _dotted(name: str) -> str:
    return _SEPARATOR.sub(".", name.removesuffix(".py"))


def _endings(name: str) -> Iterator[str]:
    """The ways to name a test: by its last parts, with its parameters or without."""
    stem = _PARAMETERS.split(name, maxsplit=1)[0]
    for start in (0, *(dot.end() for dot in re.finditer(r"\.", stem[:_LONGEST_NAME]))):
        yield name[start:]
        yield stem[start:]
