"""Tells the part of a shell command that ran from the text that it only wrote, printed or committed."""

import posixpath
import re
from collections.abc import Container, Iterator

from attrs import Factory, define

from coder_eval.criteria.calls.matching import QUOTING, script_of, split_words

_Span = tuple[int, int]

_PRINTERS = {"echo", "printf"}
_STORERS = {"cat", "tee", "dd", "patch", "apply_patch", "git", "gh", ":"}
"""These keep their input as text. Any other program may run it, as `sh`, `python` and `psql` do."""
WRITERS = _PRINTERS | _STORERS
_RUNNER = re.compile(r"(ba|da|z|k)?sh|source|\.|python[\d.]*|node|ruby|perl")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|sudo|command|then|else|do|if|\{|!", re.DOTALL)
_MESSAGE_FLAG = re.compile(r"-[a-z]*m|--(message|title|body)")
_MAY_WRITE = re.compile(r"<<|#|echo|printf|git|gh ")
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*+)
    |(?P<arithmetic>\$?\(\([^()]*+\)\))
    |(?P<redirect>\d*+(?:<<<|<<-?|[<>]&|>>|&>|[<>]))
    |(?P<separator>\|\||&&|\$\(|[\n;&|()`])
    |(?P<space>[ \t\r]++|\\\n)
    |(?P<word>(?:[^\s'"\\<>;&|()`$]++|\$(?!\()
        |"\$\(cat\ <<-?\ ?['"]?(?P<end>\w++)['"]?\n.*?(?:\n[ \t]*(?P=end)\s*\)"|\Z)
        |{QUOTING})++)
    |.+""",
    re.DOTALL | re.VERBOSE,
)
"""`"$(cat <<END … END)"` is one word whatever quotes it holds, since that is how agents pass a long message."""
_SUBSTITUTION = re.compile(r"(?<!\\)(?:\$\([^()]*+\)?|`[^`]*+`)")
_SINGLE_QUOTED = re.compile(r"'[^']*+'")


@define
class _Command:
    """One simple command."""

    words: list[re.Match[str]] = Factory(list)
    inputs: list[tuple[_Span, bool]] = Factory(list)
    """Its here-documents and here-strings, each with whether the shell expands it."""
    outputs: list[str] = Factory(list)
    piped_to: "_Command | None" = None
    is_substituted: bool = False

    @property
    def program(self) -> str:
        return _name(self.words[0][0]) if self.words else ":"


def as_run(command: str, spared: Container[str] = ()) -> str:
    """The command without comments, and without the text that it only gives to `WRITERS` other than the `spared`."""
    if not _MAY_WRITE.search(command):
        return command
    script = script_of(command)
    if script is not None:
        inner = _without_written_text(script, spared)
        return command if inner == script else inner
    return _without_written_text(command, spared)


def _without_written_text(script: str, spared: Container[str]) -> str:
    commands, comments = _parse(script)
    dropped = [(span, False) for span in comments]
    files_run = set(_files_run(commands))
    passes_on_to_run: set[int] = set()
    for command in reversed(commands):
        reader = command.piped_to
        is_run = command.is_substituted or not files_run.isdisjoint(_files_written(command))
        reader_may_run_it = reader and (reader.program not in _STORERS or id(reader) in passes_on_to_run)
        if is_run or reader_may_run_it:
            passes_on_to_run.add(id(command))
        elif command.program in WRITERS and command.program not in spared:
            dropped += command.inputs
            dropped += [(word.span(), _expands(word)) for word in _text_arguments(command)]

    pieces = []
    position = 0
    for (start, end), expands in sorted(dropped):
        pieces.append(script[position:start])
        if expands:
            pieces += _SUBSTITUTION.findall(script, start, end)
        position = end
    return "".join(pieces) + script[position:]


def _parse(script: str) -> tuple[list[_Command], list[_Span]]:
    """The simple commands, and the comments."""
    commands = [_Command()]
    comments = []
    awaited: list[tuple[_Command, str]] = []
    redirect = ""
    position = 0
    while token := _TOKEN.match(script, position):
        position = token.end()
        command = commands[-1]
        if token["comment"]:
            comments.append(token.span())
        elif token["redirect"]:
            redirect = token[0].lstrip("0123456789")
        elif token["word"]:
            if redirect == "<<<":
                command.inputs.append((token.span(), _expands(token)))
            elif redirect.startswith("<<"):
                awaited.append((command, token[0]))
            elif ">" in redirect:
                command.outputs.append(_name(token[0]))
            elif not redirect and (command.words or not _BEFORE_PROGRAM.fullmatch(token[0])):
                command.words.append(token)
            redirect = ""
        elif token["separator"]:
            commands.append(_Command(is_substituted=token[0] in ("$(", "`") or bool(redirect)))
            redirect = ""
            if token[0] == "|":
                command.piped_to = commands[-1]
            if token[0] == "\n":
                position = _read_here_documents(script, position, awaited)
                awaited.clear()
    return commands, comments


def _read_here_documents(script: str, position: int, awaited: list[tuple[_Command, str]]) -> int:
    """Returns the position after the last of them."""
    for command, written_end in awaited:
        end_word = "".join(split_words(written_end) or ())
        end = re.compile(rf"^\t*+{re.escape(end_word)}\r?$|\Z", re.MULTILINE).search(script, position)
        assert end
        command.inputs.append(((position, end.start()), end_word == written_end))
        position = end.end()
    return position


def _text_arguments(command: _Command) -> list[re.Match[str]]:
    arguments = command.words[1:]
    if command.program in _PRINTERS:
        return arguments
    if command.program not in ("git", "gh"):
        return []
    return [word for flag, word in zip(command.words, arguments, strict=False) if _MESSAGE_FLAG.fullmatch(flag[0])]


def _files_written(command: _Command) -> list[str]:
    if command.program == "tee":
        return command.outputs + [_name(word[0]) for word in command.words[1:]]
    return command.outputs


def _files_run(commands: list[_Command]) -> Iterator[str]:
    for command in commands:
        if command.words and "/" in command.words[0][0]:
            yield command.program
        if _RUNNER.fullmatch(command.program):
            yield from (_name(word[0]) for word in command.words[1:])


def _expands(word: re.Match[str]) -> bool:
    return not (word["end"] or _SINGLE_QUOTED.fullmatch(word[0]))


def _name(word: str) -> str:
    return posixpath.basename(word.strip("'\""))
