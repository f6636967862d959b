"""Which files a tool call writes, or tries to."""

import re

from coder_eval.records import ToolCall

WRITING_TOOLS = {"Write", "Edit", "MultiEdit", "NotebookEdit"}
_ENVELOPE_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)


def written_paths(call: ToolCall) -> list[str]:
    """As the call spells them. A patch names each of its files, also when a shell command applies it."""
    parameters = call.parameters
    if call.tool_name == "Bash":
        command = str(parameters.get("command"))
        patches = "apply_patch" in command and "*** Begin Patch" in command
        return [path.strip() for path in _ENVELOPE_FILE.findall(command)] if patches else []
    if call.tool_name not in WRITING_TOOLS:
        return []
    named = parameters.get("file_paths") or [parameters.get(key) for key in ("file_path", "notebook_path", "path")]
    return [path for path in dict.fromkeys(map(_text, named)) if path]


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
