import csv
import html
import io
import re
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from coder_eval import reports
from coder_eval.plan import Skipped
from coder_eval.records import CommandResult, Dialog, Iteration, Status
from tests.reports.synthetic import FAIL, PASS, criterion, each, hostile_run, realistic_run, usage, write_run

HOSTILE = (
    "=cmd() <img src=x onerror=alert(1)> ]]> [a](http://evil.test) www.evil.test @team *b* _c_ `d` | e\n"
    "# f \x1b[2J\x00\x9b\u202e"
)


def text_of(run, format):
    return b"".join(reports.render(reports.load(run), format)).decode()


def test_run_json_counts_trials_in_the_plans_order(make, read):
    summary = read(
        make({"b": {"z": "PF", "a": "TE"}, "a": {"z": "S-", "a": "PP"}}, stop_reason="interrupted"), "run.json"
    )
    rows = [
        (row["task_id"], row["variant_id"], row["replicate_index"], row["status"]) for row in summary["task_results"]
    ]
    assert rows[:4] == [
        ("z", "b", 0, "SUCCESS"),
        ("z", "b", 1, "FAILURE"),
        ("z", "a", 0, "ERROR"),
        ("a", "b", 0, "TIMEOUT"),
    ]
    counts = [summary[f"tasks_{kind}"] for kind in ("run", "succeeded", "failed", "error", "not_run")]
    assert (counts, summary["pass_rate"], summary["format_version"]) == ([7, 3, 2, 2, 1], 3 / 7, 2)


def test_reused_trials_are_free_and_abandoned_attempts_are_not(make, read):
    dialog = Dialog(stop_reason="done", total_turns=1, simulator_model="m", simulator_usage=usage(0.25))
    paid = PASS | {"total_token_usage": usage(1.0), "judge_usage": usage(0.5), "simulation": dialog}
    trials = [paid, paid | {"reused_from": "earlier"}, paid | {"reused_from": "earlier", "regraded": True}]
    summary = read(make({"a": each(trials)}, payments=[1.75, 4.0, 0.5]), "run.json")
    assert [row["total_cost_usd"] for row in summary["task_results"]] == [1.75, 0, 0.5]
    costs = [summary[f"{kind}_cost_usd"] for kind in ("total", "agent", "eval_overhead", "abandoned")]
    assert (costs, summary["cost_complete"]) == ([6.25, 1, 1.25, 4], True)


def test_experiment_json_folds_repeats_into_their_worst_status(make, read):
    run = make({"a": each("PP", "PF", "PE"), "b": each("PP", "PP", "TT")})
    experiment = read(run, "experiment.json")
    folded = [
        [(one["final_status"], one["weighted_score"]) for one in task["variant_results"]]
        for task in experiment["task_summaries"]
    ]
    assert folded[1:] == [[("FAILURE", 0.5), ("SUCCESS", 1)], [("ERROR", 1), ("TIMEOUT", 0)]]
    assert [(task["best_variant"], task["is_tie"]) for task in experiment["task_summaries"]] == [
        ("b", True),
        ("b", False),
        ("a", False),
    ]
    assert experiment["per_replicate_scores"]["a"] == {"t0": [1, 1], "t1": [1, 0], "t2": [1]}
    variant = read(run, "a/variant.json")
    assert variant == experiment["variant_aggregates"]["a"]
    assert [variant[f"tasks_{kind}"] for kind in ("run", "succeeded", "failed", "error")] == [3, 1, 1, 1]


def test_the_summary_says_what_went_wrong_and_ends_with_the_verdict(make, capsys):
    asked = {
        "final_status": Status.NOT_GRADED,
        "iterations": (Iteration(iteration=1, user_input="", question="Which one?"),),
    }
    untidy = PASS | {"isolation": "none", "post_run_results": (CommandResult(command="make clean", exit_code=2),)}
    free = PASS | {"success_criteria_results": (criterion(0.0, gating=False),)}
    run = make({"a": each("F", "E", "-", [asked], [untidy], [free])}, stop_reason="the spending cap was reached")
    reports.print_summary(reports.load(run))
    *body, verdict, page = capsys.readouterr().out.splitlines()
    for fact in (
        "missed “The tests pass”",
        "HTTP 529",
        "did not run to the end: a/t2/00",
        "Which one?",
        "isolation: none",
    ):
        assert fact in "\n".join(body)
    for fact in ("post_run failed in 1 trial: make clean", "spending cap", "none of their criteria has any weight: t5"):
        assert fact in "\n".join(body)
    assert verdict.startswith("a passes 66.7%")
    assert page == f"Report: {run / 'report.html'}"


@pytest.mark.parametrize("format", ["terminal", "md", "junit", "json", "csv"])
def test_criteria_checked_after_a_failure_are_shown(make, format):
    assert "The file is there" in text_of(make({"a": each("T")}), format)


