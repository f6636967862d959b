"""The list of trials, a trial and a comparison, in a real browser. `streams/` has each real CLI's recorded work."""

import json
import random
import re

import pytest
from attrs import evolve
from playwright.sync_api import expect

from coder_eval import reports
from coder_eval.records import (
    EarlyStop,
    Ending,
    FileChange,
    Iteration,
    Message,
    Part,
    SkillRecord,
    Timing,
    ToolCall,
)
from coder_eval.reports.formats.page import diffs, packing
from coder_eval.testing import replay
from tests.reports.record_streams import MODELS, STREAMS
from tests.reports.synthetic import FAIL, PASS, criterion, each, usage, write_run

PHONE = {"viewport": {"width": 390, "height": 800}}
STATEMENTS = (
    Part(name="The limit is ten", passed=True, details="page.sql ends with LIMIT 10", kind="statement"),
    Part(name="The comment is kept", passed=False, details="The edit deleted it", kind="statement"),
)


def recorded_trial(name):
    facts = json.loads((STREAMS / f"{name}.json").read_text())
    turn = evolve(
        replay(name, STREAMS / f"{name}.jsonl", model=MODELS[name]),
        user_input="Pages have nine rows. Fix `page.sql`.",
        duration_seconds=facts["duration_seconds"],
        timing=Timing(**facts["timing"]),
        skills=tuple(SkillRecord(**skill) for skill in facts["skills"]),
    )
    judged = criterion(
        0.5, "The fix is minimal", criterion_type="llm_judge", details="1 of 2 statements hold", parts=STATEMENTS
    )
    return FAIL | {
        "success_criteria_results": (judged,),
        "weighted_score": 0.5,
        "agent_type": name,
        "model_used": MODELS[name],
        "ending": Ending.COMPLETED,
        "iterations": (turn,),
        "duration_seconds": facts["duration_seconds"],
        "total_token_usage": turn.token_usage,
        "judge_usage": usage(0.004),
        "agent_cwd": facts["agent_cwd"],
        "skills_used": tuple(facts["skills_used"]),
        "changes": tuple(FileChange(**change) for change in facts["changes"]),
        "diff": facts["diff"],
    }


def recorded_run(folder):
    return write_run(folder, {name: {"fix": [recorded_trial(name)]} for name in MODELS})


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return recorded_run(tmp_path_factory.mktemp("recorded") / "run")


def call(name, status="success", parent=None, output=None, **parameters):
    return ToolCall(
        tool_name=name,
        parameters=parameters,
        result_status=status,
        result_summary=output,
        tool_id=name,
        parent_tool_id=parent,
    )


def turn(*calls, **fields):
    nested = sum(1 for each_call in calls if each_call.parent_tool_id)
    counts = {"tool_calls": len(calls) - nested, "subagent_tool_calls": nested}
    return Iteration(**{"iteration": 1, "user_input": "Go.", "commands": calls, **counts, **fields})


def working(*calls, **fields):
    return {"iterations": (turn(*calls, **fields),)}


def go(page, address):
    page.evaluate("hash => { document.getElementById('trial').replaceChildren(); location.hash = hash }", address)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_each_clis_work_reads_like_a_chat_on_a_phone(show, recorded):
    with show(recorded, **PHONE) as page:
        for name in MODELS:
            go(page, f"trial={name}/fix/00")
            pane = page.locator(".pane")
            expect(pane.locator(".speaker").first).to_have_text("User")
            expect(pane.locator(".message:not(.user) strong")).to_have_text(["ten"])

            edit = pane.locator(".call:has(.deleted)")
            expect(edit.locator("summary code")).to_have_text("page.sql")
            expect(edit).not_to_contain_text("not recorded")
            for diff in (edit, pane.locator(".file:has-text('page.sql')")):
                expect(diff.locator(".diff .deleted")).to_have_text(["--- newest first", "-LIMIT 9;"])
                expect(diff.locator(".diff .added")).to_be_visible()

            failed = pane.locator(".call:has(> .error) .output")
            expect(failed).to_be_visible()
            # These two strip the colours before the model sees them.
            if name not in ("gemini", "antigravity"):
                expect(failed.locator(".ansi-red")).to_have_text("1 failed")
            if name != "pi":
                expect(pane.locator(".nested summary code").first).to_have_text("wc -l page.sql")
                expect(pane.locator(".facts")).to_contain_text("by sub-agents")

            skills = ["sql: used", re.compile(r"haiku: offered.*, not used")]
            expect(pane.locator(".skills .badge")).to_have_text(skills)
            expect(pane.locator(".timeline")).to_contain_text("Throttled 2")
            expect(pane.locator(".parts li").last).to_have_text("✗The comment is keptThe edit deleted it")
            calls = pane.locator(".call > :not(.output)").all_text_contents()
            assert recorded_trial(name)["agent_cwd"] not in "".join(calls)
            assert "\x1b" not in pane.text_content()
            assert fits(page)


