"""The rewards of a whole trial, which Harbor makes from those of its steps."""

from collections.abc import Sequence
from statistics import fmean

from attrs import evolve

from coder_eval.criteria.base import Criterion
from coder_eval.criteria.commands.harbor_verifier import HarborVerifier
from coder_eval.criteria.commands.harbor_verifier.rewards import MAIN_KEY, score_of
from coder_eval.records import CriterionResult
from coder_eval.task import Task


def with_reward_settings(task: Task) -> Task:
    """The task, with its `reward` applied to each of its verifiers."""
    reward = task.reward
    if reward is None:
        return task

    def applied(criteria: Sequence[Criterion]) -> tuple[Criterion, ...]:
        return tuple(each.with_settings(reward) if isinstance(each, HarborVerifier) else each for each in criteria)

    steps = tuple(step.model_copy(update={"success_criteria": applied(step.success_criteria)}) for step in task.steps)
    return task.model_copy(update={"steps": steps, "success_criteria": applied(task.success_criteria)})


def trial_rewards(task: Task, results: Sequence[CriterionResult]) -> dict[str, float]:
    """Each reward's mean over the verifiers that count and gave any. One that a verifier lacks is 0 there."""
    return _mean_rewards([result for _, result in _counted_verifiers(task, results)])


def combined_result(task: Task, results: Sequence[CriterionResult]) -> CriterionResult | None:
    """One result in place of those of all the verifiers, if `reward.steps` asks for that and any of them ran."""
    counted = _counted_verifiers(task, results)
    if not counted or not task.combines_rewards:
        return None
    verifier, last = counted[-1]
    if not last.rewards:
        return last  # Its tests hung or gave nothing, which fails the trial.
    rewards = trial_rewards(task, results)
    if verifier.key != MAIN_KEY:
        rewards.setdefault(verifier.key, 0.0)
    return evolve(last, score=round(score_of(rewards, verifier.key, verifier.out_of), 12))


def _counted_verifiers(task: Task, results: Sequence[CriterionResult]) -> list[tuple[HarborVerifier, CriterionResult]]:
    """`results` has one for each of the task's criteria, or none at all."""
    counted = []
    for criterion, result in zip(task.all_criteria, results, strict=False):
        if isinstance(criterion, HarborVerifier) and criterion.gating and result.score is not None:
            counted.append((criterion, result))
    if task.reward and task.reward.steps == "final":
        return counted[-1:]
    return counted


def _mean_rewards(results: Sequence[CriterionResult]) -> dict[str, float]:
    given = [result.rewards for result in results if result.rewards]
    names = sorted({name for rewards in given for name in rewards})
    return {name: fmean(rewards.get(name, 0.0) for rewards in given) for name in names}
