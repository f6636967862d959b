"""Puts text into a shell command as one literal word, or part of one, whatever quoting it lands in."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from attrs import frozen

from coder_eval import variables
from coder_eval.spec.base import Mistake

Quoting = Literal["bare", "single", "double", "heredoc", "literal heredoc", "arithmetic", "comment"]

_QUOTED_VALUE = {"bare": "'{}'", "single": "{}", "double": "\"'{}'\""}
"""How to enter single quotes for a value from each quoting, and return to it."""
_QUOTED_VARIABLE = {"bare": '"{}"', "single": "'\"{}\"'", "double": "{}", "heredoc": "{}"}
"""How to expand a variable as one word in each quoting."""

_GAP = "\0"
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_./@%+-]+")
_START_OF_ENV = re.compile("en(?=v)", re.IGNORECASE)
_UNFINISHED_NAME = re.compile(r"[$~]\w*\Z")
_HEREDOC_START = re.compile(r"""<<(?!<)-?[ \t]*(?P<word>(?:[^\s;&|<>()'"\0]|'[^'\0]*'|"[^"\0]*")+)""")
_QUOTING_CHARACTER = re.compile(r"""['"\\]""")
_END_OF_LINE = re.compile("$", re.M)
_SUBSTITUTIONS = {"$((": "))", "$(": ")", "${": "}", "`": "`"}
_SH_DASH_C = r"\b(?:[akz]|[bd]a)?sh\s+(?:-\w+\s+)*-\w*c"
_EVAL = r"(?:^|[;&|(\n]|\bthen|\bdo)\s*(?P<eval>eval)"
_SCRIPT_RUNNER = re.compile(rf"(?:{_SH_DASH_C}|{_EVAL})\s+\Z")


@frozen
class Gap:
    """A place in a command where a value goes."""

    quoting: Quoting
    uncertain: bool
    """It follows a substitution or a here-document, where only a whole shell could be sure of the quoting."""
    delimiter: str = ""
    """The word that ends the here-document around it."""
    parsed_again: bool = False
    """It is inside the script of an `sh -c` or an `eval`."""


def fill(pieces: Sequence[str], values: Sequence[str]) -> str:
    """Joins the pieces of a command, with a value between each two.

    Raises `Mistake` for a value that no quoting can keep literal in its place.
    """
    assignments = ""
    command = ""
    for index, gap in enumerate(_find_gaps(tuple(pieces))):
        value = values[index]
        command += _neutralize_end(pieces[index], gap)
        _check_value(value, gap, command, pieces[index + 1])
        if gap.quoting == "comment":
            command += re.sub(r"[^\w .-]", " ", value)
        elif _needs_no_quotes(value, gap, command):
            command += value
        elif gap.uncertain:
            # A variable's value is never read as code, even if the quoting was misjudged.
            name = f"row_value_{index}"
            assignments += f"{name}='{_escape_in_single_quotes(value)}'; "
            command += _QUOTED_VARIABLE[gap.quoting].format("${" + name + "}")
        else:
            command += _QUOTED_VALUE[gap.quoting].format(_escape_in_single_quotes(value))
    return assignments + command + pieces[-1]


def _escape_in_single_quotes(value: str) -> str:
    """A command gets the host's variables that its text names, so whatever would name one is also broken up."""
    escaped = value.replace("'", "'\"'\"'").replace("$", "$''")
    if variables.names_in_code(value):
        escaped = _START_OF_ENV.sub(r"\g<0>''", escaped)
    return escaped


def _needs_no_quotes(value: str, gap: Gap, before: str) -> bool:
    if gap.quoting in ("arithmetic", "literal heredoc"):
        return True
    if not _PLAIN_WORD.fullmatch(value) or variables.names_in_code(value):
        return False
    if gap.quoting == "heredoc":
        return False  # Even a plain word could be the one that ends the here-document.
    if gap.quoting == "single":
        return True
    return not _UNFINISHED_NAME.search(before[-200:])


def _neutralize_end(piece: str, gap: Gap) -> str:
    """Makes a last `\\` or `$` literal, so that it cannot act on the value that follows."""
    if gap.quoting == "literal heredoc" or not piece.endswith(("$", "\\")):
        return piece
    if gap.quoting == "single":
        return piece + "''" if piece.endswith("$") else piece
    if _ends_in_escape(piece):
        return piece + "\\"
    if not piece.endswith("$"):
        return piece
    before_dollar = piece[:-1]
    if _ends_in_escape(before_dollar) or before_dollar.endswith("$"):
        return piece
    return before_dollar + "\\$"


def _ends_in_escape(text: str) -> bool:
    backslashes = len(text) - len(text.rstrip("\\"))
    return backslashes % 2 == 1


def _unsafe(cause: str, way_out: str) -> Mistake:
    return Mistake("invalid-placeholder", cause, way_out)


def _check_value(value: str, gap: Gap, before: str, after: str) -> None:
    if "\0" in value:
        raise _unsafe("a command cannot hold a NUL character", "remove it from the row")
    if gap.quoting == "arithmetic" and not re.fullmatch(r"-?\d+", value):
        raise _unsafe("only a whole number can go inside `$(( ))`", "move the placeholder out of it")
    if gap.quoting == "literal heredoc":
        _check_in_literal_heredoc(value, gap.delimiter, before, after)
    if gap.parsed_again and not _PLAIN_WORD.fullmatch(value):
        way_out = "pass it as an argument, as in `sh -c 'echo \"$1\"' _ ${row.x}`, or write `|raw` to run it"
        raise _unsafe("`sh -c` or `eval` would run this value as code", way_out)


def _check_in_literal_heredoc(value: str, delimiter: str, before: str, after: str) -> None:
    start_of_line = before.rpartition("\n")[2]
    end_of_line = after.partition("\n")[0]
    text = start_of_line + value + end_of_line
    for line in text.split("\n"):
        if line.strip() == delimiter:
            raise _unsafe(f"the value has a line `{delimiter}`", "end the here-document with another word")

    named_by_author = variables.names_in(start_of_line) + variables.names_in(end_of_line)
    if len(variables.names_in(text)) > len(named_by_author) or variables.names_in_code(value):
        way_out = "remove the quotes around the here-document's end word, and the value still stays literal"
        raise _unsafe("the value names a variable, so the command would be given that variable", way_out)


@cache
def _find_gaps(pieces: tuple[str, ...]) -> list[Gap]:
    cleaned = [piece.replace(_GAP, " ") for piece in pieces]
    return _QuotingScanner(_GAP.join(cleaned)).scan()


class _InnerScript(NamedTuple):
    """The argument of an `sh -c` or an `eval`, which ends at this depth of nesting, at one of these characters."""

    depth: int
    ends_at: str


class _Heredoc(NamedTuple):
    delimiter: str
    quoting: Quoting


class _QuotingScanner:
    """Reads a command from left to right, and notes the quoting at each gap."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._closers: list[str] = []
        """What would close each construct that is open, the innermost last."""
        self._inner_script: _InnerScript | None = None
        self._pending_heredocs: list[_Heredoc] = []
        """The here-documents whose text starts on the next line."""
        self._uncertain = False
        self._gaps: list[Gap] = []

    def scan(self) -> list[Gap]:
        while self._position < len(self._text):
            self._step()
        return self._gaps

    def _step(self) -> None:
        closer = self._closers[-1] if self._closers else ""
        if self._take(_GAP):
            parsed_again = self._inner_script is not None
            self._gaps.append(Gap(self._quoting(), self._uncertain, parsed_again=parsed_again))
        elif closer and self._take(closer):
            self._close()
        elif closer == "'":
            self._position += 1
        elif self._take("\\"):
            if not self._next_is(_GAP):
                self._position += 1
        elif self._take_substitution():
            self._uncertain = True
        elif closer == '"':
            self._position += 1
        elif closer != "))" and self._take_heredoc_start():
            self._uncertain = True
        else:
            self._take_unquoted_character(closer)

    def _next_is(self, token: str) -> bool:
        return self._text.startswith(token, self._position)

    def _take(self, token: str) -> bool:
        if not self._next_is(token):
            return False
        self._position += len(token)
        return True

    def _quoting(self) -> Quoting:
        if "))" in self._closers:
            return "arithmetic"
        for closer in reversed(self._closers):
            if closer == "'":
                return "single"
            if closer == '"':
                return "double"
            if closer != "}":  # Quotes reach into `${ }`, but a command substitution starts afresh.
                break
        return "bare"

    def _close(self) -> None:
        self._closers.pop()
        if self._inner_script and self._inner_script.depth > len(self._closers):
            self._inner_script = None

    def _take_substitution(self) -> bool:
        for opener, closer in _SUBSTITUTIONS.items():
            if self._take(opener):
                self._closers.append(closer)
                return True
        return False

    def _take_heredoc_start(self) -> bool:
        start = _HEREDOC_START.match(self._text, self._position)
        if start is None:
            return False
        delimiter = _QUOTING_CHARACTER.sub("", start["word"])
        quoting: Quoting = "heredoc" if delimiter == start["word"] else "literal heredoc"
        self._pending_heredocs.append(_Heredoc(delimiter, quoting))
        self._position = start.end()
        return True

    def _take_unquoted_character(self, closer: str) -> None:
        character = self._text[self._position]
        before = self._text[max(0, self._position - 80) : self._position]
        starts_word = not before or before[-1] in " \t\n;&|("
        self._position += 1
        self._follow_inner_script(character, before)

        if character in "'\"":
            self._closers.append(character)
            if before.endswith("$"):
                self._uncertain = True  # Shells differ in how they read `$'…'`.
        elif character == "(" and closer:
            self._closers.append(")")
        elif character == "#" and starts_word and closer != "}":
            self._skip_past(_END_OF_LINE, Gap("comment", self._uncertain))
        elif character == "\n":
            self._skip_heredocs()

    def _follow_inner_script(self, character: str, before: str) -> None:
        depth = len(self._closers)
        script = self._inner_script
        if script and script.depth == depth and character in script.ends_at:
            self._inner_script = None
        if self._inner_script or character != " ":
            return
        runner = _SCRIPT_RUNNER.search(before + character)
        if runner is None:
            return
        # `eval` runs all of its arguments, and `sh -c` only the first.
        ends_at = ";&|\n" if runner["eval"] else ";&|\n \t"
        self._inner_script = _InnerScript(depth, ends_at)

    def _skip_heredocs(self) -> None:
        for delimiter, quoting in self._pending_heredocs:
            last_line = re.compile(rf"^\t*{re.escape(delimiter)}$\n?", re.M)
            self._skip_past(last_line, Gap(quoting, uncertain=True, delimiter=delimiter))
        self._pending_heredocs.clear()

    def _skip_past(self, end: re.Pattern[str], gap: Gap) -> None:
        """Moves past the next match, or to the end of the command. Each gap on the way is like `gap`."""
        match = end.search(self._text, self._position)
        stop = match.end() if match else len(self._text)
        count = self._text.count(_GAP, self._position, stop)
        self._gaps += [gap] * count
        self._position = stop
