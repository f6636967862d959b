"""Each harness's way to edit a file, and `changes.diff`, as one kind of diff.

Its lines have no file headers, so the first character alone says what a line is: `+`, `-`, `@`, or else context.
"""

import re
from difflib import unified_diff
from typing import Any, NamedTuple

from coder_eval.records import ToolCall

EDITING_TOOLS = ("Edit", "MultiEdit", "Write")
EDIT_PARAMETERS = ("old_string", "new_string", "edits", "content", "changes", "patchText")
"""The parameters that a call's diffs stand for."""

_MOST_LINE_PAIRS = 250_000
"""Matching lines takes quadratic time, so a larger replacement is shown as all deleted and all added."""
_PATCH_FILE = re.compile(r"\*\*\* (?:Add|Update|Delete) File: (.*)")


class FileDiff(NamedTuple):
    path: str
    lines: list[str]


def of_call(call: ToolCall) -> list[FileDiff]:
    """What the call asked to change. It is empty if the call is no edit, or has a shape that is not known."""
    if call.tool_name not in EDITING_TOOLS:
        return []
    path = str(call.parameters.get("file_path", ""))
    match call.parameters:
        case {"old_string": str(old), "new_string": str(new)}:
            return [FileDiff(path, _replacement(old, new))]
        case {"edits": list(edits)}:
            return _of_edits(path, edits)
        case {"content": str(content)}:
            return [FileDiff(path, _marked("+", content))]
        case {"changes": list(changes)}:
            return _of_changes(changes)
        case {"patchText": str(patch)}:
            return _of_patch(patch)
    if has_diff_as_output(call):
        return [FileDiff(path, _lines(call.result_summary or "")[1:])]
    return []


def has_diff_as_output(call: ToolCall) -> bool:
    """Antigravity tells an edit's text only in its result."""
    return call.tool_name in EDITING_TOOLS and (call.result_summary or "").startswith("@@\n")


def repeats_edit(call: ToolCall) -> bool:
    """Qwen's result is a dump of the edit and of the whole file, which is meant for its own screen."""
    return call.tool_name in EDITING_TOOLS and (call.result_summary or "").startswith('{"fileDiff":')


def of_unified(text: str) -> list[FileDiff]:
    """The files of a diff in git's format. Inside a hunk, `--- x` is the deleted line `-- x` and no header."""
    files: list[FileDiff] = []
    in_hunk = False
    for line in _lines(text):
        if line.startswith("diff --git a/"):
            # The same name follows twice, and may hold spaces.
            names = line.removeprefix("diff --git a/")
            files.append(FileDiff(names[: (len(names) - len(" b/")) // 2], []))
            in_hunk = False
            continue
        if not files:
            files.append(FileDiff(line.removeprefix("--- a/") if line.startswith("--- a/") else "", []))
        if line.startswith("@@"):
            in_hunk = True
        if in_hunk or not line.startswith(("--- ", "+++ ", "new file mode", "deleted file mode")):
            files[-1].lines.append(line)
    return files


def _lines(text: str) -> list[str]:
    if not text:
        return []
    return text.removesuffix("\n").split("\n")


def _marked(mark: str, text: str) -> list[str]:
    return [mark + line for line in _lines(text)]


def _replacement(old: str, new: str) -> list[str]:
    old_lines = _lines(old)
    new_lines = _lines(new)
    if old_lines == new_lines or len(old_lines) * len(new_lines) > _MOST_LINE_PAIRS:
        return _marked("-", old) + _marked("+", new)
    # With this much context there is one hunk, and the three lines before it are headers.
    lines = unified_diff(old_lines, new_lines, n=len(old_lines), lineterm="")
    return list(lines)[3:]


def _of_edits(path: str, edits: list[Any]) -> list[FileDiff]:
    lines: list[str] = []
    for edit in edits:
        if lines:
            lines.append("@@")
        match edit:
            case (
                {"old_string": str(old), "new_string": str(new)}
                | {"oldText": str(old), "newText": str(new)}
                | {"oldString": str(old), "newString": str(new)}
            ):
                lines += _replacement(old, new)
            case _:
                return []
    return [FileDiff(path, lines)]


def _of_changes(changes: list[Any]) -> list[FileDiff]:
    """Codex gives the hunks of an update, and the content of a file that it adds or deletes."""
    files = []
    for change in changes:
        match change:
            case {"path": str(path), "kind": {"type": "add"}, "diff": str(content)}:
                files.append(FileDiff(path, _marked("+", content)))
            case {"path": str(path), "kind": {"type": "delete"}, "diff": str(content)}:
                files.append(FileDiff(path, _marked("-", content)))
            case {"path": str(path), "diff": str(hunks)}:
                files.append(FileDiff(path, _lines(hunks)))
            case _:
                return []
    return files


def _of_patch(patch: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    for line in _lines(patch):
        header = _PATCH_FILE.match(line)
        if header:
            files.append(FileDiff(header[1].strip(), []))
        elif files and not line.startswith("*** End "):
            files[-1].lines.append(line)
    return files
