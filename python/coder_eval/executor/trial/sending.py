"""Who receives a prompt: a real agent, or one of the two that stand in for it."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import anyio

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.criteria.early_stop import Watcher
from coder_eval.errors import Fault
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.conversation import Conversation
from coder_eval.sandboxes.base import Box, Command
from coder_eval.spec.docker import Setup
from coder_eval.task import Step

Send = Callable[[str, Step | None], Awaitable[None]]


@runtime_checkable
class Container(Protocol):
    """What a box with a file system of its own can do besides."""

    async def set_up(self, setup: Setup) -> None: ...

    async def solve(self, script: Path, timeout: float) -> object: ...


def sender(attempt: Attempt, box: Box) -> Send:
    task, station = attempt.task, attempt.station
    if task.agent.type in STAND_INS:
        return partial(_stand_in, attempt, box)
    armed = station.options.graded and task.run_limits.stop_early is None
    armed = armed and any(criterion.armed for criterion in task.success_criteria)
    watcher = Watcher(task.success_criteria, task.run_limits) if armed else None
    conversation = Conversation(
        agent=task.agent,
        limits=task.run_limits,
        box=box,
        providers=station.providers,
        version=attempt.job.setting.versions.get(task.agent.type),
        log_dir=attempt.logs,
        watch=watcher,
        show=partial(station.observer.event, attempt.job.trial) if station.observer.live else None,
        changed=attempt.note_changes,
        record=station.options.record,
        replay_dir=attempt.job.earlier.logs if attempt.job.earlier else None,
    )
    attempt.iterations = conversation.iterations

    async def send(prompt: str, step: Step | None) -> None:
        fresh = bool(step and step.new_conversation)
        began = awake_seconds() - conversation.excused_seconds
        await conversation.send(prompt, timeout=_timeout(attempt, step), fresh=fresh)
        attempt.agent_seconds += awake_seconds() - conversation.excused_seconds - began
        attempt.early_stop = watcher.stop if watcher else None

    return send


def _timeout(attempt: Attempt, step: Step | None) -> float | None:
    return min((s for s in (attempt.seconds_left, step.timeout if step else None) if s is not None), default=None)


async def _stand_in(attempt: Attempt, box: Box, prompt: str, step: Step | None) -> None:
    """`oracle` applies the reference, and `none` does nothing."""
    if attempt.task.agent.type == "none":
        return
    folder, reference = attempt.site.reference, attempt.task.reference
    if folder is None or reference is None:
        raise Fault("task_invalid", "the `oracle` agent needs a `reference`")
    if script := (step.solution if step else None) or reference.script:
        timeout = _timeout(attempt, step) or math.inf
        if isinstance(box, Container):
            await box.solve(folder / script, timeout)
        else:
            await box.run(Command(argv=("bash", str(folder / script)), role="agent", readable=(folder,)), timeout)
    elif not any(each.solution for each in attempt.task.steps):
        await anyio.to_thread.run_sync(copy_tree, str(folder), str(box.workspace), TreeFilter())
