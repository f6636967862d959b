"""The trials: their order and their folders."""

import os
import random
import re
from collections.abc import Sequence
from itertools import groupby

from coder_eval.compiler.diagnostics.found import refusal
from coder_eval.compiler.diagnostics.places import Flag, Place
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.request import Request
from coder_eval.plan import Cell, Trial, folder_clash

LOGGING_DIR = "${run_dir}/${variant}/${task}/${repeat}"
ARTIFACTS_DIR = LOGGING_DIR + "/artifacts/${task}"
_NAMES = ("run_dir", "variant", "task", "repeat")
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\$(\w+)")


def lay_out(cells: Sequence[Cell], request: Request, seed: int) -> tuple[Trial, ...]:
    """Repeat by repeat, tasks shuffled, a task's variants together: a run that is cut short still has pairs."""
    logs = _template("--logging-dir", request.logging_dir or LOGGING_DIR)
    kept = _template("--artifacts-dir", request.artifacts_dir or ARTIFACTS_DIR)
    chance = random.Random(seed)
    tasks = [list(group) for _, group in groupby(cells, key=lambda cell: cell.task_id)]
    trials = []
    for repeat in range(max((cell.repeats for cell in cells), default=0)):
        chance.shuffle(tasks)
        for turn, group in enumerate(tasks):
            # Each variant takes its turn at going first, which matters to caches and rate limits.
            first = (turn + repeat) % len(group)
            for cell in group[first:] + group[:first]:
                if repeat < cell.repeats:
                    names = ("${run_dir}", cell.variant_id, cell.task_id, f"{repeat:02}")
                    trials.append(
                        Trial(
                            cell=cell, repeat=repeat, logging_dir=logs.format(*names), artifacts_dir=kept.format(*names)
                        )
                    )
    if (request.logging_dir or request.artifacts_dir) and (clash := folder_clash(trials)):
        given = {"--logging-dir": request.logging_dir, "--artifacts-dir": request.artifacts_dir}
        place = Place(Flag(" ".join(f"{flag} {text}" for flag, text in given.items() if text)))
        way_out = "give each trial its own folders, with `${variant}`, `${task}` and `${repeat}`"
        raise refusal("folder-clash", clash, place, way_out)
    return tuple(trials)


def _template(flag: str, text: str) -> str:
    """As a format string for the values of `_NAMES`."""
    place = Place(Flag(f"{flag} {text}"))
    first, *rest = _PLACEHOLDER.split(text)
    start = "" if re.match(r"\$\{?run_dir\b", text) else os.path.join(os.getcwd(), os.path.expanduser(first))
    template = _literal(start)
    for braced, bare, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if (name := bare or braced) not in _NAMES:
            message = f"unknown placeholder `{name}`"
            raise refusal("invalid-placeholder", message, place, suggest(name, _NAMES))
        if name == "run_dir" and template:
            raise refusal("invalid-placeholder", "`${run_dir}` must come first", place, "start with it")
        template += f"{{{_NAMES.index(name)}}}{_literal(after)}"
    head, slash, tail = template.partition("/")
    return head + slash + os.path.normpath(tail) if tail.strip("/.") or ".." in tail else head or "/"


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
