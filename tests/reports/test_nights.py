"""Several runs as a trend, and a run against a baseline run, in the formats that are text."""

import csv
import json
import random
from collections import Counter

import pytest

from coder_eval import reports
from tests.project import scripted
from tests.reports.synthetic import PASS, each, write_run

GOOD = each(*["PPPPP"] * 10)
MIDDLING = each(*["PPPFF"] * 10)
BAD = each(*["PFFFF"] * 10)
OUTAGE = each(*["EEEEE"] * 10)


def night(project, name, day, results, minute=0, **options):
    return write_run(project.root / name, results, start_time=f"2027-01-{day:02}T02:{minute:02}:00+00:00", **options)


def terminal(runs):
    return b"".join(reports.render(reports.load(runs), "terminal")).decode()


def falling_nights(project):
    """Over the four nights together, `new` passes more than `old`."""
    news = {"mon": GOOD, "tue": GOOD, "wed": OUTAGE, "thu": BAD}
    return [
        night(project, name, day, {"old": OUTAGE if new is OUTAGE else MIDDLING, "new": new})
        for day, (name, new) in enumerate(news.items(), start=4)
    ]


@pytest.mark.parametrize("format", ["terminal", "md"])
def test_the_verdict_is_that_of_the_latest_night(project, format):
    text = project.cli("report", *falling_nights(project), "-f", format).stdout
    assert "better" not in text
    assert "The latest of 4 runs is thu" in text
    assert "new is worse than old on these 10 tasks: the pass rate went from 60% to 20%" in text
    assert "new is worse than it was in run tue on these 10 tasks: the pass rate went from 100% to 20%" in text
    assert "Many trials have no score: 100 of 100 in wed." in text
    assert "mon to thu" in text
    assert "2 variants, 400 trials" in text


def test_a_slow_fall_shows_against_the_first_night(project):
    runs = [night(project, f"n{n}", n + 1, {"a": each(*["F" * n + "P" * (10 - n)] * 6)}) for n in range(7)]
    headline = reports.load(runs).headline
    assert "It is undecided whether a has changed since run n5" in headline
    assert "a is worse than it was in run n0" in headline


def test_no_command_or_export_pools_a_fall_away(project):
    runs = falling_nights(project)
    gate = project.cli("gate", *runs, "--min-pass-rate", "0.5")
    assert (gate.code, "better" in gate.stdout) == (1, False)
    assert "Gate failed: the pass rate of new is 20%, and has to be at least 50%." in gate.stdout

    summary = json.loads(project.cli("report", *runs, "-f", "json").stdout)
    assert [each["on_these_tasks"]["verdict"] for each in summary["statistics"]["comparisons"]] == ["worse"]
    assert [each["variants"]["new"]["pass_rate"] for each in summary["trend"]] == [1, 1, None, pytest.approx(0.2)]
    assert (summary["tasks_run"], summary["tasks_error"], len(summary["task_results"])) == (400, 100, 400)
    rows = csv.DictReader(project.cli("report", *runs, "-f", "csv").stdout.splitlines())
    assert Counter(row["run_id"] for row in rows) == dict.fromkeys(("mon", "tue", "wed", "thu"), 100)
    assert b'name="new" tests="50" failures="40"' in b"".join(reports.render(reports.load(runs), "junit"))

    triage = project.cli("triage", *runs).stdout
    assert "5/5 under new in run tue, 1/5 here" in triage
    assert "/mon/" not in triage


@pytest.mark.parametrize(("first", "second", "code"), [(BAD, GOOD, 1), (GOOD, OUTAGE, 3), (OUTAGE, GOOD, 0)])
def test_a_good_night_neither_erases_a_failure_nor_covers_an_outage(project, first, second, code):
    runs = [night(project, "mon", 4, {"a": first}), night(project, "tue", 5, {"a": second})]
    outcome = project.cli("gate", *runs, "--min-pass-rate", "0.9")
    assert (outcome.code, "a, over all the runs" in outcome.stdout) == (code, first is BAD)


def test_a_rerun_after_an_outage_of_most_tasks_is_no_new_night(project):
    runs = [night(project, "first", 4, {"a": each(*"EEP")}), night(project, "rerun", 5, {"a": each(*"PP")})]
    assert "3 of 3 scored" in reports.load(runs).headline


def test_shards_of_runs_that_overlap_in_time_are_told_apart_by_their_id(project):
    for task in "ab":
        project.task(task, agent=scripted("touch out.txt"))
    folders = []
    for run_id, index in (("x", 1), ("y", 2), ("y", 1), ("x", 2)):
        folders.append(project.root / run_id / str(index))
        project.cli("run", "tasks", "--shard", f"{index}/2", "--run-dir", folders[-1], env={"GITHUB_RUN_ID": run_id})
    assert [(each.name, len(each.runs)) for each in reports.load(folders).trend] == [("x", 2), ("y", 2)]


