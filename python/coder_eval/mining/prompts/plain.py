"""A prompt that needs no model: the commit's message, and how its tests fail."""

import re
from collections.abc import Sequence

from attrs import frozen

from coder_eval.mining.prompts.fix_text import FixText
from coder_eval.records import Part
from coder_eval.text import clipped

THIN = "thin-prompt"
_FEWEST_WORDS = 12
_FEWEST_WORDS_WITHOUT_FAILURES = 30
_MOST_FAILURES = 6
_MOST_NAMES = 40
_MOST_LINES = 8
_LONGEST_LINE = 300
_LONGEST_MESSAGE = 4000
_TRAILER = re.compile(r"^\s*([\w-]+-by|Change-Id|Claude-Session):.*|^-{5,}$|^.{0,4}Generated with .*", re.I | re.M)
# These lead to the fix, and an agent cannot follow them.
_REFERENCE = re.compile(
    r"[ \t]*\(?\b(fix(e[sd])?|close[sd]?|resolve[sd]?|refs?|see):? +(issue *)?(#\d+|https?://\S+/(issues|pull)/\d+)\)?\.?"
    r"|[ \t]*\((#|issue ?)\d+\)|https?://\S+/(issues|pull|commit|merge_requests)/\S+|\b[0-9a-f]{40}\b",
    re.IGNORECASE,
)
_BUNDLERS_PREFIX = re.compile(r"__vite_ssr_import_\d+__\.|__vi_import_\d+__\.")
_RUST_ERROR = re.compile(r"^error\[E\d+].*\n", re.MULTILINE)
_NOISE = re.compile(
    r"\s*(at \S|❯ |\d+: |stack backtrace|note: run with|Traceback|File \"|goroutine |/\S+:\d+|[-+^~|\s]*$"
    r"|Compiling |FAIL\b|# |(Use|use) -v|warning: |For more information|\[(INFO|WARNING)])"
)


@frozen
class TaskPrompt:
    text: str
    tags: tuple[str, ...]


def message_of(fix: FixText) -> str:
    """The authors' words, without trailers, links to the change, or lines of the fix."""
    paragraphs: dict[str, str] = {}
    for message in fix.change.messages:
        text = _REFERENCE.sub("", _TRAILER.sub("", message.replace("\r", "")))
        for paragraph in re.split(r"\n\s*\n", text):
            paragraphs.setdefault(" ".join(re.findall(r"\w+", paragraph.lower())), paragraph.strip("\n"))
    paragraphs.pop("", None)
    return clipped(fix.without_quotes("\n\n".join(paragraphs.values())), _LONGEST_MESSAGE)


def failures_of(fix: FixText, failing: Sequence[Part]) -> list[str]:
    """What some of the tests say before the fix. Those that say the same are shown once."""
    by_output: dict[str, str] = {}
    for part in failing:
        output = fix.without_quotes(_essence(part.details or ""))
        if output and not fix.quoted_in(part.name):
            by_output.setdefault(output, part.name)
    shown = list(by_output.items())[:_MOST_FAILURES]
    sections = [f"{name[:_LONGEST_LINE]}\n{_indented(output)}" for output, name in shown]

    # When all fail for want of one function, only their names tell what it has to do.
    named = {name for _, name in shown}
    others = [part.name[:_LONGEST_LINE] for part in failing if part.name not in named and not fix.quoted_in(part.name)]
    if sections and others:
        sections.append("These fail too:\n" + _indented("\n".join(others[:_MOST_NAMES])))
    return sections


def _essence(output: str) -> str:
    """The failed assertion and its values, without the stack or the rest of the test. pytest marks those lines."""
    output = _BUNDLERS_PREFIX.sub("", output)
    # Rust prints its warnings first, and each has many lines.
    lines = "".join(_RUST_ERROR.findall(output)).splitlines() or output.splitlines()
    marked = [line[1:].strip() for line in lines if line.startswith(("E   ", ">   "))]
    if marked:
        arguments = [line for line in lines if re.match(r"(?!self)\w+ = (?!<)", line)]
        marked = [*arguments[:2], *marked]
    telling = [line.strip()[:_LONGEST_LINE] for line in marked or lines if not _NOISE.match(line)]
    return "\n".join(list(dict.fromkeys(telling))[:_MOST_LINES])


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def with_requirements(text: str, requirements: Sequence[str]) -> str:
    if not requirements:
        return f"{text}\n"
    listing = "\n".join(f"- {sentence}" for sentence in requirements)
    return f"{text}\n\nThe change will be tested through these, so keep to them:\n\n{listing}\n"


def plain_prompt(fix: FixText, failing: Sequence[Part], requirements: Sequence[str]) -> TaskPrompt:
    message = message_of(fix)
    failures = failures_of(fix, failing)
    sections = ["Make this change to the repository in the current folder."]
    if message:
        sections.append(message)
    if failures:
        sections.append("Tests that you do not have will check it. Today they fail like this:")
        sections += failures

    words = len(message.split())
    is_thin = words < (_FEWEST_WORDS if failures else _FEWEST_WORDS_WITHOUT_FAILURES)
    tags = ("prompt:message", THIN) if is_thin else ("prompt:message",)
    return TaskPrompt(with_requirements("\n\n".join(sections), requirements), tags)