def test_every_report_shows_the_same_numbers(project, read):
    run = realistic_run(project.root / "run", tasks=8, repeats=3, gate={"max_regression": 0.1})
    assert project.cli("report", run, "--rebuild").code == 0
    experiment = read(run, "experiment.json")
    shown = [(run / name).read_text() for name in ("run.md", "experiment.md", "report.html")]
    shown += [project.cli(*args).stdout for args in (["report", run, "-f", "terminal"], ["gate", run])]
    figures = [f"{round(one['interval'][0] * 100, 1):g}% to" for one in experiment["statistics"]["variants"].values()]
    for one in experiment["statistics"]["comparisons"]:
        figures.append(f"between {round(one['on_these_tasks']['interval'][0] * 100, 1):+g} and")
    assert all(figure in text for figure in figures for text in shown)
    assert experiment["statistics"] == read(run, "run.json")["statistics"]
    assert all(figure in str(experiment["gate"]) for figure in figures[4:])


def test_each_format_goes_where_it_is_asked_to(project, make):
    run = make({"a": each("PF")})
    assert project.cli("report", run).stdout == (run / "run.md").read_text()
    assert project.cli("report", run, "-f", "json").stdout == (run / "run.json").read_text()
    assert project.cli("report", run, "-f", "junit").stdout == f"{run / 'junit.xml'}\n"
    (project.root / "link.csv").symlink_to(target := project.write("target", ""))
    project.cli("report", run, "-o", "link.csv")
    assert [row["outcome"] for row in csv.DictReader(io.StringIO(target.read_text()))] == ["passed", "failed"]
    own = (run / "report.html").read_bytes()
    project.cli("report", run, make({"a": each("PP")}), "-f", "html")
    assert (run / "report.html").read_bytes() == own != (project.root / "report.html").read_bytes()


@pytest.mark.parametrize("name", ["a/t0/00/task.json", "execution.json", "plan.json"])
def test_a_damaged_file_is_named(project, make, name):
    path = make({"a": each("P")}) / name
    path.write_bytes(path.read_bytes()[:100])
    outcome = project.cli("gate", "run-1")
    assert outcome.code == 2
    assert re.search(f"{name} .*is damaged", outcome.stderr)


def test_a_run_that_travelled_in_an_archive_reads_the_same_and_a_lost_record_cannot_pass(project, make):
    run = make({"a": each("PP")}, gate={"min_pass_rate": 1})
    before = (run / "run.md").read_text()
    moved = project.root / "artifact (1)/é" / run.name
    shutil.unpack_archive(shutil.make_archive(project.root / "artifact", "zip", run), moved)
    shutil.rmtree(run)
    assert text_of(moved, "md") == before
    (moved / "a/t0/01/task.json").unlink()
    assert reports.load(moved).exit_code == 3


def test_junit_has_a_case_for_each_trial_skipped_task_and_check(make):
    skipped = (Skipped(path="tasks/old.yaml", reason="skip: true"),)
    root = ElementTree.fromstring(
        text_of(make({"a": each("PF", "E-")}, gate={"min_pass_rate": 0.9}, plan={"skipped": skipped}), "junit")
    )
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["6", "2", "1", "2"]
    assert [suite.get("name") for suite in root] == ["a", "skipped", "gate"]
    case = root.find(".//testcase[@name='t0[01]']")
    assert (case.get("classname"), case.get("time"), case.find("failure").get("message")) == ("t0", "1.000", "FAILURE")
    assert case.find("failure").text.startswith("[FAIL] The tests pass (score 0.00, threshold 0.9)")
    assert root.find(".//testcase[@classname='skipped']").get("name") == "tasks/old"


def test_text_from_tasks_and_agents_stays_text(tmp_path):
    run = hostile_run(tmp_path / "run", HOSTILE, "=<b>_x_|[y](z)")
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^# f", text_of(run, "terminal"), re.M)
    assert "<img src=x" in ElementTree.fromstring(text_of(run, "junit")).find(".//error").text
    cells = [cell for row in csv.reader(io.StringIO(text_of(run, "csv"))) for cell in row]
    assert any(cell.startswith("'=cmd()") for cell in cells)
    assert not any(cell.startswith(("=", "+", "-", "@")) or "\x1b" in cell for cell in cells)
    source = text_of(run, "md")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    structure = {
        "h1",
        "h2",
        "p",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "ul",
        "li",
        "details",
        "summary",
    }
    assert set(re.findall(r"<(\w+)", page)) == structure
    assert page.count("<h1>") == 1
    assert "[a](http://evil.test) www.evil.test @\u200bteam *b* _c_ `d` | e # f" in html.unescape(page)
    assert not re.search(r"http://|www\.|@team", source)


def test_markdown_fits_in_a_pull_request_comment(tmp_path):
    long = FAIL | {"success_criteria_results": (criterion(0.0, "x" * 5000, details="y" * 50_000),)}
    cells = each(*[[long]] * 120, prefix="a-long-name-" * 15)
    source = text_of(write_run(tmp_path / "run", {"a": cells}, cell=lambda task, _: {"tags": (task * 10,)}), "md")
    assert len(source) < 65_536
    assert "Too long to show here" in source
    assert "And 20 more tasks" in source

    variants = {f"{'a-long-name-' * 15}{number}": each("P") for number in range(300)}
    assert len(text_of(write_run(tmp_path / "wide", variants), "md")) < 65_536
