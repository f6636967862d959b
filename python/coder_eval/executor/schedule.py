"""Decides which job starts next: a queue for each model, under one limit and one spending cap."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import anyio
from attrs import Factory, define

from coder_eval.errors import Aborted, is_disk_full
from coder_eval.executor.job import FreePlace, Job, RunJob, queue_name
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.resume import PendingWork
from coder_eval.outcomes import policy_for
from coder_eval.providers.spending import Spending
from coder_eval.records import TrialResult, dollars

MOST_ERRORS_IN_A_ROW = 5
"""This many provider errors in a row stop a model's queue."""

_FEWEST_PLACES_TO_WAIT = 32
"""A trial that waits for a judge keeps its sandbox, so only this many wait, or as many as there are agents."""

Work = Callable[[Job, FreePlace], Awaitable[TrialResult]]


@define(kw_only=True)
class Queue:
    name: str
    limit: int
    runs_agents: bool
    """Other jobs are free, apart from their judges, which stop by themselves at the cap."""
    jobs: deque[tuple[int, Job]] = Factory(deque)
    """Each with its position in the run's order."""
    running: int = 0
    judging: int = 0
    """The running jobs that only wait for a judge, and so hold no agent's place."""
    errors_in_a_row: int = 0
    priced_trials: int = 0
    priced_usd: float = 0.0

    @property
    def places_held(self) -> int:
        return self.running - self.judging

    @property
    def usual_cost(self) -> float | None:
        return self.priced_usd / self.priced_trials if self.priced_trials else None

    @property
    def next_position(self) -> int:
        position, _ = self.jobs[0]
        return position

    def learn(self, result: TrialResult) -> None:
        error = result.error_details
        if error and policy_for(error.error_category).from_provider:
            self.errors_in_a_row += 1
        else:
            self.errors_in_a_row = 0
        if error is None and self.runs_agents:
            self.priced_trials += 1
            self.priced_usd += dollars(result.spend)


class Scheduler:
    def __init__(
        self, work: Work, pending: PendingWork, parallel: int, options: Options, spending: Spending, observer: Observer
    ) -> None:
        self.stop_reasons: list[str] = []
        self._work = work
        self._parallel = parallel
        self._spending = spending
        self._observer = observer
        self._finished_usd = spending.total_usd
        self._place_freed = anyio.Event()

        queues: dict[str, Queue] = {}
        for job in pending.jobs:
            name = queue_name(job)
            if name not in queues:
                costs = pending.costs.get(name, ())
                queues[name] = Queue(
                    name=name,
                    limit=options.model_limits.get(name, parallel),
                    runs_agents=isinstance(job, RunJob),
                    priced_trials=len(costs),
                    priced_usd=sum(costs),
                )
        self._by_name = queues
        self._queues = list(queues.values())

    async def run(self, jobs: Sequence[Job]) -> bool:
        """Does some or all of the pending jobs, and says whether nothing has stopped the run so far."""
        for position, job in enumerate(jobs):
            self._by_name[queue_name(job)].jobs.append((position, job))
        async with anyio.create_task_group() as group:
            while True:
                queue = self._next_queue()
                if queue:
                    _, job = queue.jobs.popleft()
                    queue.running += 1
                    group.start_soon(self._do, queue, job, group.cancel_scope)
                    # This lets the jobs that have started be timed while the rest start.
                    await anyio.lowlevel.checkpoint()
                elif self._running:
                    self._place_freed = anyio.Event()
                    await self._place_freed.wait()
                else:
                    break
        if not group.cancel_scope.cancel_called and any(queue.jobs for queue in self._queues):
            self._stop(self._cap_reason)
        return not self.stop_reasons

    def stops_before_round(self, expected_usd: float) -> bool:
        """Stops the run if the spending cap does not cover a round of this cost, and says whether it did."""
        cap = self._spending.cap_usd
        if cap is None or self._spending.total_usd + expected_usd <= cap:
            return False
        cost = f"about ${expected_usd:,.2f}"
        self._stop(f"the spending cap of ${cap:g} does not cover another round, of {cost}; raise --max-usd")
        return True

    @property
    def _running(self) -> int:
        return sum(queue.running for queue in self._queues)

    def _next_queue(self) -> Queue | None:
        places_held = sum(queue.places_held for queue in self._queues)
        most_running = self._parallel + max(self._parallel, _FEWEST_PLACES_TO_WAIT)
        if places_held >= self._parallel or self._running >= most_running:
            return None
        ready = [queue for queue in self._queues if self._can_start(queue)]
        if not ready:
            return None
        if self._spending.cap_usd is not None:
            # The run may well be cut short, and the plan's order is what leaves it with pairs.
            return min(ready, key=lambda queue: queue.next_position)
        # The queue with the fewest running goes first, so that a slow provider cannot fill every place.
        return min(ready, key=lambda queue: (queue.places_held, queue.next_position))

    def _can_start(self, queue: Queue) -> bool:
        if not queue.jobs or queue.places_held >= queue.limit:
            return False
        cap = self._spending.cap_usd
        if cap is None or not queue.runs_agents:
            return True
        if self._spending.exhausted:
            return False
        if queue.usual_cost is None:
            # One trial goes ahead alone, to find the price.
            return not queue.running
        running_usd = sum(other.running * (other.usual_cost or 0) for other in self._queues)
        expected_usd = max(self._finished_usd + running_usd, self._spending.total_usd)
        return expected_usd + queue.usual_cost <= cap

    async def _do(self, queue: Queue, job: Job, all_jobs: anyio.CancelScope) -> None:
        is_judging = False

        def free_place() -> None:
            nonlocal is_judging
            if not is_judging:
                is_judging = True
                queue.judging += 1
                self._place_freed.set()

        try:
            result = await self._work(job, free_place)
        except Aborted as cause:
            self._stop(self._cap_reason if self._spending.exhausted else str(cause))
        except Exception as error:
            if is_disk_full(error):
                self._stop(f"the disk is full ({error}); free some space")
                all_jobs.cancel()
            else:
                # This trial gets no new result, and the others go on.
                self._stop(f"could not {job.action} {job.trial.name}: {type(error).__name__}: {error!s:.300}")
        else:
            self._observer.finished(job.trial, result)
            self._learn(queue, result)
        finally:
            queue.running -= 1
            if is_judging:
                queue.judging -= 1
            self._place_freed.set()

    def _learn(self, queue: Queue, result: TrialResult) -> None:
        queue.learn(result)
        if queue.jobs and queue.errors_in_a_row >= MOST_ERRORS_IN_A_ROW:
            queue.jobs.clear()
            self._stop(f"{queue.name} failed {MOST_ERRORS_IN_A_ROW} times in a row: {result.error_message}")
        if not queue.runs_agents or self._spending.cap_usd is None:
            return
        self._finished_usd += dollars(result.spend)
        if queue.jobs and _used_an_unpriced_model(result):
            queue.jobs.clear()
            problem = f"--max-usd cannot hold, as {result.task_id} used a model that has no price"
            self._stop(f"{problem}; add it to the experiment's `prices`")

    @property
    def _cap_reason(self) -> str:
        return f"the spending cap of ${self._spending.cap_usd:g} does not cover another trial; raise --max-usd"

    def _stop(self, reason: str) -> None:
        if reason not in self.stop_reasons:
            self.stop_reasons.append(reason)
            self._observer.note(f"stopping: {reason}")


def _used_an_unpriced_model(result: TrialResult) -> bool:
    return any(usage and usage.total_tokens and usage.total_cost_usd is None for usage in result.usages)
