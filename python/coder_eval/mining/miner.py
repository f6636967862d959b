"""Turns candidates into tasks, one at a time: draft, try, write the prompt, audit, keep."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from attrs import Factory, evolve, frozen

from coder_eval._core import remove_tree
from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.mining.change import Change, Unsuitable
from coder_eval.mining.checking import Checker, FixEffect, FixFails, NotChecked, TooSlow
from coder_eval.mining.history import changes, reason_to_skip
from coder_eval.mining.ledger import Entry, Ledger
from coder_eval.mining.prompts.fix_text import FixText
from coder_eval.mining.prompts.interface import requirements
from coder_eval.mining.prompts.plain import TaskPrompt, plain_prompt
from coder_eval.mining.prompts.writer import IssueWriter, NotWritten
from coder_eval.mining.repository import Repository
from coder_eval.mining.setups import Overrides, detect
from coder_eval.mining.writing import EXPERIMENT, TASKS, TaskFolder, task_id_of, write_experiment
from coder_eval.records import Part
from coder_eval.sandboxes.scratch import locked, scratch_folder
from coder_eval.text import clipped, counted, listed

_DRAFT = ".draft"
"""The compiler searches no hidden folder, so a task that is not yet checked is in no run."""
_NO_PROMPT_YET = TaskPrompt("The prompt is written once the tests have run.", ())
_LONGEST_REASON = 4000
_FIRST_RUN_SECONDS = (60, 300)
"""A test may hang until it is fixed, so the longer limit is only for tests that are slow with their fix too."""
_TIME_TO_SPARE = 3
"""A task gives its tests this many times the limit that they first ended in, as trials share the machine."""


@frozen(kw_only=True)
class MineRequest:
    source: str
    output: Path
    limit: int
    since: str | None = None
    overrides: Overrides = Factory(Overrides)
    model: str | None = None
    uses_model: bool = True
    max_parallel: int | None = None


class Progress(Protocol):
    def started(self, number: int, total: int, commit: str, subject: str) -> None: ...

    def step(self, text: str) -> None: ...

    def finished(self, entry: Entry, *, earlier: bool) -> None: ...

    def note(self, text: str) -> None: ...


def mine(request: MineRequest, progress: Progress) -> list[Entry]:
    """What became of each commit, the newest first. Raises `BadInput`, or `KeyboardInterrupt` with all work saved."""
    env = load_environment()
    folder = request.output.resolve()
    if folder.is_file():
        raise BadInput(f"-o takes a folder, and {request.output} is a file")
    with ExitStack() as stack:
        repository = Repository.open(request.source, stack.enter_context(scratch_folder()), env)
        picked = list(_pick(repository, request))
        total = sum(skip is None for _, skip in picked)
        if total < request.limit and repository.is_shallow:
            progress.note("The clone is shallow. `git fetch --unshallow` brings the rest of its history.")
        if not picked:
            return []
        writer = IssueWriter.find(request.model, env) if request.uses_model else None
        if writer:
            progress.note(f"{writer.model} writes the prompts, and is sent each change. --no-model turns that off.")

        (folder / TASKS).mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(locked(folder / TASKS))
        except BlockingIOError:
            raise BadInput(f"another `mine` is writing to {request.output}; wait for it to end") from None
        if not (folder / EXPERIMENT).exists():
            write_experiment(folder, repository)
        entries = list(_Miner(request, folder, env, writer, progress).work_through(picked, total))
        if writer and writer.spent_usd:
            progress.note(f"The prompts cost ${writer.spent_usd:.2f}.")
        return entries


def _pick(repository: Repository, request: MineRequest) -> Iterator[tuple[Change, str | None]]:
    """The newest candidates, and among them the changes that are skipped, each with the reason."""
    candidates = 0
    for change in changes(repository, request.since):
        skip = reason_to_skip(change)
        yield change, skip
        candidates += skip is None
        if candidates == request.limit:
            return


class _Miner:
    def __init__(
        self, request: MineRequest, folder: Path, env: Mapping[str, str], writer: IssueWriter | None, progress: Progress
    ) -> None:
        self._overrides = request.overrides
        self._tasks = folder / TASKS
        self._env = env
        self._writer = writer
        self._progress = progress
        self._ledger = Ledger(folder)
        self._checker = Checker(env, request.max_parallel, progress.note)

    def work_through(self, picked: list[tuple[Change, str | None]], total: int) -> Iterator[Entry]:
        number = 0
        for change, skip in picked:
            entry = Entry(commit=change.commit.id, subject=change.subject, outcome="skipped", reason=skip)
            earlier = None
            if not skip:
                number += 1
                self._progress.started(number, total, entry.commit, entry.subject)
                earlier = self._ledger.settled(entry.commit, self._overrides)
                entry = earlier or self._try(change, evolve(entry, overrides=self._overrides))
            self._ledger.add(entry)
            self._progress.finished(entry, earlier=earlier is not None)
            yield entry

    def _try(self, change: Change, entry: Entry) -> Entry:
        task_id = task_id_of(change)
        if (self._tasks / task_id).exists():
            return evolve(entry, outcome="kept", task_id=task_id)
        draft = self._tasks / _DRAFT
        try:
            prompt = self._make_task(change, draft)
            draft.rename(self._tasks / task_id)
        except NotChecked as problem:
            return evolve(entry, outcome="unchecked", reason=clipped(str(problem), _LONGEST_REASON))
        except Unsuitable as problem:
            return evolve(entry, outcome="dropped", reason=clipped(str(problem), _LONGEST_REASON))
        finally:
            remove_tree(draft)
        return evolve(entry, outcome="kept", task_id=task_id, tags=prompt.tags)

    def _make_task(self, change: Change, draft: Path) -> TaskPrompt:
        self._progress.step("preparing, and running its tests without and with its fix")
        try:
            folder, effect = self._draft(change, draft)
        except FixFails:
            change = Change(change.repository, change.commit, needs_dependencies=True)
            if not change.given_files:
                raise
            self._progress.step(f"trying again with the dependencies of its own {listed(change.given_files)}")
            folder, effect = self._draft(change, draft)
        folder.test_seconds *= _TIME_TO_SPARE

        self._progress.step(f"the fix makes {counted(len(effect.fixed), 'test')} pass; writing the prompt")
        folder.write_task(_NO_PROMPT_YET, with_reference=False)
        prompt = self._prompt(change, self._checker.failures(folder.task_file, effect, folder.reference))

        self._progress.step("repeating and auditing")
        folder.write_task(prompt, excused=effect.excused)
        self._checker.audit(folder.task_file)
        return prompt

    def _draft(self, change: Change, draft: Path) -> tuple[TaskFolder, FixEffect]:
        setup = detect(change, self._overrides)
        for program in setup.programs:
            if not shutil.which(program, path=self._env.get("PATH")):
                raise NotChecked(f"it needs `{program}`, which is not on PATH")
        for seconds in _FIRST_RUN_SECONDS:
            remove_tree(draft)
            folder = TaskFolder(draft, change, setup, seconds)
            folder.write_files()
            folder.write_task(_NO_PROMPT_YET)
            try:
                return folder, self._checker.try_fix(folder.task_file, seconds)
            except TooSlow:
                self._progress.step(f"with its fix, its tests did not end within {seconds} s")
        raise Unsuitable(f"with its fix, its tests do not end within {_FIRST_RUN_SECONDS[-1]} s")

    def _prompt(self, change: Change, failing: list[Part]) -> TaskPrompt:
        fix = FixText(change)
        needed = requirements(fix)
        if self._writer:
            try:
                return self._writer.write(fix, failing, needed)
            except NotWritten as problem:
                self._progress.step(f"using the commit's message, since the model wrote no usable prompt: {problem}")
        return plain_prompt(fix, failing, needed)
