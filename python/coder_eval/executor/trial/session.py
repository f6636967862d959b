"""`AgentSession`: the agent's side of a trial while it goes on."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.criteria.early_stop import Watcher
from coder_eval.errors import Fault
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.grading import grade, needs_checkpoint
from coder_eval.executor.trial.values import AgentWork, Grades, Stage, TrialSetup
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.conversation import Conversation
from coder_eval.outcomes import fault_in
from coder_eval.records import Message, ToolCall, Usage
from coder_eval.redaction import redact_record
from coder_eval.rundir import DIFF
from coder_eval.sandboxes.base import Box, Command
from coder_eval.sandboxes.workspace.changes import Baseline
from coder_eval.sandboxes.workspace.undoing import undone_afterwards
from coder_eval.spec.docker import Setup
from coder_eval.spec.network import Network
from coder_eval.task import Step

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.transfers import Transfers


@runtime_checkable
class HasOwnFileSystem(Protocol):
    """What a container's box can do besides."""

    files: "Transfers"

    async def set_up(self, setup: Setup) -> None: ...

    def set_agent_network(self, network: Network | None) -> None: ...

    async def solve(self, script: Path, timeout: float) -> object: ...

    def switch_user(self, user: str | None) -> None: ...

    async def end_leftovers(self) -> None: ...


class AgentSession:
    """Sends prompts, and grades between them. After each, `work` is all that has happened so far."""

    def __init__(
        self, setup: TrialSetup, box: Box, context: RunContext, baseline: Baseline | None, work: AgentWork
    ) -> None:
        self.work = work
        self._setup = setup
        self._box = box
        self._context = context
        self._baseline = baseline
        self._watcher = _watcher_for(setup)

        task = setup.task
        self._conversation = None
        if task.agent.type not in STAND_INS:
            self._conversation = Conversation(
                agent=task.agent,
                limits=task.run_limits,
                box=box,
                providers=setup.providers,
                version=setup.setting.agent.versions.get(task.agent.type),
                log_dir=setup.logs,
                snapshot=context.snapshot.folder,
                checkout=task.sandbox.checkout_folder,
                watch=self._watcher,
                watch_skills=self._watcher.see_skills if self._watcher else None,
                show=self._show if context.observer.live else None,
                changed=self.compare_workspace,
                record=context.options.record,
                replay_dir=setup.replay.logs if setup.replay else None,
                agent_fingerprint=setup.trial.cell.agent.fingerprint,
            )

    @property
    def is_out_of_time(self) -> bool:
        return self._setup.seconds_left(self.work.agent_seconds) == 0

    async def send(self, prompt: str, step: Step | None = None, *, can_answer: bool = False) -> None:
        """`can_answer` says that the user has more to say, so that a question from the agent is no dead end."""
        timeouts = [self._setup.seconds_left(self.work.agent_seconds), step.timeout if step else None]
        if self.work.follows_harbor and not self._conversation:
            timeouts.append(self._setup.task.run_limits.turn_timeout)  # Harbor's oracle has an agent's time.
        timeout = min((seconds for seconds in timeouts if seconds is not None), default=None)
        if step:
            if isinstance(self._box, HasOwnFileSystem):
                self._box.switch_user(step.user)
            for setup in step.setup:
                # The compiler allows these under the `docker` driver alone.
                assert isinstance(self._box, HasOwnFileSystem)
                await self._box.set_up(setup)
            if isinstance(self._box, HasOwnFileSystem):
                self._box.set_agent_network(step.network)
        if self._conversation:
            await self._send_to_agent(self._conversation, prompt, timeout, fresh=bool(step and step.new_conversation))
            excludes_question = self._setup.task.may_ask == "exclude" and not can_answer
            fault = fault_in(self.work.iterations[-1], excludes_question=excludes_question)
            self.work = evolve(self.work, fault=fault)
        elif self._setup.task.agent.type == "oracle":
            await self._apply_reference(step, timeout or math.inf)

    async def _send_to_agent(
        self, conversation: Conversation, prompt: str, timeout: float | None, *, fresh: bool
    ) -> None:
        started = awake_seconds() - conversation.excused_seconds
        try:
            await conversation.send(prompt, timeout=timeout, fresh=fresh)
        finally:
            # A turn that raised was paid for and recorded all the same.
            for iteration in conversation.iterations:
                self._setup.providers.spending.mark_if_incomplete(iteration.token_usage)
            seconds = awake_seconds() - conversation.excused_seconds - started
            self.work = evolve(
                self.work,
                iterations=tuple(conversation.iterations),
                agent_seconds=self.work.agent_seconds + seconds,
                stderr=conversation.stderr,
                early_stop=self._watcher.stop if self._watcher else None,
            )

    async def _apply_reference(self, step: Step | None, timeout: float) -> None:
        task = self._setup.task
        folder = self._setup.site.reference
        if folder is None or task.reference is None:
            raise Fault("task_invalid", "the `oracle` agent needs a `reference`")
        script = task.reference.script
        if step and step.solution:
            script = step.solution

        if script and isinstance(self._box, HasOwnFileSystem):
            await self._box.solve(folder / script, timeout)
        elif script:
            command = Command(argv=("bash", str(folder / script)), role="agent", readable=(folder,))
            await self._box.run(command, timeout)
        elif not any(each.solution for each in task.steps):
            await run_sync(copy_tree, folder, self._box.workspace, TreeFilter())

    async def compare_workspace(self) -> bool:
        """Compares the workspace with how the agent found it, and says whether it differs."""
        if self._baseline:
            changes = await self._baseline.compare(self._setup.logs / DIFF, self._setup.providers.secrets)
            self.work = evolve(self.work, changes=changes.counted, ignored_changes=changes.ignored)
        return bool(self.work.changes)

    async def grade(self, stage: Stage) -> Grades:
        """Leaves nothing behind in the workspace, where the agent would find hidden tests and answers."""
        await self.compare_workspace()
        if needs_checkpoint(self._setup.criteria(stage)):
            async with undone_afterwards(self._box, self._context.host.scratch):
                grades = await grade(self._setup, self.work, self._box, self._context, stage)
        else:
            grades = await grade(self._setup, self.work, self._box, self._context, stage)

        earlier = self.work.grades.get(stage)
        if earlier:
            # A simulated dialog grades the same stage after every turn, and pays for it each time.
            grades = evolve(
                grades,
                judge_usage=Usage.total([earlier.judge_usage, grades.judge_usage]),
                duration_ms=(earlier.duration_ms or 0) + (grades.duration_ms or 0),
            )
        self.work = evolve(self.work, grades={**self.work.grades, stage: grades})
        return grades

    def _show(self, event: ToolCall | Message) -> None:
        redacted, _ = redact_record(event, self._setup.providers.secrets)
        self._context.observer.event(self._setup.trial, redacted)


def _watcher_for(setup: TrialSetup) -> Watcher | None:
    task = setup.task
    if not setup.graded or task.run_limits.stop_early is False:
        return None
    if not any(criterion.armed for criterion in task.success_criteria):
        return None
    return Watcher(task.success_criteria, task.run_limits)
