"""Notices a disk that was full at any time during a trial. What fails then is nobody's result."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

from anyio.to_thread import run_sync

from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.free_space import LowestSpace, free_bytes
from coder_eval.executor.trial.result import status_of
from coder_eval.executor.trial.values import AgentWork, Grades, TrialSetup
from coder_eval.records import Status

_ALMOST_NO_SPACE = 1 << 20
_LITTLE_SPACE = 1 << 30
"""One command can fill this much and free it again between two samples."""
_COMPLAINT = re.compile(r"no space left on device|ENOSPC|disk quota exceeded|disk is full", re.IGNORECASE)


class DiskWatch:
    def __init__(self, setup: TrialSetup, context: RunContext) -> None:
        folders = [context.host.scratch]
        # Any other workspace is in the scratch folder.
        if setup.site.workspace:
            folders.insert(0, setup.site.workspace)
        self._setup = setup
        self._sampler = context.space_sampler
        self._lowest = LowestSpace(tuple(folders))

    def sampling(self) -> AbstractContextManager[None]:
        return self._sampler.sampling(self._lowest)

    async def check(self, work: AgentWork, grades: Grades) -> None:
        """Raises the error of a full disk if the agent or a grader may have failed only because it could not write."""
        status, _ = status_of(self._setup, work, grades)
        if status is Status.SUCCESS:
            return
        lowest = self._lowest
        for folder in (*lowest.folders, self._setup.logs):
            lowest.note(folder, free_bytes(folder))
        # The words alone are no evidence: a task can be about them, and an agent can print them.
        if lowest.free_bytes >= _LITTLE_SPACE:
            return
        if lowest.free_bytes < _ALMOST_NO_SPACE or await run_sync(_has_complaint, work, grades):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(lowest.fullest))


def _has_complaint(work: AgentWork, final: Grades) -> bool:
    return any(_COMPLAINT.search(text) for text in _outputs(work, final) if text)


def _outputs(work: AgentWork, final: Grades) -> Iterator[str | None]:
    yield work.stderr
    for turn in work.iterations:
        yield turn.agent_output
        yield turn.crash_reason
        for call in turn.commands:
            yield call.result_summary
    for grades in (*work.grades.values(), final):
        for result in grades.results:
            yield result.details
            yield result.error
