"""A trial's controls: its criteria's verdicts on the starting workspace, and on the reference solution."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import remove_tree
from coder_eval.criteria.base import CannotGrade, Control, Criterion, Trouble, Verdict
from coder_eval.errors import BadInput, Fault, is_disk_full
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.control_store import ControlStore, control_name, digest_of
from coder_eval.executor.trial.agent import run_agent
from coder_eval.executor.trial.commands import run_post_run, run_pre_run
from coder_eval.executor.trial.grading import grade
from coder_eval.executor.trial.refusals import RefusalLog
from coder_eval.executor.trial.sandbox import open_sandbox
from coder_eval.executor.trial.values import FINAL, Grades, Stage, TrialSetup
from coder_eval.harnesses.adapters.builtin import NoAgent, Oracle
from coder_eval.records import CriterionResult
from coder_eval.redaction import redact
from coder_eval.sandboxes.base import Box, StartingState
from coder_eval.sandboxes.temporary import temporary_folder
from coder_eval.sandboxes.workspace.checkpoint import restore_work
from coder_eval.sandboxes.workspace.prepared.views import views_of
from coder_eval.task import Task


class TrialControls:
    """`pre_run` may reset or claim things outside the workspace, so it never runs again while its trial lasts.

    The controls of such a trial start from a copy of the workspace that `pre_run` left.
    """

    def __init__(self, setup: TrialSetup, context: RunContext, store: ControlStore) -> None:
        self._setup = setup
        self._context = context
        self._store = store
        self._may_run_pre_run = store.may_run_pre_run
        self._start: StartingState | None = None
        self._start_cwd = ""
        self._has_servers = False

    async def save_start(self, box: Box) -> None:
        self._may_run_pre_run = False
        self._has_servers = box.servers_running()
        if not self._setup.graded:
            return
        try:
            if box.start is None:
                await box.save_start(box)
        except OSError as error:
            if is_disk_full(error):
                raise
        if box.start:
            self._start = box.start
            self._start_cwd = str(box.cwd)

    async def rebuild_start(self, box: Box) -> None:
        views = views_of(box)
        if views is None:
            await self.take_inputs()
        site = evolve(self._setup.site, workspace=None, prepared_key=views.state.key if views else None)
        setup = evolve(self._setup, site=site)
        runs_pre_run = bool(setup.task.pre_run) and self._may_run_pre_run
        async with self._context.driver(setup.task.sandbox).open(setup.task.sandbox, setup.site) as fresh:
            if runs_pre_run:
                _, fault = await run_pre_run(setup, fresh)
                if fault:
                    raise fault
            await box.save_start(fresh, is_whole=runs_pre_run or not setup.task.pre_run)
            if runs_pre_run:
                await self.save_start(box)
                await run_post_run(setup, fresh)

    async def take_inputs(self) -> None:
        try:
            await self._store.take_inputs(self._setup.trial.cell)
        except BadInput as refusal:
            raise CannotGrade(f"the task's starting workspace is needed, but {refusal}") from None

    async def verdict(self, criterion: Criterion, control: Control, *, fresh: bool = False) -> Verdict | None:
        setup = self._setup
        if not criterion.active:
            return None
        if control == "reference" and setup.task.reference is None:
            return None

        if self._has_servers and not fresh:
            return None  # It would see what the agent has done to the server, so it could not be shared.

        stage, criteria, wanted = _criteria_around(criterion, setup)
        if fresh:
            outcomes = await self._grade(control, stage, _as_far_as(criteria, wanted))
            return _verdict_in(outcomes, wanted)
        name = control_name(self._context.snapshot.plan, setup.trial.cell, setup.task, setup.setting, control, stage)
        async with self._store.open(name) as known:
            if wanted in known:
                return known[wanted]
            outcomes = await self._grade(control, stage, criteria)
            for key, outcome in outcomes.items():
                if isinstance(outcome, Verdict):
                    known.setdefault(key, outcome)
        return _verdict_in(outcomes, wanted)

    async def _grade(
        self, control: Control, stage: Stage, criteria: Mapping[str, Criterion]
    ) -> dict[str, Verdict | Fault]:
        """It is empty if the starting workspace cannot be had."""
        task = self._setup.task
        if task.pre_run and not (self._start or self._may_run_pre_run):
            return {}
        grades = await self._run(_control_task(task, control, stage, tuple(criteria.values())))
        return _outcomes(criteria, grades, self._setup.providers.secrets)

    async def _run(self, task: Task) -> Grades:
        context = self._context
        if self._start:
            task = task.model_copy(update={"pre_run": ()})
        await self.take_inputs()

        async with temporary_folder(context.host.scratch, "control-") as logs:
            setup = self._setup_of_control(task, logs)
            async with open_sandbox(setup, context) as box:
                if self._start:
                    await run_sync(self._restore_start, self._start, box)
                work = await run_agent(setup, box, context)
                grades = Grades()
                if not work.fault:
                    grades = await grade(setup, work, box, context)
                if task.pre_run:
                    await run_post_run(setup, box)
        if work.fault:
            raise work.fault
        return grades

    def _setup_of_control(self, task: Task, logs: Path) -> TrialSetup:
        return evolve(
            self._setup,
            task=task,
            site=evolve(self._setup.site, workspace=None),
            providers=evolve(self._setup.providers, secrets=list(self._setup.providers.secrets)),
            logs=logs,
            replay=None,
            controls=None,
            refusals=RefusalLog(),
            started=time.monotonic(),
        )

    def _restore_start(self, start: StartingState, box: Box) -> None:
        if start.differences:
            start.differences.repeat_in(box.workspace, self._start_cwd, str(box.cwd))
            return
        for entry in box.workspace.iterdir():
            remove_tree(entry)
        restore_work(start.folder, None, (), box.workspace, old_cwd=self._start_cwd, new_cwd=str(box.cwd))


def _criteria_around(criterion: Criterion, setup: TrialSetup) -> tuple[Stage, dict[str, Criterion], str]:
    """The criterion's stage, the criteria that one control grades by their keys, and the key of this one.

    A criterion may use what an earlier one has built, and one sandbox serves them all, so the whole stage is graded.
    A judge costs money, so it is asked alone, and only when its own verdict is wanted.
    """
    for stage in setup.stages:
        criteria = setup.criteria(stage)
        for position, each in enumerate(criteria):
            if each is criterion and criterion.judge:
                return stage, {str(position): criterion}, str(position)
            if each is criterion:
                return stage, _free_criteria(criteria, position), str(position)
    key = digest_of(criterion.model_dump(mode="json"))
    return FINAL, {key: criterion}, key


def _free_criteria(criteria: Sequence[Criterion], wanted: int) -> dict[str, Criterion]:
    chosen = {}
    for position, criterion in enumerate(criteria):
        is_needless_on_host = position > wanted and vars(criterion).get("host")
        if criterion.active and not criterion.judge and not is_needless_on_host:
            chosen[str(position)] = criterion
    return chosen


def _as_far_as(criteria: Mapping[str, Criterion], wanted: str) -> dict[str, Criterion]:
    keys = list(criteria)
    return {key: criteria[key] for key in keys[: keys.index(wanted) + 1]}


def _verdict_in(outcomes: Mapping[str, Verdict | Fault], wanted: str) -> Verdict | None:
    outcome = outcomes.get(wanted)
    if isinstance(outcome, Fault):
        raise outcome
    return outcome


def _control_task(task: Task, control: Control, stage: Stage, criteria: tuple[Criterion, ...]) -> Task:
    """The task as far as the stage, done by a stand-in and then graded by these criteria alone."""
    agent = NoAgent(type="none")
    if control == "reference":
        agent = Oracle(type="oracle")
    steps = task.steps
    if stage is not None:
        steps = steps[: stage + 1]
    ungraded_steps = tuple(step.model_copy(update={"success_criteria": ()}) for step in steps)
    return task.model_copy(update={"agent": agent, "steps": ungraded_steps, "success_criteria": criteria})


def _outcomes(criteria: Mapping[str, Criterion], grades: Grades, secrets: Sequence[str]) -> dict[str, Verdict | Fault]:
    """After an outage, later criteria may have failed only for want of what it kept from them."""
    outcomes: dict[str, Verdict | Fault] = {}
    outage = None
    for index, key in enumerate(criteria):
        outcome = grades.outcomes.get(index)
        if outcome is None:
            outcome = Verdict(score=0.0, error="grading ran out of time", inconclusive=True)
        elif isinstance(outcome, Verdict):
            outcome = _as_stored(outcome, grades.results[index], secrets)
        elif outcome.retryable:
            outage = outage or outcome
        outcomes[key] = outage or outcome
    return outcomes


def _as_compared(trouble: Trouble) -> Trouble:
    """Its texts may quote the reference, and only whether it is the same is ever asked."""
    return Trouble(key=trouble.digest, message="", may_be_work=trouble.may_be_work)


def _as_stored(verdict: Verdict, result: CriterionResult, secrets: Sequence[str]) -> Verdict:
    """The texts are the result's, which quote no reference. Parts are compared by name, so those only lose secrets."""
    parts = []
    for part, stored in zip(verdict.parts, result.parts, strict=True):
        name = redact(part.name.encode(errors="replace").decode(), secrets)
        parts.append(evolve(stored, name=name))
    return Verdict(
        score=round(float(verdict.score), 12),
        details=result.details,
        error=result.error,
        inconclusive=verdict.inconclusive,
        trouble=verdict.trouble and _as_compared(verdict.trouble),
        touched=result.touched,
        parts=tuple(parts),
    )
