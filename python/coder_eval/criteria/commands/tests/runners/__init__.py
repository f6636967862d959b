"""What is particular to each language's test runners."""

from collections.abc import Collection

from coder_eval.criteria.commands.tests.runners.base import Runner
from coder_eval.criteria.commands.tests.runners.cargo import Cargo
from coder_eval.criteria.commands.tests.runners.go import Go
from coder_eval.criteria.commands.tests.runners.javascript import JavaScript
from coder_eval.criteria.commands.tests.runners.maven import Maven
from coder_eval.criteria.commands.tests.runners.python import Python

RUNNERS: tuple[Runner, ...] = (Python(), JavaScript(), Go(), Cargo(), Maven())


def runners_for(command: str, hidden: Collection[str]) -> tuple[Runner, ...]:
    """The runners that the command or the hidden files point to. If neither points to any, all the runners."""
    found = []
    for runner in RUNNERS:
        if runner.programs.search(command) or any(path.endswith(runner.suffixes) for path in hidden):
            found.append(runner)
    return tuple(found) or RUNNERS
