"""`coder-eval view`, through the command and a browser."""

import http.client
import os
import signal
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from attrs import evolve
from playwright.sync_api import expect

from coder_eval import reports
from coder_eval.records import Iteration, ToolCall
from coder_eval.reports.view.activity import Activity
from tests.project import scripted
from tests.reports.synthetic import FAIL, each, hostile_run, write_run
from tests.reports.test_nights import falling_nights
from tests.reports.test_page import HOSTILE


@contextmanager
def served(project, *arguments):
    with project.start("view", *arguments) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate()[1]
    assert server.returncode == 0


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        for event in ("pageerror", "dialog"):
            page.on(event, lambda found: errors.append(found))
        yield page
    assert errors == []


def get(address, path, host=None):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request("GET", path, headers={"Host": host} if host else {})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_a_run_is_followed_from_set_up_to_its_end(project, page):
    signals = project.root.parent / "signals"
    signals.mkdir()

    def wait_for(name):
        return f"until [ -e {signals}/{name} ]; do sleep 0.05; done"

    def call(command):
        event = f'{{"type":"tool_call","id":"{len(command)}","name":"Bash","parameters":{{"command":"{command}"}}}}'
        return f"cat <<END\n{event}\nEND"

    steps = [call("login $API_TOKEN"), wait_for("go-on"), call("make"), wait_for("end"), "touch out.txt"]
    project.task(
        "slow",
        agent=scripted("\n".join(steps)),
        pre_run=[{"command": wait_for("start"), "timeout": 200}],
        sandbox={"readable": [str(signals)], "env_passthrough": ["API_TOKEN"]},
    )
    secret = "not-a-real-token-0123456789"
    with ExitStack() as stack:
        run = stack.enter_context(project.start("run", "tasks", "--run-dir", "run", env={"API_TOKEN": secret}))
        stack.callback(run.terminate)
        assert any(line.startswith("Running") for line in run.stderr)
        page.goto(stack.enter_context(served(project, "run")))
        activity = page.locator("#activity")
        expect(activity.locator("article")).to_contain_text("setting updefault/slow/00")
        (signals / "start").touch()
        expect(activity.locator("li")).to_contain_text(["login "])
        assert secret not in page.content()
        (signals / "go-on").touch()
        expect(activity.locator("li")).to_contain_text(["login ", "make"])
        expect(page.locator("#matrix .dot")).to_have_class("dot W")
        (signals / "end").touch()
        expect(page.locator("#matrix .dot")).to_have_class("dot P")
        expect(page.locator(".conclusion")).to_contain_text("default passes 100%")
        expect(activity).to_be_hidden()
        expect(page.locator(".conclusion")).not_to_contain_text("still going")
        page.locator("#matrix a").click()
        expect(page.locator("#trial")).to_contain_text("SUCCESS")


def test_a_resumed_trials_time_is_not_counted_from_its_first_attempt(project):
    run = write_run(project.root / "run", {"a": each("-")}, end_time=None)
    folder = run / "a/t0/00"
    folder.mkdir(parents=True)
    os.utime(folder, (1, 1))
    report = reports.load(run)
    [trial] = report.trials
    going = evolve(report, running=report.runs, trials_by_run=[[evolve(trial, outcome="pending")]])
    assert Activity().of(going)["trials"][0]["seconds"] < 600


def test_a_transcript_is_whole(project, page):
    output = "x" * 5000 + "the middle" + "x" * 5000
    calls = [
        ToolCall(tool_name="Bash", parameters={"command": f"step {n}"}, result_status="success") for n in range(320)
    ]
    calls.append(ToolCall(tool_name="Bash", parameters={}, result_status="error", result_summary=output))
    turn = Iteration(iteration=1, user_input="Go", commands=calls, tool_calls=len(calls))
    run = write_run(project.root / "run", {"a": each([FAIL | {"iterations": (turn,)}])})
    with served(project, run) as address:
        page.goto(f"{address}#trial=a/t0/00")
        expect(page.locator("#trial")).to_contain_text("step 319")
        expect(page.locator("#trial")).to_contain_text(output)
        page.goto(f"{address}#trials&text=the middle")
        expect(page.locator("#filters")).to_be_visible()
        expect(page.locator("#trial a[href*='trial=a/t0/00']")).to_be_visible()


def test_a_folder_lists_its_runs_which_open_alone_or_as_a_trend(project, page):
    project.cli("report", falling_nights(project)[-1], "--rebuild")
    (project.root / "latest").symlink_to("thu")
    name = "<img src=x onerror=alert(3)>&open=\"'#%"
    hostile_run(project.root / name, HOSTILE, "a")
    (write_run(project.root / "broken", {"a": each("P")}) / "plan.json").write_text("{")
    with served(project, ".") as address:
        page.goto(address)
        expect(page.locator("#run-list a")).to_have_text(["thu", "wed", "tue", "mon", name, "broken"])
        expect(page.locator("#run-list li").first).to_contain_text("new 20% worse than old")
        expect(page.locator("#run-list li").last).to_contain_text("unreadable")
        page.get_by_role("link", name=name).click()
        expect(page.locator("h1")).to_have_text(f"{HOSTILE} {name}")
        page.go_back()
        page.get_by_label("Choose mon").check()
        page.get_by_label("Choose thu").check()
        page.get_by_role("button").click()
        expect(page.locator(".conclusion")).to_contain_text("The latest of 2 runs is thu")
        page.locator("#runs").get_by_role("link", name="mon").click()
        page.locator("#matrix a[href*='trial=new/t3/']").click()
        expect(page.locator("#trial")).to_contain_text("SUCCESS")


def test_only_the_named_runs_are_served_and_only_under_a_local_name(project):
    private = project.write("private.txt", "private words")
    write_run(project.root / "other", {"a": each("P")})
    run = hostile_run(project.root / "runs/run", "text", "a")
    (run / "a/a/00/changes.diff").unlink()
    (run / "a/a/00/changes.diff").symlink_to(private)
    (project.root / "runs/linked").symlink_to(project.root / "other")
    with served(project, "runs") as address:
        assert urlsplit(address).hostname == "127.0.0.1"
        assert get(address, "/trial?open=run&name=a/a/01", "localhost:9000")[0] == 200
        for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80"):
            assert get(address, "/", host)[0] == 403
        for path in (
            "/../private.txt",
            "/run/plan.json",
            "/?open=../other",
            "/?open=linked",
            f"/?open={project.root}/other",
        ):
            assert get(address, path)[0] == 404
        assert get(address, "/trial?open=run&name=../../other/a/t0/00") == (200, "null")
        assert get(address, "/trial?open=run&name=a/a/00") == (409, "a/a/00 has a link that leads out of its run")

        taken = project.cli("view", run, "--port", urlsplit(address).port)
        assert (taken.code, "cannot be used" in taken.stderr) == (2, True)
    assert project.cli("view", "absent").code == 2
