"""A whole run: lock a directory, check the machine, work out what is left to do, and do it."""

import signal
import threading
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import anyio
from attrs import evolve

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.input_texts import keep_input_texts, under_test
from coder_eval.executor.job import Job, RegradeJob, ReuseJob, RunJob, cells_of
from coder_eval.executor.local import Executor, LocalExecutor
from coder_eval.executor.locations import folders_outside, hidden_paths, link_latest, lock_run_dir
from coder_eval.executor.machine.context import RunContext, open_context
from coder_eval.executor.machine.control_store import copy_run_controls
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options, checked
from coder_eval.executor.resume import PendingWork, pending_work
from coder_eval.executor.rounds import Rounds, with_rounds_of
from coder_eval.executor.run_records import close_record, open_spend_log, opening_record, resume_options
from coder_eval.executor.schedule import Scheduler
from coder_eval.executor.trial.files import set_aside
from coder_eval.plan import Cell, Plan
from coder_eval.records import FORMAT_VERSION
from coder_eval.rundir import EXECUTION, PLAN, RunDir, write_record
from coder_eval.text import counted

INTERRUPTED = "interrupted"
_MOST_MACHINE_CHANGES = 5
_MOST_STOP_REASONS = 5
_FOR_TRIALS_ALONE = ("template", "reference", "helper")
"""The kinds of input that finding the settings does not read."""
_COMPILE_AGAIN = "Compile it again."


def execute(plan: Plan, options: Options, observer: Observer | None = None, *, plan_file: Path | None = None) -> RunDir:
    """Raises `BadInput` if nothing could run. Why some trials did not is in the run's `execution.stop_reason`."""
    env = load_environment()
    options = checked(options, plan, env)
    with lock_run_dir(options, env) as path:
        options = resume_options(path, options)
        hidden = [*hidden_paths(path, env), *folders_outside(plan, path, resume=options.resume)]
        hidden += [other.resolve() for other in (plan_file, options.reuse, options.replay) if other]
        run = RunDir(path, plan, opening_record(path, options))
        if options.replay and plan.until_decided:
            run = with_rounds_of(RunDir.open(options.replay), run)
        return anyio.run(_execute, run, options, env, tuple(hidden), observer or Observer())


async def _execute(
    run: RunDir, options: Options, env: Mapping[str, str], hidden: tuple[Path, ...], observer: Observer
) -> RunDir:
    cells = cells_of(run.trials)
    async with open_context(run.plan, options, env, hidden, observer) as context:
        # Most trials of a resume or a reuse need no copy of their files, and which ones do is not known yet.
        only_check = _FOR_TRIALS_ALONE if options.resume or options.reuse else ()
        context.snapshot.take(_inputs_of(cells), _COMPILE_AGAIN, only_check=only_check)
        async with _open_executor(context, run.path) as executor:
            await executor.find_settings(cells)
            pending = pending_work(run, options, executor)
            working = cells_of(job.trial for job in pending.jobs if not isinstance(job, ReuseJob))
            context.snapshot.take([*_inputs_of(working), *under_test(run.plan, cells)], _COMPILE_AGAIN)
            running = [job.trial.cell for job in pending.jobs if isinstance(job, RunJob)]
            grading = [job.trial.cell for job in pending.jobs if options.graded and not isinstance(job, ReuseJob)]
            await executor.preflight(running, grading)
            _note_unenforced_network(executor, [*running, *grading], observer)
            _note_machine_changes(pending, observer)

            run, spent_usd = begin(run, context, options.max_parallel or executor.default_parallel(cells))
            context.providers.spending.total_usd = spent_usd
            if options.resume:
                for job in filter(_replaces_the_attempt, pending.jobs):
                    set_aside(*job.trial.folders(run.path))
            if options.reuse:
                copy_run_controls(options.reuse, run.path)
            keep_input_texts(run.path, cells, context.snapshot, context.providers.secrets)
            link_latest(run.path, env)
            rounds = None
            if run.plan.until_decided and not options.replay:
                rounds = Rounds(run, pending.jobs, observer)
            stop_reason = await work_through(run, context, pending, executor, rounds)
            if rounds:
                run = rounds.run
        return close_record(run, context, stop_reason)


