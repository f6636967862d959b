"""Puts text into a shell command as one literal word, or part of one, whatever quoting it lands in."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

from attrs import frozen

Context = Literal["bare", "single", "double", "heredoc", "literal heredoc", "arithmetic", "comment"]
_QUOTED = {"bare": "'{}'", "single": "{}", "double": "\"'{}'\""}
_REFERENCES = {"bare": '"{}"', "single": "'\"{}\"'", "double": "{}", "heredoc": "{}"}
_GAP = "\0"
_PLAIN = re.compile(r"[A-Za-z0-9_./@%+-]+")
_VARIABLE = re.compile(r"\$\{?#?[A-Za-z_]")
_HEREDOC = re.compile(r"""<<(?!<)(-?)[ \t]*((?:[^\s;&|<>()'"\0]|'[^'\0]*'|"[^"\0]*")+)""")
_OPENERS = (("$((", "))"), ("$(", ")"), ("${", "}"), ("`", "`"))
_RUNS_TEXT = re.compile(r"(?:\b(?:[akz]|[bd]a)?sh\s+(?:-\w+\s+)*-\w*c|(?:^|[;&|(\n]|\bthen|\bdo)\s*(eval))\s+\Z")


@frozen
class Gap:
    context: Context
    nested: bool
    """It follows a substitution or a here-document, where reading the quoting right takes a whole shell."""
    delimiter: str = ""
    parsed_again: bool = False
    """It is inside the script of an `sh -c` or an `eval`."""


def fill(pieces: Sequence[str], values: Sequence[str]) -> str:
    """`pieces` surround the `values`. Raises `ValueError` for a value that no quoting can keep literal there."""
    assignments, text = "", ""
    for number, (gap, value) in enumerate(zip(_gaps(tuple(pieces)), values, strict=True)):
        text += _closed(pieces[number], gap)
        _refuse_code(value, gap, text, pieces[number + 1])
        if gap.context == "comment":
            text += re.sub(r"[^\w .-]", " ", value)
        elif gap.context in ("arithmetic", "literal heredoc") or (_PLAIN.fullmatch(value) and _inert(text, gap)):
            text += value
        elif gap.nested:
            # A variable's value is never read as code, even if the context was misjudged.
            assignments += f"row_value_{number}='{_single_quoted(value)}'; "
            text += _REFERENCES[gap.context].format(f"${{row_value_{number}}}")
        else:
            text += _QUOTED[gap.context].format(_single_quoted(value))
    return assignments + text + pieces[-1]


def _single_quoted(value: str) -> str:
    """A command gets the host's variables that its text names, so a `$` is kept apart from what follows it."""
    return value.replace("'", "'\"'\"'").replace("$", "$''")


def _refuse_code(value: str, gap: Gap, before: str, after: str) -> None:
    if "\0" in value:
        raise ValueError("a command cannot hold a NUL character; remove it from the row")
    if gap.context == "arithmetic" and not re.fullmatch(r"-?\d+", value):
        raise ValueError("only a whole number can go inside `$(( ))`; move the placeholder out of it")
    if gap.context == "literal heredoc":
        lines = before.rpartition("\n")[2] + value + after.partition("\n")[0]
        if gap.delimiter in map(str.strip, lines.split("\n")):
            raise ValueError(f"the value has a line `{gap.delimiter}`; end the here-document with another word")
        start = len(before.rpartition("\n")[2])
        if any(name.start() < start + len(value) and name.end() > start for name in _VARIABLE.finditer(lines)):
            way_out = "remove the quotes around the here-document's end word, and the value still stays literal"
            raise ValueError(f"the value spells a variable, which the command would be given; {way_out}")
    if gap.parsed_again and not _PLAIN.fullmatch(value):
        way_out = "pass it as an argument, as in `sh -c 'echo \"$1\"' _ ${row.x}`, or write `|raw` to run it"
        raise ValueError(f"`sh -c` or `eval` would run this value as code; {way_out}")


def _inert(before: str, gap: Gap) -> bool:
    """A plain word needs no quotes, unless it would lengthen a variable's name or end a here-document."""
    return gap.context != "heredoc" and (gap.context == "single" or not re.search(r"[$~]\w*\Z", before[-200:]))


def _closed(piece: str, gap: Gap) -> str:
    """Makes a last `\\` or `$` literal, so that it cannot act on what follows."""
    if gap.context in ("single", "literal heredoc"):
        return piece + "''" * (gap.context == "single" and piece.endswith("$"))
    stem = piece.removesuffix("$")
    escaped = (len(stem) - len(stem.rstrip("\\"))) % 2
    if stem != piece:
        return piece if escaped or stem.endswith("$") else stem + "\\$"
    return piece + "\\" * escaped


@cache
def _gaps(pieces: tuple[str, ...]) -> list[Gap]:
    return _Scanner(_GAP.join(piece.replace(_GAP, " ") for piece in pieces)).scan()


class _Scanner:
    """Follows quoting with a stack of what would close each open construct."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.open: list[str] = []
        self.script: tuple[int, str] | None = None
        """Where the argument of an `sh -c` or an `eval` ends: at this depth, at one of these characters."""
        self.heredocs: list[tuple[str, bool]] = []
        self.nested = False
        self.gaps: list[Gap] = []

    def scan(self) -> list[Gap]:
        while self.at < len(self.text):
            self._step()
        return self.gaps

    def _take(self, token: str) -> bool:
        found = self.text.startswith(token, self.at)
        self.at += len(token) * found
        return found

    def _step(self) -> None:
        inside = self.open[-1] if self.open else ""
        if self._take(_GAP):
            self.gaps.append(Gap(self._context(), self.nested, parsed_again=bool(self.script)))
        elif inside and self._take(inside):
            self.open.pop()
            self.script = self.script if self.script and self.script[0] <= len(self.open) else None
        elif inside == "'":
            self.at += 1
        elif self._take("\\"):
            self.at += not self.text.startswith(_GAP, self.at)
        elif closer := next((closer for opener, closer in _OPENERS if self._take(opener)), None):
            self.open.append(closer)
            self.nested = True
        elif inside == '"':
            self.at += 1
        else:
            self._unquoted(inside)

    def _context(self) -> Context:
        enclosing = next((closer for closer in reversed(self.open) if closer != "}"), "")
        if "))" in self.open:
            return "arithmetic"
        return "single" if enclosing == "'" else "double" if enclosing == '"' else "bare"

    def _unquoted(self, inside: str) -> None:
        character, before = self.text[self.at], self.text[max(0, self.at - 80) : self.at]
        if heredoc := _HEREDOC.match(self.text, self.at) if inside != "))" else None:
            self.heredocs.append((re.sub(r"['\"\\]", "", heredoc[2]), bool(re.search(r"['\"\\]", heredoc[2]))))
            self.at, self.nested = heredoc.end(), True
            return
        self.at += 1
        if self.script and self.script[0] == len(self.open) and character in self.script[1]:
            self.script = None
        if not self.script and character == " " and (runner := _RUNS_TEXT.search(before + character)):
            self.script = len(self.open), ";&|\n" if runner[1] else ";&|\n \t"
        if character in "'\"":
            self.nested |= before.endswith("$")
            self.open.append(character)
        elif character == "(" and inside:
            self.open.append(")")
        elif character == "#" and inside != "}" and (not before or before[-1] in " \t\n;&|("):
            self._skip_to(re.compile("$", re.M), Gap("comment", self.nested))
        elif character == "\n":
            for delimiter, literal in self.heredocs:
                gap = Gap("literal heredoc" if literal else "heredoc", True, delimiter)
                self._skip_to(re.compile(rf"^\t*{re.escape(delimiter)}$\n?|\Z", re.M), gap)
            self.heredocs.clear()

    def _skip_to(self, end: re.Pattern[str], gap: Gap) -> None:
        stop = end.search(self.text, self.at).end()  # type: ignore[union-attr]
        self.gaps += [gap] * self.text.count(_GAP, self.at, stop)
        self.at = stop
