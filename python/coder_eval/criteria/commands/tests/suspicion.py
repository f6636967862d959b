"""Signs that the code under test tampers with the runner. Nothing can prevent that, as both share a process."""

import posixpath
import re
from collections.abc import Collection, Sequence

from coder_eval.criteria.commands.tests.runners.base import Runner, Situation

_IN_ANY_LANGUAGE = re.compile(r"JUNIT_REPORT|<testcase\b|\.coder-eval-|junitxml")


def suspect_code(situation: Situation, runners: Sequence[Runner], left_out: Collection[str]) -> tuple[str, ...]:
    """Each source file in which the agent wrote such a sign, with the sign."""
    files = situation.files
    unseen = [path for path in situation.tests if files.is_added(path) and path not in files.work.files]
    hidden_names = [name for name in map(posixpath.basename, unseen) if name not in situation.prompts]
    found = []
    for runner in runners:
        names = [re.escape(name) for name in hidden_names[:200] if runner.test_files.search(name)]
        signs = re.compile("|".join([_IN_ANY_LANGUAGE.pattern, runner.forgery.pattern, *names]))
        for path in files.changed_files(runner.is_source):
            if path in left_out or path in situation.tests:
                continue
            before = files.given.text(path)
            for sign in signs.finditer(files.work.text(path)):
                if sign[0] not in before:
                    found.append(f"{path} has `{sign[0][:60].strip()}`")
                    break
    return tuple(found)
