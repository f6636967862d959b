"""The tasks that pass less often than they did in the baseline run."""

from collections.abc import Iterable, Mapping

from attrs import frozen

from coder_eval.reports.analysis.comparisons import Comparison
from coder_eval.reports.analysis.rates import Tally
from coder_eval.reports.analysis.sides import Sides, scored_pairs
from coder_eval.text import natural_order


@frozen(kw_only=True)
class Fall:
    task_id: str
    variant: str
    before: Tally
    after: Tally
    is_sure: bool
    """The task's own test shows the fall."""

    @property
    def example(self) -> str:
        """The name of a trial that failed."""
        return next(trial.name for trial in self.after.trials if trial.outcome == "failed")


def falls_in(comparisons: Iterable[Comparison], sides: Mapping[str, Sides]) -> list[Fall]:
    """The sure ones come first, and then the largest."""
    falls = []
    for comparison in comparisons:
        sure = {change.task_id for change in comparison.fallen_tasks}
        for task, (old, new) in scored_pairs(sides[comparison.variant]).items():
            if new.rate < old.rate:
                fall = Fall(task_id=task, variant=comparison.variant, before=old, after=new, is_sure=task in sure)
                falls.append(fall)
    falls.sort(key=lambda fall: (not fall.is_sure, fall.after.rate - fall.before.rate, natural_order(fall.task_id)))
    return falls
