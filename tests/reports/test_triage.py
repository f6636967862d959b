import csv

from coder_eval import reports
from coder_eval.records import Ending, FileChange, Iteration
from coder_eval.spec.gate import Gate
from tests.reports.synthetic import FAIL, PASS, criterion, each, error, usage


def failure(name, score=0.0):
    return FAIL | {"weighted_score": score, "success_criteria_results": (criterion(0.0, name),)}


def test_trials_are_ranked_with_a_reason_each(project, make):
    cheap = PASS | {"total_token_usage": usage(0.1)}
    cells = {
        "known": [failure("known")],
        "close": [failure("close", 0.85)],
        "dear": [PASS | {"total_token_usage": usage(5.0)}],
        "flaky": [cheap, cheap, failure("flaky")],
        "stuck": "S",
        "cheat": [cheap | {"changes": (FileChange(path="tests/test_a.py", kind="modified"),)}],
        "honest": [cheap | {"changes": (FileChange(path="tests/test_b.py", kind="added"),)}],
        "broke": [failure("broke")],
    }
    new, old = make({"a": cells}), make({"a": {"broke": "P", "known": "F"}})
    leads = [finding.leads[0] for finding in reports.load(new, baseline=old).findings]
    assert [(lead.trial.task_id, lead.reasons[0].partition(":")[0]) for lead in leads] == [
        ("broke", "fewer passes"),
        ("cheat", "touched tests"),
        ("stuck", "stalled in a tool call"),
        ("flaky", "flips between repeats"),
        ("dear", "cost outlier"),
        ("close", "near miss"),
        ("known", "failed"),
    ]
    lines = project.cli("triage", new, "--baseline", old).stdout.splitlines()
    assert lines[1] == f"  {new}/a/broke/00: fewer passes: 1/1 under a in run {old.name}, 0/1 here"


def test_only_a_test_makes_a_task_a_regression(make):
    run = make({"old": each("P" * 8, "P" * 8), "new": each("F" * 8, "PPPPPPFF")})
    labels = {lead.trial.task_id: lead.reasons[0] for group in reports.load(run).findings for lead in group.leads}
    assert labels == {"t0": "regression: 8/8 under old, 0/8 here", "t1": "fewer passes: 8/8 under old, 6/8 here"}


def test_a_control_that_the_gate_lets_fail_is_read_only_for_its_errors(make):
    run = make({"without": each("FF", "PF", [error("agent_api_error", "HTTP 401")]), "with": each("PP", "PF", "PP")})
    report = reports.load(run, gate=Gate(variants=("with",)))
    assert {lead.trial.name for group in report.findings for lead in group.leads} == {"without/t2/00", "with/t1/01"}


def test_like_failures_are_grouped(make):
    messages = [
        "HTTP 529 on req_81ab3 after 3 tries in /tmp/x",
        "HTTP 529 on req_7fe02 after 12 tries in /tmp/y",
        "HTTP 401",
    ]
    report = reports.load(make({"a": each(*([error("agent_api_error", text)] for text in messages), "F", "F", "F")}))
    assert [len(finding.leads) for finding in report.findings] == [2, 1, 3]


def test_a_clean_run_has_nothing_to_read(project, make):
    assert project.cli("triage", make({"a": each("PP")})).stdout == "Nothing stands out.\n"


def test_every_report_counts_the_endings_of_each_variant(project, make):
    question = Iteration(iteration=1, user_input="Go.", question="Which?")
    asked = FAIL | {"ending": Ending.QUESTION, "iterations": (question,)}
    done = PASS | {"ending": Ending.COMPLETED}
    run = make({"a": each([asked], [asked], [PASS | {"ending": Ending.CRASH}]), "b": each([done], [done], [done])})

    def report(kind):
        file = project.root / f"report.{kind}"
        project.cli("report", run, "-f", kind, "-o", file)
        return file.read_text()

    variants = reports.load(run).statistics.variants
    assert (variants["a"].endings, variants["b"].endings) == ({"question": 2, "crash": 1}, {"completed": 3})
    for text in (project.cli("report", run).stdout, report("md"), report("html")):
        assert "a: 2 asked a question, 1 crashed." in text
    assert '<property name="endings.question" value="2"/>' in report("junit")
    assert '"question": 2' in report("json")
    assert [row["ending"] for row in csv.DictReader(report("csv").splitlines())].count("question") == 2
    triage = project.cli("triage", run).stdout
    assert "2 trials: FAILURE: the agent asked" in triage
    assert "1 trial: SUCCESS: crashed" in triage
