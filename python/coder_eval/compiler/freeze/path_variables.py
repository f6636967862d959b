"""Finds the variables that a task's paths use. Its graders get them, since their scripts build the same paths."""

import re
from collections.abc import Iterable
from typing import Any

from coder_eval.compiler.diagnostics.places import Document
from coder_eval.plan.inputs import strings_in
from coder_eval.variables import SET_BY_THE_SANDBOX, names_in

_PATH_KEYS = frozenset(
    {
        "compose_file",
        "directory",
        "dockerfile_path",
        "extra_mounts",
        "file",
        "files",
        "initial_prompt_file",
        "path",
        "paths",
        "readable",
        "system_prompt_file",
        "writable",
    }
)
_HOST_VARIABLE = re.compile(r"\$\{?(?!TASK_DIR|REFERENCE_DIR|row\.)[A-Za-z_]")
_STARTS_A_PATH = re.compile(r"""(?<![^\s"'=])\$\{?(\w+)(?::-[^}]*)?\}?"?/""")


def path_variables_in(document: Document) -> set[str]:
    if not _HOST_VARIABLE.search(document.text):
        return set()
    return path_variables([document.data])


def path_variables(values: Iterable[Any]) -> set[str]:
    """`values` are as they were written, before their paths were anchored."""
    names: set[str] = set()
    for key, text in strings_in(list(values)):
        name = next((step for step in reversed(key) if isinstance(step, str)), None)
        if name in _PATH_KEYS:
            names.update(names_in(text))
        elif name == "command":
            names.update(_STARTS_A_PATH.findall(text))
    return names - SET_BY_THE_SANDBOX - {"row"}
