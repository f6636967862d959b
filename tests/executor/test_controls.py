"""A criterion can ask for its own verdict on the starting workspace and on the reference."""

import json

import pytest

from tests.project import scripted, succeeds

PLUGIN = """
import json

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import shell
from coder_eval.spi import Criterion, Verdict


class Compared(Criterion):
    runs_commands = True
    command: str

    async def check(self, evidence):
        output = await evidence.box.run(shell(self.command, "host"), 30)
        if output.exit_code == 75:
            raise Fault("package_install_error", "the registry is down", retryable=True)
        if evidence.controls is None:
            return Verdict(score=float(output.exit_code == 0))
        verdicts = [await evidence.controls.verdict(self, control) for control in ("start", "reference")]
        return Verdict(score=1, details=json.dumps([each and each.score for each in verdicts]))
"""


@pytest.fixture(autouse=True)
def plugin(project):
    project.write("site/compared.py", PLUGIN)
    project.write("site/compared-1.dist-info/METADATA", "Name: compared\nVersion: 1\n")
    project.write("site/compared-1.dist-info/entry_points.txt", "[coder_eval.criteria]\ncompared = compared:Compared\n")
    project.env["PYTHONPATH"] = str(project.root / "site")
    project.write("start/answer.txt", "wrong")
    project.write("solution/answer.txt", "right")


def task(project, name, command, *before, **keys):
    keys = {
        "sandbox": {"template_sources": [{"type": "template_dir", "path": "../start"}]},
        "reference": {"directory": "../solution"},
        "agent": scripted("rm -f prepared; echo mine > answer.txt"),
        **keys,
    }
    project.task(name, *before, {"type": "compared", "description": "compared", "command": command}, **keys)


def scores(run, name, variant="default", repeat=0):
    return json.loads(run.trial(name, variant, repeat)["success_criteria_results"][-1]["details"])


def test_controls_are_graded_once_for_all_that_share_them_and_are_kept_with_the_run(project, tmp_path):
    log = tmp_path / "graded"
    task(project, "fix", f"echo $(cat answer.txt) >> {log}; grep -q right answer.txt")
    variants = [{"variant_id": "a"}, {"variant_id": "b", "agent": {"command": "echo mine > answer.txt"}}]
    project.write("experiment.yaml", {"experiment_id": "e", "variants": variants})

    run = project.run("-e", "experiment.yaml", "--repeats", "2", "-j", "4")
    assert scores(run, "fix", "a") == scores(run, "fix", "b", 1) == [0, 1]
    assert sorted(log.read_text().split()) == ["mine"] * 4 + ["right", "wrong"]

    log.unlink()
    project.write("start/answer.txt", "edited since")
    assert project.cli("evaluate", run.run_dir).code == 0
    assert scores(run, "fix", "a") == [0, 1]
    assert log.read_text().split() == ["mine"] * 4


def test_controls_have_what_came_before_and_never_repeat_pre_run(project, tmp_path):
    log = tmp_path / "prepared"
    task(project, "prepared", "test -e prepared", pre_run=[{"command": f"touch prepared; echo once >> {log}"}])
    task(project, "built", "grep -q right built.txt", succeeds("cp answer.txt built.txt"))
    task(project, "no-reference", "true", reference=None)
    task(project, "server", "true", pre_run=[{"command": "sleep 600 >/dev/null 2>&1 &"}])

    run = project.run("-j", "5")

    assert scores(run, "prepared") == [1, 1]
    assert log.read_text() == "once\n"
    assert scores(run, "built") == [0, 1]
    assert scores(run, "no-reference") == [1, None]
    assert scores(run, "server") == [None, None]


def test_an_outage_in_a_control_is_not_kept(project, tmp_path):
    task(project, "fix", f"grep -q mine answer.txt || test -e {tmp_path}/up || exit 75")
    run = project.run()
    assert run.statuses == {"fix": "ERROR"}

    (tmp_path / "up").touch()
    run = project.run("--resume", into=run.run_dir)
    assert scores(run, "fix") == [1, 1]


def test_reuse_does_not_take_the_trials_of_a_variant_called_controls_for_controls(project):
    project.task("t", agent=scripted("touch old.json"))
    project.write("experiment.yaml", {"experiment_id": "e", "variants": [{"variant_id": "controls"}]})
    first = project.run("-e", "experiment.yaml")
    assert list(first.run_dir.rglob("old.json"))
    project.task("t", agent=scripted("touch out.txt"))
    second = project.run("-e", "experiment.yaml", "--reuse", first.run_dir)
    assert (second.code, list(second.run_dir.rglob("old.json"))) == (0, [])
