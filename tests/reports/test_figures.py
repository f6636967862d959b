"""Figures that every report must give truly: calls, cost, time, rounding and what is cut."""

import csv
import io
import random

from coder_eval import reports
from coder_eval.records import Iteration, Timing
from coder_eval.reports.formats.page.packing import Packer
from coder_eval.text import rounded_against
from tests.project import scripted
from tests.reports.synthetic import FAIL, PASS, criterion, each


def text_of(run, form):
    return b"".join(reports.render(reports.load(run), form)).decode()


def rows_of(run):
    return {row["task_id"]: row for row in csv.DictReader(io.StringIO(text_of(run, "csv")))}


def with_turn(**fields):
    return [PASS | {"iterations": (Iteration(iteration=1, user_input="Go.", **fields),)}]


def test_a_sub_agents_calls_are_counted_apart(make):
    run = make({"a": each(with_turn(agent_output="Done.", tool_calls=2, subagent_tool_calls=320))})
    row = rows_of(run)["t0"]
    assert (row["visible_turns"], row["actual_commands"], row["subagent_tool_calls"]) == ("3", "2", "320")


def test_throttled_waiting_is_in_no_phase_and_not_in_the_time_that_variants_are_compared_on(make):
    by_agent = Timing(startup_ms=1000, generation_ms=8000, tool_ms=1000, throttled_ms=6000)
    by_sub_agent = Timing(startup_ms=1000, generation_ms=2000, tool_ms=7000, throttled_ms=6000)
    run = make({"a": each(*(with_turn(duration_seconds=10, timing=timing) for timing in (by_agent, by_sub_agent)))})
    for row in rows_of(run).values():
        assert [float(row[f"{phase}_ms"]) for phase in ("generation", "tool", "throttled")] == [2000, 1000, 6000]
    assert reports.load(run).statistics.variants["a"].mean_seconds == 4


def test_a_trial_of_unknown_cost_makes_the_cost_incomplete_and_the_sign_is_explained(project):
    reply = '{"type": "reply", "id": "r", "usage": {"output": 10, "cost_usd": 0.5}}'
    project.task("priced", agent=scripted(f"touch out.txt; echo '{reply}'"))
    project.task("silent", agent=scripted("touch out.txt"))
    project.task("free", agent={"type": "none"})
    run = project.run()
    complete = {task: row["cost_complete"] for task, row in rows_of(run.run_dir).items()}
    assert complete == {"priced": "True", "silent": "False", "free": "True"}
    assert (run.json("run.json")["cost_complete"], run.json("run.json")["tasks_cost_incomplete"]) == (False, 1)
    assert "≥$0.500 spent" in run.stdout
    assert "≥ is a lower bound" in " ".join(run.stdout.split())


def test_rounding_never_crosses_a_threshold():
    rng = random.Random(0)
    for _ in range(2000):
        threshold = round(rng.random(), rng.randrange(1, 6))
        value = threshold + rng.uniform(-1, 1) * 10 ** -rng.randrange(1, 17)
        assert (float(rounded_against(value, threshold)) >= threshold) == (value >= threshold)


def test_a_near_miss_is_not_shown_as_its_threshold(make):
    missed = FAIL | {"success_criteria_results": (criterion(0.897),)}
    run = make({"a": each([missed], "P", "P")}, gate={"min_pass_rate": 0.6667})
    junit = text_of(run, "junit")
    assert "score 0.897, threshold 0.9" in junit
    assert "at least 66.67%: 66.667%" in junit


def test_a_cut_says_how_much_is_missing_and_where_it_is(make):
    long = FAIL | {"success_criteria_results": (criterion(0.0, details="x" * 5000),), "error_message": "y" * 1000}
    run = make({"a": each([long])})
    assert "4,000 more characters in task.json" in text_of(run, "junit")
    assert "4,840 more characters in task.json" in text_of(run, "md").replace("\\", "")
    assert "600 more characters in task.json" in rows_of(run)["t0"]["error_message"]


def test_a_text_that_is_barely_too_long_is_not_cut(make):
    details = "x" * 70 + " test_rows_come_once " + "y" * 73
    run = make({"a": each([FAIL | {"success_criteria_results": (criterion(0.0, details=details),)}])})
    assert details in text_of(run, "terminal")


def test_the_heat_map_shows_no_score_as_perfect_that_is_not(make):
    run = make({"a": each([PASS | {"weighted_score": 0.998}], "P")})
    tasks = Packer(reports.load(run)).index()["tasks"]
    assert [cells for *_, cells in tasks] == [[("P", 0.99)], [("P", 1.0)]]