def test_two_clis_are_aligned_by_their_calls_and_both_show_on_a_phone(show, recorded):
    with show(recorded, "#trial=claude-code/fix/00&trial=opencode/fix/00", **PHONE) as page:
        expect(page.locator(".parting")).to_contain_text("after 5 matching calls")
        expect(page.locator(".sides")).to_contain_text("opencode 00")
        expect(page.locator(".sides")).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Go to the first difference").press("Enter")
        expect(page.locator(".parting")).to_be_in_viewport()
        assert fits(page)
        go(page, "trials")
        expect(page.locator("#trial-list tbody tr")).to_have_count(len(MODELS))
        assert fits(page)


def test_a_comparison_keeps_like_calls_level_after_an_extra_one(show, make):
    read, test = call("Read", file_path="a.py"), call("Bash", command="pytest")
    passed = PASS | working(read, call("Skill", skill="sql"), test)
    with show(make({"a": each([passed]), "b": each([FAIL | working(read, test)])}), "#trial=b/t0/00") as page:
        page.get_by_text("Compare side by side").click()
        expect(page.locator(".parting")).to_have_text(
            "They first differ here, after 1 matching call: only B calls Skill"
        )
        expect(page.locator(".pair.differs")).to_have_count(1)
        left, right = (one.bounding_box() for one in page.locator(".call:has-text('pytest')").all())
        assert left["y"] == right["y"]


def test_the_partner_has_the_other_outcome_wherever_there_is_one(show, make):
    rng = random.Random(0)
    results = {name: each(*("".join(rng.choices("PFFFE", k=2)) for _ in range(4))) for name in "abc"}
    run = make(results)
    trials = {trial.name: trial for trial in reports.load(run).trials}
    with show(run) as page:
        for trial in trials.values():
            wanted = "failed" if trial.outcome == "passed" else "passed"
            go(page, f"trial={trial.name}")
            partner = trials[page.get_by_text("Compare side by side").get_attribute("href").rpartition("=")[2]]
            exists = any(other.outcome == wanted for other in trials.values() if other.task_id == trial.task_id)
            assert (partner.task_id, partner.outcome == wanted) == (trial.task_id, exists)
            assert partner is not trial


@pytest.fixture
def varied(make):
    skills = (SkillRecord(name="sql"),)
    used = PASS | working(call("Skill", skill="sql"), skills=skills) | {"skills_used": ("sql",)}
    removed = FAIL | working(call("Bash", command="rm -rf build"), skills=skills)
    refused = FAIL | working(agent_output="I will **not** run rm.") | {"ending": Ending.REFUSAL}
    return make({"a": {"t-10": [used, removed], "t-2": [refused, "E"]}, "b": {"t-10": "PF", "t-2": "PP"}})


def test_each_filter_finds_its_trials(show, varied):
    found_by_filter = {
        ("variant", "b"): ["b/t-2/00", "b/t-2/01", "b/t-10/00", "b/t-10/01"],
        ("status", "unscored"): ["a/t-2/01"],
        ("status", "FAILURE"): ["a/t-2/00", "a/t-10/01", "b/t-10/01"],
        ("ending", "refusal"): ["a/t-2/00"],
        ("criterion", "missed:The tests pass"): ["a/t-2/00", "a/t-10/01", "b/t-10/01"],
        ("skill", "used:sql"): ["a/t-10/00"],
        ("tool", "Bash"): ["a/t-10/01"],
    }
    with show(varied, "#trials") as page:

        def expect_rows(names):
            expect(page.locator("#trial-list [role=status]")).to_have_text(f"{len(names)} of 8 trials")
            assert page.locator("#trial-list tbody a").evaluate_all("all => all.map(a => a.dataset.name)") == names

        for (name, value), names in found_by_filter.items():
            page.select_option(f"#filters [name={name}]", value)
            expect_rows(names)
            page.get_by_text("Clear the filters").click()
            expect(page.locator(f"#filters [name={name}]")).to_have_value("")
        page.fill("#filters [name=text]", "RM")
        expect_rows(["a/t-2/00", "a/t-10/01"])
        page.select_option("#filters [name=skill]", "unused:sql")
        page.fill("#filters [name=task]", "10")
        expect_rows(["a/t-10/01"])