def _inputs_of(cells: Iterable[Cell]) -> list[int]:
    return [index for cell in cells for index in cell.agent.inputs + cell.grading.inputs]


def _open_executor(context: RunContext, run_dir: Path) -> AbstractAsyncContextManager[Executor]:
    if not context.options.ray:
        return nullcontext(LocalExecutor(context, run_dir))
    if not find_spec("ray"):
        raise BadInput("--ray needs Ray; install coder-eval with its `ray` extra")
    from coder_eval.executor.cluster import join_cluster

    return join_cluster(context, run_dir)


def _note_machine_changes(pending: PendingWork, observer: Observer) -> None:
    for change, count in pending.machine_changes.most_common(_MOST_MACHINE_CHANGES):
        observer.note(f"{counted(count, 'finished trial')} will run again, because {change}")


def _replaces_the_attempt(job: Job) -> bool:
    return not isinstance(job, RegradeJob) or job.prior.run_id is not None


def begin(run: RunDir, context: RunContext, parallel: int) -> tuple[RunDir, float]:
    """Writes the run's own files, and returns it with the dollars that it has spent so far.

    Each step leaves a directory that can be resumed.
    """
    context.providers.spending.log, spent_usd = open_spend_log(run)
    execution = evolve(run.execution, format_version=FORMAT_VERSION, max_parallel=parallel)
    run.plan.write(run.path / PLAN)
    write_record(run.path / EXECUTION, execution)
    return evolve(run, execution=execution), spent_usd


async def work_through(
    run: RunDir, context: RunContext, pending: PendingWork, executor: Executor, rounds: Rounds | None = None
) -> str | None:
    """Does the jobs, or those that the rounds ask for, and returns why some of them were not done."""
    observer = context.observer
    spending = context.providers.spending
    parallel = run.execution.max_parallel
    if rounds:
        observer.until_decided("the baseline of each" if len(run.plan.own_baselines) > 1 else run.plan.baseline)
    observer.began(run.path, kept=pending.kept, pending=len(pending.jobs), parallel=parallel, spending=spending)
    scheduler = Scheduler(executor.work, pending, parallel, context.options, spending, observer)
    async with _until_interrupted(observer) as interrupted:
        if rounds:
            await rounds.work_through(scheduler)
        else:
            await scheduler.run(pending.jobs)
    if interrupted.is_set():
        return INTERRUPTED
    return "; ".join(scheduler.stop_reasons[:_MOST_STOP_REASONS]) or None


@asynccontextmanager
async def _until_interrupted(observer: Observer) -> AsyncIterator[anyio.Event]:
    """The first signal cancels the body, which ends the trials cleanly. A second one ends the process."""
    interrupted = anyio.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    signals = [signal.SIGINT, signal.SIGTERM]
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    if not under_nohup:
        signals.append(signal.SIGHUP)

    async def listen(receiver: AsyncIterator[signal.Signals], body: anyio.CancelScope) -> None:
        async for number in receiver:
            if interrupted.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            interrupted.set()
            observer.note("stopping; press Ctrl-C again to quit at once")
            body.cancel()

    with anyio.open_signal_receiver(*signals) as receiver:
        async with anyio.create_task_group() as group:
            with anyio.CancelScope() as body:
                group.start_soon(listen, receiver, body)
                yield interrupted
            group.cancel_scope.cancel()


def _note_unenforced_network(executor: Executor, cells: Iterable[Cell], observer: Observer) -> None:
    for cell in cells:
        for setting in executor.settings(cell):
            if setting.agent.network_unenforced:
                observer.note(
                    "warning: a task with `prepare` is to reach only its model, and the isolation here "
                    f"({setting.agent.isolation}) blocks the network only in part. Install bubblewrap or use the "
                    "`docker` driver to enforce it."
                )
                return
