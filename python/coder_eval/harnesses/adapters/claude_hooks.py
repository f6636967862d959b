"""Tells from Claude Code's events when a plugin or a hook did not load. The CLI itself carries on without them."""

import re
from typing import Any

from coder_eval.errors import Fault
from coder_eval.harnesses.launch import Turn

_CANNOT_EXECUTE = 126
_NOT_FOUND = 127
_EVENTS_BEFORE_WORK = ("SessionStart", "UserPromptSubmit")
_STDERR_CHARS_SHOWN = 1000

# What Python, Node, Ruby, Perl and the shells print when they cannot load a script, or something that it imports.
_LOAD_FAILURE = re.compile(
    r"can't open file|cannot open|Can't open|Can't locate|Cannot find (module|package)"
    r"|ModuleNotFoundError|ImportError|SyntaxError|IndentationError|LoadError|[Ss]yntax error"
)
_RELATIVE_PATH = re.compile(r": (?!/)[\w.-]+/\S*: ")


def check_loaded(event: dict[str, Any], turn: Turn) -> None:
    """Raises `Fault` if this `system` event says that a plugin or a hook of the task did not load."""
    for error in event.get("plugin_errors", ()):
        plugin, _, source = error.get("plugin", "").partition("@")
        if source != "builtin":
            raise Fault("agent_config_error", f"the harness did not load all of plugin `{plugin}`: {error['message']}")
    if event.get("subtype") == "hook_response" and _did_not_start(event, turn):
        cause = _cause_in(event.get("stderr", ""))
        raise Fault("agent_config_error", f"a `{event.get('hook_event')}` hook could not start: {cause}")


def _cause_in(stderr: str) -> str:
    """The line that names what is missing, without the stack around it."""
    lines = stderr.strip().splitlines() or ["it printed nothing"]
    causes = [line for line in lines if _LOAD_FAILURE.search(line)]
    return (causes or lines)[-1][:_STDERR_CHARS_SHOWN]


def _did_not_start(response: dict[str, Any], turn: Turn) -> bool:
    """False for a hook that started and then failed, or that the agent's changes broke. Such a trial is scored."""
    stderr = response.get("stderr", "")
    lacks_program = response.get("exit_code") in (_CANNOT_EXECUTE, _NOT_FOUND)
    if not lacks_program and not _LOAD_FAILURE.search(stderr):
        return False
    is_untouched = turn.is_first and response.get("hook_event") in _EVENTS_BEFORE_WORK
    names_workspace = str(turn.workspace) in stderr or _RELATIVE_PATH.search(stderr)
    if names_workspace and not is_untouched:
        return False
    names_plugin = any(str(plugin) in stderr for plugin in turn.plugins)
    return lacks_program or names_plugin or is_untouched
