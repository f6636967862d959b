"""Decides which job starts next: a queue for each model, under one limit and one spending cap."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio
from attrs import Factory, define

from coder_eval.errors import Aborted, is_disk_full
from coder_eval.executor.carry import Backlog
from coder_eval.executor.job import Job, queue_name, trial_name
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.providers.spending import Spending
from coder_eval.records import TrialResult, dollars

BREAKER_LIMIT = 5
"""This many provider errors in a row stop a model's queue."""

_PROVIDER_ERRORS = {
    *("agent_auth_error", "agent_billing_error", "agent_api_error", "agent_rate_limit"),
    *("judge_api_error", "simulator_error"),
}


@define
class Queue:
    name: str
    limit: int
    runs_agents: bool
    """Other work is free, but for judges, which stop by themselves at the cap."""
    jobs: deque[tuple[int, Job]] = Factory(deque)
    running: int = 0
    errors_in_a_row: int = 0
    priced_trials: int = 0
    priced_usd: float = 0.0

    @property
    def usual_cost(self) -> float | None:
        return self.priced_usd / self.priced_trials if self.priced_trials else None

    def learn(self, result: TrialResult) -> None:
        category = result.error_details.error_category if result.error_details else None
        self.errors_in_a_row = self.errors_in_a_row + 1 if category in _PROVIDER_ERRORS else 0
        if category is None and self.runs_agents:
            self.priced_trials += 1
            self.priced_usd += dollars(result.spend)


class Scheduler:
    def __init__(self, todo: Backlog, parallel: int, options: Options, spending: Spending, observer: Observer) -> None:
        self.stop_reasons: list[str] = []
        self._parallel, self._spending, self._observer = parallel, spending, observer
        self._settled_usd = spending.total_usd
        self._changed = anyio.Event()
        queues: dict[str, Queue] = {}
        for position, job in enumerate(todo.jobs):
            if (name := queue_name(job)) not in queues:
                limit, costs = options.model_limits.get(name, parallel), todo.costs.get(name, ())
                queues[name] = Queue(name, limit, job.action == "run", priced_trials=len(costs), priced_usd=sum(costs))
            queues[name].jobs.append((position, job))
        self._queues = list(queues.values())

    async def run(self, work: Callable[[Job], Awaitable[TrialResult]]) -> None:
        async with anyio.create_task_group() as group:
            while True:
                if queue := self._next():
                    queue.running += 1
                    group.start_soon(self._attend, queue, queue.jobs.popleft()[1], work, group.cancel_scope)
                    await anyio.lowlevel.checkpoint()  # so that those started are timed while the rest start
                elif any(queue.running for queue in self._queues):
                    self._changed = anyio.Event()
                    await self._changed.wait()
                else:
                    break
        if not group.cancel_scope.cancel_called and any(queue.jobs for queue in self._queues):
            self._stop(self._cap_reason)

    def _next(self) -> Queue | None:
        if sum(queue.running for queue in self._queues) >= self._parallel:
            return None
        ready = [q for q in self._queues if q.jobs and q.running < q.limit and self._affordable(q)]
        # The queue with the fewest running goes first, so that a slow provider cannot fill every place. Under a
        # spending cap the plan's order does, since the run may well be cut short and needs its pairs.
        fair = self._spending.cap_usd is None
        return min(ready, key=lambda queue: (fair and queue.running, queue.jobs[0][0]), default=None)

    def _affordable(self, queue: Queue) -> bool:
        cap = self._spending.cap_usd
        if cap is None or not queue.runs_agents:
            return True
        if self._spending.exhausted:
            return False
        if queue.usual_cost is None:
            return not queue.running  # one goes ahead alone, to find the price
        expected = self._settled_usd + sum(other.running * (other.usual_cost or 0) for other in self._queues)
        return max(expected, self._spending.total_usd) + queue.usual_cost <= cap

    async def _attend(
        self, queue: Queue, job: Job, work: Callable[[Job], Awaitable[TrialResult]], everything: anyio.CancelScope
    ) -> None:
        try:
            result = await work(job)
        except Aborted as cause:
            self._stop(self._cap_reason if self._spending.exhausted else str(cause))
        except Exception as error:
            if is_disk_full(error):
                self._stop(f"the disk is full ({error}); free some space")
                everything.cancel()
            else:  # it has no new result, and the other trials go on
                self._stop(f"could not {job.action} {trial_name(job.trial)}: {type(error).__name__}: {error!s:.300}")
        else:
            self._observer.finished(job.trial, result)
            self._learn(queue, result)
        finally:
            queue.running -= 1
            self._changed.set()

    def _learn(self, queue: Queue, result: TrialResult) -> None:
        queue.learn(result)
        if queue.jobs and queue.errors_in_a_row >= BREAKER_LIMIT:
            queue.jobs.clear()
            self._stop(f"{queue.name} failed {BREAKER_LIMIT} times in a row: {result.error_message}")
        if queue.runs_agents and self._spending.cap_usd is not None:
            self._settled_usd += dollars(result.spend)
            if queue.jobs and any(part and part.total_tokens and part.total_cost_usd is None for part in result.usages):
                queue.jobs.clear()
                self._stop(
                    f"--max-usd cannot hold, as {result.task_id} used a model that has no price; "
                    "add it to the experiment's `prices`"
                )

    @property
    def _cap_reason(self) -> str:
        return f"the spending cap of ${self._spending.cap_usd:g} does not cover another trial; raise --max-usd"

    def _stop(self, reason: str) -> None:
        if reason not in self.stop_reasons:
            self.stop_reasons.append(reason)
            self._observer.note(f"stopping: {reason}")