@pytest.mark.parametrize("layout", ["{day}/shard-{index}", "{day}-shard-{index}"])
@pytest.mark.parametrize("seed", range(4))
def test_shards_are_grouped_by_their_night_even_if_some_are_absent(project, layout, seed):
    rng = random.Random(seed)
    runs = []
    scored = {}
    for day, name in enumerate(("mon", "tue", "wed"), start=4):
        present = rng.sample((1, 2, 3), rng.choice((2, 3)) if seed else 3)
        scored[name] = 2 * len(present)
        for minute, index in enumerate(present):
            folder = layout.format(day=name, index=index)
            runs.append(night(project, folder, day, {"a": each(*"PPPPPP")}, minute, shard=(index, 3)))
    rng.shuffle(runs)
    report = reports.load(runs)
    assert {one.name: one.rates["a"].scored for one in report.trend} == scored
    rows = csv.DictReader(b"".join(reports.render(report, "csv")).decode().splitlines())
    assert Counter(row["run_id"] for row in rows if row["status"]) == scored


def test_the_notes_name_no_trial_of_an_earlier_night(project):
    runs = [night(project, "mon", 4, {"a": each("P-", "--")}), night(project, "tue", 5, {"a": each("P", "P")})]
    assert "did not run" not in terminal(runs)


def test_a_killed_run_says_so_and_claims_no_time(project):
    text = terminal(night(project, "mon", 4, {"a": each("P-")}, end_time=None))
    assert text.startswith("mon: 1 task, 1 variant, 2 trials\n")
    assert "Run mon was killed before it ended" in text


def test_tasks_are_listed_in_the_order_of_their_numbers(project):
    text = terminal(night(project, "mon", 4, {"a": {"t-10": "PF-", "t-2": "PF-"}}))
    assert text.index("a/t-2/01") < text.index("a/t-10/01")
    assert "a/t-2/02, a/t-10/02" in text


def test_a_rerun_of_a_few_tasks_and_more_repeats_are_no_new_night(project):
    kept = PASS | {"started_at": "2027-01-04T02:00:01+00:00"}
    first = night(project, "first", 4, {"a": each([kept], [kept], "E")})
    rerun = night(project, "rerun", 5, {"a": {"t2": "P"}})
    extended = night(project, "extended", 6, {"a": each([kept, "F"], [kept, "F"])})
    report = reports.load([first, rerun, extended])
    assert not report.trend
    assert "3 of 5 scored" in report.headline


@pytest.mark.parametrize("command", [("report", "-f", "md"), ("report", "-f", "terminal"), ("gate",)])
def test_every_task_that_fell_is_named(project, command):
    before = night(project, "before", 4, {"a": each(*["P" * 10] * 17, prefix="task-")})
    after = night(project, "after", 5, {"a": each(*["F" * 10] * 15, "P" * 9 + "F", "P" * 10, prefix="task-")})
    text = project.cli(*command, after, "--baseline", before).stdout
    lines = text.partition("Tasks that fell since before")[2].replace("|", " ").splitlines()
    rows = [line.split() for line in lines if line.endswith(("regression", "luck", "regression  ", "luck  "))]
    assert [row[0] for row in rows] == [f"task-{number}" for number in range(16)]
    assert [row[-1] for row in rows] == ["regression"] * 15 + ["luck"]
    assert "8 more tasks fell" in text


@pytest.mark.parametrize(
    ("now", "flags", "line"),
    [
        (each(*["PPFFF"] * 10), (), "Gate failed: a is worse than it was in run mon."),
        (each(*["PPFFF"] * 10), ("--max-regression", "0.05"), "Gate failed: a is over 5 points worse than it was in"),
        (each("PFFFF", *["PPPPP"] * 9), ("--max-regression", "0.05"), "too small to tell whether a is over 5 points"),
        (each(*["PPEEE"] * 10), (), "Gate undecided: the trials with no score could hide a regression of a."),
        (each("PPPPP"), (), "Gate undecided: too few of the baseline's tasks could be compared for a."),
        (OUTAGE, (), "Gate undecided: no task was scored under both a and a in run mon."),
        (GOOD, ("--min-scored", "6"), "Gate undecided: a has fewer than 6 scored trials of 10 tasks."),
    ],
)
def test_the_gates_line_says_what_happened(project, now, flags, line):
    before = night(project, "mon", 4, {"a": GOOD})
    after = night(project, "tue", 5, {"a": now})
    assert line in project.cli("gate", after, "--baseline", before, *flags).stdout.splitlines()[-1]
