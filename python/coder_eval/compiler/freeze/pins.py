"""Pins what a task reads from this machine, by digest."""

import os
from functools import cache
from typing import Any

from attrs import evolve

from coder_eval.compiler.diagnostics.places import shown
from coder_eval.compiler.load.project import Project
from coder_eval.plan import Input, InputKind
from coder_eval.spec.base import Mistake

OUTPUTS = (".git", ".venv", ".env", "runs", "plan.json")
"""What an input that is the whole project leaves out, since a run itself changes it."""


class Pins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.inputs: list[Input] = []
        self.pin = cache(self._pin)

    def _pin(self, path: str, kind: InputKind, **rules: Any) -> int:
        """The input's index. Raises `Mistake`."""
        found = Input(path=path, kind=kind, digest="", **rules)
        if path == "." and not found.only:
            found = evolve(found, ignore=(*found.ignore, *OUTPUTS))
        try:
            self.inputs.append(evolve(found, digest=found.measure(self.project.absolute(path))))
        except (OSError, ValueError) as error:
            raise Mistake("unreadable-file", f"`{path}` cannot be read: {error}", "correct it, or ignore it") from None
        return len(self.inputs) - 1

    def folder(self, path: str, kind: InputKind, **rules: Any) -> int:
        if not os.path.isdir(place := self.project.absolute(path)):
            raise Mistake("missing-input", f"`{shown(place)}` is not a folder", "name a folder")
        return self.pin(path, kind, **rules)