def test_the_keyboard_steps_through_matches_and_a_reload_or_back_loses_nothing(show, varied):
    with show(varied, "#trials") as page:
        rows = page.locator("#trial-list tbody a")
        expect(rows).to_have_count(8)
        page.keyboard.press("/")
        page.keyboard.type("rm")
        expect(rows).to_have_count(2)
        page.reload()
        expect(rows).to_have_count(2)

        rows.first.press("Enter")
        expect(page.locator(".stepper")).to_contain_text("1 of 2")
        page.keyboard.press("j")
        expect(page.locator(".call.match[open]")).to_contain_text("rm -rf build")
        page.reload()
        expect(page.locator(".stepper")).to_contain_text("2 of 2")
        page.keyboard.press("Escape")
        expect(rows.last).to_be_focused()

        page.go_back()
        expect(page.locator(".stepper")).to_contain_text("2 of 2")
        page.go_back()
        page.go_back()
        expect(rows.first).to_be_focused()
        expect(rows).to_have_count(2)
        expect(page.locator("#filters [name=text]")).to_have_value("rm")


def test_a_long_list_has_pages_and_says_what_it_could_not_search(show, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "TRANSCRIPTS", 2)
    run = write_run(tmp_path / "run", {"a": each(*[[PASS | working(agent_output="Done.")]] * 103)})
    with show(run, "#trials") as page:
        page.get_by_text("Next page").click()
        expect(page.locator("#trial-list tbody a")).to_have_text(["t100", "t101", "t102"])
        page.fill("#filters [name=text]", "done")
        expect(page.locator("#trial-list")).to_contain_text("101 transcripts could not be searched")


def test_markdown_draws_no_html_image_or_script_link(show, make):
    reply = (
        "<b>raw</b> ![picture](picture.png) [run](javascript:alert(1)) [docs](https://example.com/)\n\n"
        "<script>alert(2)</script>\n\n| a |\n|---|\n| `x < y` |\n\n- [x] 1 &lt; 2"
    )
    messages = (Message(kind="text", text=reply), Message(kind="text", text=">" * 3000 + " deep"))
    with show(make({"a": each([PASS | working(messages=messages)])}), "#trial=a/t0/00", bypass_csp=True) as page:
        first, nested = page.locator(".message.text").first, page.locator(".message.text").last
        for text in ("<b>raw</b>", "![picture](picture.png)", "<script>alert(2)</script>", "☑ 1 < 2"):
            expect(first).to_contain_text(text)
        expect(first.locator("td code")).to_have_text("x < y")
        expect(first.locator("a")).to_have_attribute("href", "https://example.com/")
        expect(first.locator("b, img, script")).to_have_count(0)
        expect(nested).to_contain_text("deep")


def test_every_cut_is_counted_and_a_busy_sub_agent_hides_none_of_the_agents_calls(show, make):
    calls = [call("Agent"), *[call("Bash", parent="Agent")] * 320, call("Read", file_path="last", output="x" * 9000)]
    tests = tuple(Part(name=f"test_{number}", passed=number < 249, kind="fail_to_pass") for number in range(250))
    result = criterion(0.0, findings=("Seen.",) * 25, parts=tests)
    run = make({"a": each([FAIL | working(*calls) | {"success_criteria_results": (result,)}])})
    with show(run, "#trial=a/t0/00") as page:
        pane = page.locator(".pane")
        expect(pane.locator(".facts")).to_contain_text("Tool calls322320 by sub-agents")
        expect(pane.locator(".call summary code").last).to_have_text("last")
        expect(pane.get_by_text("test_249")).to_be_visible()
        for missing in ("20 more calls by sub-agents", "5,000 more characters", "5 more findings", "50 more results"):
            expect(pane).to_contain_text(f"{missing} in task.json")
    assert "task.json" not in json.dumps(packing.pack_trial(reports.load(run).trials[0], whole=True)["record"])


