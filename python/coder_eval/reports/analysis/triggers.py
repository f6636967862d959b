"""How well skills trigger, from the trials whose criteria say which skill should fire and which should not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from attrs import evolve, frozen

from coder_eval.plan import Need
from coder_eval.reports.analysis.rates import PassRate, Tally, pass_rate_of
from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.trials import Cells, TrialSummary

_PROMPT_LIMIT = 300


@frozen(kw_only=True)
class TriggerRates:
    """In both rates, `passed` counts the trials in which the skill fired. A rate without prompts is None."""

    recall: PassRate | None
    """On the prompts that should trigger it."""
    false_triggers: PassRate | None
    """On the prompts that should not."""


@frozen(kw_only=True)
class Mistrigger:
    """A prompt on which a skill was missed, or fired although it should not have."""

    task_id: str
    prompt: str
    skill: str
    should_trigger: bool
    wrong: int
    scored: int
    fired_instead: Mapping[str, int]
    """For a miss, the trials in which each other skill fired."""


@frozen(kw_only=True)
class Confusion:
    """One cell of the confusion table. A trial in which several skills fired counts under each."""

    expected: str | None
    """None for the prompts that expect no skill."""
    fired: str | None
    trials: int


@frozen(kw_only=True)
class Triggers:
    """One variant's results."""

    overall: TriggerRates
    skills: Mapping[str, TriggerRates]
    mistakes: tuple[Mistrigger, ...]
    confusion: tuple[Confusion, ...]
    undescribed: tuple[str, ...]
    """The skills whose description the harness cut or never showed, in any of these trials."""


class _Check(NamedTuple):
    """One `skill_triggered` criterion of one task, with each trial in which it was evaluated."""

    skill: str
    should_trigger: bool
    fired: list[TrialSummary]
    silent: list[TrialSummary]

    @property
    def trials(self) -> list[TrialSummary]:
        return self.fired + self.silent

    @property
    def tally(self) -> Tally:
        fired = [evolve(trial, outcome="passed", crashed_earlier=False) for trial in self.fired]
        silent = [evolve(trial, outcome="failed") for trial in self.silent]
        return Tally.of(fired + silent)


def triggers_of(cells: Cells) -> dict[str, Triggers]:
    """By variant. A variant without the skills under test has no entry."""
    found = {}
    for variant, tasks in cells.items():
        by_task = {task: list(_checks_of(trials)) for task, trials in tasks.items()}
        if any(by_task.values()):
            found[variant] = _triggers(by_task)
    return found


def _checks_of(trials: Sequence[TrialSummary]) -> Iterator[_Check]:
    checks: dict[tuple[str, bool], _Check] = {}
    for trial in trials:
        if not trial.scored or not trial.skills_given:
            continue
        results = [each for each in trial.criteria if each.criterion_type == "skill_triggered"]
        if not results:
            continue
        cell = trial.planned.cell
        lacking = {need.name for need in cell.needs if not need.given}
        for name, result in zip(_watched_skills(trial), results, strict=False):
            could_fire = result.observed_label == "yes" or Need.name_of_skill(name) not in lacking
            if result.observed_label is None or not could_fire:
                continue
            should_trigger = result.expected_label == "yes"
            check = checks.setdefault((name, should_trigger), _Check(name, should_trigger, [], []))
            group = check.fired if result.observed_label == "yes" else check.silent
            group.append(trial)
    yield from checks.values()


def _watched_skills(trial: TrialSummary) -> list[str]:
    """The skill of each `skill_triggered` criterion, in the order of their results."""
    task = trial.run.plan.written(trial.planned.cell)
    criteria: list[dict[str, Any]] = []
    for stage in (*(task.get("steps") or ()), task):
        criteria += stage.get("success_criteria") or ()
    return [each["skill_name"].rpartition(":")[2] for each in criteria if each["type"] == "skill_triggered"]


def _triggers(by_task: Mapping[str, Sequence[_Check]]) -> Triggers:
    checks = [check for of_task in by_task.values() for check in of_task]
    by_skill = defaultdict(list)
    undescribed: set[str] = set()
    for check in checks:
        by_skill[check.skill].append(check)
        for trial in check.trials:
            undescribed.update(trial.undescribed_skills)
    return Triggers(
        overall=_rates(checks),
        skills={skill: _rates(by_skill[skill]) for skill in sorted(by_skill)},
        mistakes=tuple(sorted(_mistakes(checks), key=lambda each: -each.wrong / each.scored)),
        confusion=_confusion(by_task.values()),
        undescribed=tuple(sorted(undescribed)),
    )


def _rates(checks: Sequence[_Check]) -> TriggerRates:
    wanted = [check.tally for check in checks if check.should_trigger]
    unwanted = [check.tally for check in checks if not check.should_trigger]
    return TriggerRates(
        recall=pass_rate_of(wanted) if wanted else None,
        false_triggers=pass_rate_of(unwanted) if unwanted else None,
    )


def _mistakes(checks: Iterable[_Check]) -> Iterator[Mistrigger]:
    for check in checks:
        wrong = check.silent if check.should_trigger else check.fired
        if not wrong:
            continue
        trial = wrong[0]
        prompt = trial.run.plan.written(trial.planned.cell).get("initial_prompt") or ""
        instead: Counter[str] = Counter()
        if check.should_trigger:
            instead.update(skill for each in wrong for skill in each.skills_used)
        yield Mistrigger(
            task_id=trial.task_id,
            prompt=excerpt(prompt, _PROMPT_LIMIT),
            skill=check.skill,
            should_trigger=check.should_trigger,
            wrong=len(wrong),
            scored=len(check.trials),
            fired_instead=dict(instead.most_common()),
        )


def _confusion(by_task: Iterable[Sequence[_Check]]) -> tuple[Confusion, ...]:
    counts: Counter[tuple[str, str]] = Counter()
    for checks in filter(None, by_task):
        expected = [check.skill for check in checks if check.should_trigger] or [""]
        for trial in checks[0].trials:
            counts.update(product(expected, trial.skills_used or [""]))
    cells = []
    for (wanted, fired), trials in sorted(counts.items()):
        cells.append(Confusion(expected=wanted or None, fired=fired or None, trials=trials))
    return tuple(cells)