def test_a_trial_explains_its_status_its_cost_and_its_attempts(show, make):
    stop = EarlyStop(
        reason="criterion_passed",
        deciding_criterion_type="skill_triggered",
        deciding_criterion_description="Uses the skill",
        tool_call_index=2,
        gate_threshold=1,
    )
    stopped = PASS | {"early_stop": stop, "success_criteria_results": (criterion(0.897),)}
    costly = {"total_token_usage": evolve(usage(0.1), cost_complete=False), "judge_usage": usage(0.02)}
    attempts = {"iterations": (turn(crash_reason="It crashed."), turn(), turn(iteration=2, user_input="Go on."))}
    with show(make({"a": each([stopped | costly | attempts, "E"])}), "#trial=a/t0/00") as page:
        pane = page.locator(".pane")
        expect(pane.locator(".criterion .badge")).to_have_text("not met when stopped")
        expect(pane.locator(".divider")).to_have_text(["Step 1", "Step 1 · Retry 1", "Step 2"])
        for text in (
            "because “Uses the skill” had passed",
            "0.897, needs 0.9",
            "≥$0.120agent $0.100, judges $0.020",
            "≥ marks a lower bound",
            "No files changed",
        ):
            expect(pane).to_contain_text(text)
        go(page, "trial=a/t0/01")
        expect(pane).to_contain_text("This trial is unscored")


def test_a_criterion_has_the_number_of_its_step_and_says_if_that_never_ran(show, make):
    criteria = (
        criterion(0.0, step=1, parts=(Part(name="test_a", passed=False, kind="fail_to_pass"),)),
        criterion(None, step=2, evaluation_status="not_evaluated"),
    )
    trial = FAIL | {"iterations": (turn(), turn(iteration=2)), "success_criteria_results": criteria}
    with show(make({"a": each([trial])}), "#trial=a/t0/00") as page:
        expect(page.locator(".divider").last).to_have_text("Step 2")
        texts = [re.compile("step 2.*test_a has to be fixed$"), re.compile("step 3The trial ended before this step")]
        expect(page.locator(".criterion")).to_contain_text(texts)


def test_an_earlier_runs_trial_names_that_run_and_keeps_the_theme(show, make):
    runs = [make({"a": each("P")}), make({"a": each("F")})]
    with show(runs) as page:
        page.locator("#theme").click()
        page.locator("#runs").get_by_text("run-1").click()
        page.locator("#matrix a").click()
        expect(page.locator("#trial h1")).to_have_text("t0 in run-1")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_reports_name_the_untrue_statement_and_the_judges_cost(recorded):
    report = reports.load(recorded)
    terminal, junit = (b"".join(reports.render(report, name)).decode() for name in ("terminal", "junit"))
    assert "judged untrue: “The comment is kept”" in terminal
    assert "judged untrue: “The comment is kept”" in junit
    assert "Judges and simulated users cost $0.024" in terminal


def test_qwens_dump_of_an_edit_is_not_shown_as_its_output(make):
    write = call("Write", file_path="a.py", content="x", output='{"fileDiff":"Index: a.py"}')
    [trial] = reports.load(make({"a": each([PASS | working(write)])})).trials
    assert "fileDiff" not in json.dumps(packing.pack_trial(trial))


def test_only_the_workspaces_own_paths_become_relative(make):
    output = "/app/a.py /app /apple /usr/app/b /app.bak \x1b[31m/app/c.py"
    calls = (call("Bash", command="cd /app && /app/run.sh", output=output), call("Write", content="/app/kept"))
    [trial] = reports.load(make({"a": each([PASS | working(*calls) | {"agent_cwd": "/app"}])})).trials
    text = json.dumps(packing.pack_trial(trial))
    for expected in ("cd . && ./run.sh", "a.py . /apple /usr/app/b /app.bak \\u001b[31mc.py", "+/app/kept"):
        assert expected in text


def test_an_edits_diff_holds_both_of_its_sides():
    rng = random.Random(0)
    for _ in range(300):
        old, new = (rng.choices(["a", "-- b", "++ c", "@@", " "], k=rng.randrange(6)) for _ in range(2))
        [diff] = diffs.of_call(call("Edit", old_string="\n".join(old), new_string="\n".join(new)))
        assert [line[1:] for line in diff.lines if line[0] != "+"] == old
        assert [line[1:] for line in diff.lines if line[0] != "-"] == new


def test_a_patch_is_a_diff_for_each_file():
    patch = "*** Begin Patch\n*** Update File: a.sql\n@@\n--- old\n+new\n*** Add File: b c\n+text\n*** End Patch"
    assert diffs.of_call(call("Write", patchText=patch)) == [("a.sql", ["@@", "--- old", "+new"]), ("b c", ["+text"])]


def test_prompts_stay_side_by_side_when_the_first_calls_differ(show, recorded):
    with show(recorded, "#trial=pi/fix/00&trial=claude-code/fix/00") as page:
        expect(page.locator(".pair:has(.user)").locator(".user")).to_have_count(2)
        expect(page.locator(".pair:has(.user)")).to_have_count(1)
        expect(page.locator(".call summary code").first).to_have_text("…/skills/sql/SKILL.md")
