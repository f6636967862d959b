import json
import shutil
from importlib.metadata import distribution
from pathlib import Path

import pytest

from coder_eval.harbor.runtime import AGENT_FOLDER, PACKAGE
from tests.containers import FULL, container_sandbox
from tests.executor.support import wait_for
from tests.harbor.harbor_files import harbor
from tests.project import REPO, exists, scripted, succeeds

_READ_BY_HARBOR = """
import json, sys
from harbor.models.task.task import Task
assert all(map(Task.is_valid_dir, sys.argv[1:]))
print(json.dumps([[t.name, t.instruction, t.config.model_dump(mode="json")] for t in map(Task, sys.argv[1:])]))
"""


def test_harbors_models_read_each_variant_and_row_as_it_was_meant(project):
    limits = {"max_memory_mb": 512, "max_cpus": 0.5}
    sandbox = {"driver": "docker", "docker": {"image": "some/image", "network": "none"}, "limits": limits}
    project.write("tasks/answer/out.txt", "the-answer")
    project.task(
        "rows",
        succeeds("grep the-answer out.txt"),
        initial_prompt="Say ${row.id}.",
        dataset={"rows": [{"id": "a"}, {"id": "b"}]},
        sandbox=sandbox | {"env_passthrough": ["TOKEN"]},
        run_limits={"turn_timeout": 45},
        reference={"directory": "answer"},
    )
    polite = {"variant_id": "polite", "prompt_mutations": [{"type": "suffix", "content": "Please."}]}
    project.write("e.yaml", {"experiment_id": "e", "variants": [{"variant_id": "plain"}, polite]})

    elsewhere = {"TMPDIR": "/dev/shm"}  # On another file system than the project.
    export = project.cli("export", "tasks", "-e", "e.yaml", "-o", "out", "--format", "harbor", env=elsewhere)
    folders = export.stdout.split()

    assert export.stderr.count("the network of rows can cut the agent off from its model") == 1
    assert len({path.stat().st_ino for path in project.root.glob("out/*/*/tests/coder_eval.zip")}) == 1
    read = json.loads(harbor(project, "python", "-c", _READ_BY_HARBOR, *folders))
    prompts = {name: prompt.strip() for name, prompt, _ in read}
    assert len(prompts) == 4
    assert prompts["coder-eval/polite__rows__b"] == "Say b.\n\nPlease."
    config = read[0][2]
    environment = [config["environment"][key] for key in ("memory_mb", "cpus", "network_mode", "env")]
    assert environment == [512, 0.5, "no-network", {"TOKEN": "${TOKEN:-}"}]
    assert config["agent"]["timeout_sec"] == 45
    seen = [path.read_text() for path in project.root.glob("out/*/*/environment/**/*") if path.is_file()]
    assert seen
    assert not any("the-answer" in text or str(project.root) in text for text in seen)


def test_a_graders_files_keep_their_places_beside_the_task_and_no_other_task_comes_along(project):
    project.write("tasks/check.sh", "true")
    project.write("shared/compare.sh", "true")
    project.task("other")
    project.task("t", succeeds('sh "$TASK_DIR/check.sh" && sh "$TASK_DIR/../shared/compare.sh"'))

    assert project.cli("export", "tasks/t.yaml", "-o", "out").code == 0

    copy = project.root / "out/tests/project"
    files = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert files == {"tasks/coder-eval-task.yaml", "tasks/check.sh", "shared/compare.sh"}


def test_the_files_of_the_agents_half_stay_out_of_the_tests_folder(project):
    project.write("setup/seed.sh", "true")
    project.task("t", exists("out.txt"), pre_run=[{"command": 'sh "$TASK_DIR/../setup/seed.sh"'}])

    assert project.cli("export", "tasks/t.yaml", "-o", "out").code == 0

    copy = project.root / "out/tests/project"
    assert [path.name for path in copy.rglob("*") if path.is_file()] == ["coder-eval-task.yaml"]


def test_what_harbor_cannot_express_is_refused_and_nothing_is_written(project):
    project.task("dialog", steps=[{"prompt": "one"}])
    project.task("stubs", sandbox={"record_cli": [{"tool": "gh"}]})
    outcome = project.cli("export", "tasks", "-o", "out")
    assert outcome.code == 2
    assert "dialog: `steps`" in outcome.stderr
    assert "stubs: `record_cli`" in outcome.stderr
    assert not (project.root / "out").exists()


def test_a_skills_own_cases_are_exported_with_the_files_that_the_skill_links_to(project):
    project.write(".git/HEAD", "ref: refs/heads/main\n")
    project.write("guides/style.md", "Be brief.")
    project.write("team/writer/SKILL.md", "---\nname: writer\ndescription: Writes.\n---\nSee ../../guides/style.md\n")
    project.write("team/writer/evals/evals.json", json.dumps([{"id": 1, "prompt": "Write.", "assertions": ["Short"]}]))

    assert project.cli("export", "team/writer", "-o", "out").code == 0

    assert sorted(path.name for path in (project.root / "out").iterdir()) == ["with", "without"]
    exported = project.root / "out/with/writer-1/environment/coder-eval/agent"
    assert not list(exported.rglob("evals.json"))
    # As in the container, the agent's folder is all there is.
    shutil.rmtree(project.root / ".git")
    (plugin,) = json.loads((exported / "settings.json").read_text())["agent"]["plugins"]
    plugin["path"] = plugin["path"].replace(AGENT_FOLDER, str(exported))
    reads_link = scripted('cd -P "$CODER_EVAL_SKILLS/writer" && cp ../../guides/style.md "$OLDPWD/out.txt"')
    project.task("uses", agent=reads_link | {"plugins": [plugin]})
    assert project.run().statuses == {"uses": "SUCCESS"}


def test_a_file_is_refused_as_the_output_folder(project):
    project.task("plain")
    project.write("out", "Mine.")

    outcome = project.cli("export", "tasks", "-o", "out")

    assert (outcome.code, "out is a file" in outcome.stderr) == (2, True)


def test_the_next_command_clears_what_a_killed_export_left(project):
    # The checkout waits, so that the export is killed while it holds its folders.
    stalled = project.root / "stalled"
    git = f'#!/bin/sh\n[ "$1" = init ] && touch {stalled} && exec sleep 60\nexec {shutil.which("git")} "$@"\n'
    project.write("bin/git", git).chmod(0o755)
    source = {"type": "repo", "url": str(project.root), "commit": "a" * 40}
    project.task("slow", sandbox={"template_sources": [source]})
    temporary = Path(project.env["TMPDIR"])

    path = f"{project.root}/bin:{project.env['PATH']}"
    with project.start("export", "tasks", "-o", "out", env={"PATH": path}) as export:
        wait_for(lambda: stalled.exists() or export.poll() is not None)
        export.kill()
    assert any(temporary.iterdir())

    project.task("slow")
    assert project.cli("export", "tasks", "-o", "out").code == 0
    assert not any(temporary.iterdir())


@pytest.fixture
def image(project):
    container_sandbox(project)
    return "-D", f"sandbox.docker.image={FULL}"


def test_an_exported_task_that_is_imported_again_gives_the_same_verdicts(project, image):
    shutil.copytree(REPO / "tasks/fix-split-bill", project.root / "tasks/fix-split-bill")
    project.write("tasks/answer/notes.txt", "one\n")
    project.write("tasks/check.sh", "grep -q one notes.txt\n")
    # It passes with a score of a half, which a plain reward would turn into a failure.
    lenient = {"type": "file_contains", "description": "d", "path": "notes.txt", "includes": ["one", "two"]}
    criteria = [lenient | {"pass_threshold": 0.5}, succeeds('sh "$TASK_DIR/check.sh"')]
    project.task("lenient", *criteria, reference={"directory": "answer"}, agent={})
    assert project.cli("export", "tasks", "-o", "exported", *image).code == 0
    assert project.cli("import", "exported", "-o", "again").code == 0
    idle = {"variant_id": "idle", "agent": scripted("true")}
    project.write(
        "e.yaml", {"experiment_id": "e", "variants": [{"variant_id": "solved", "agent": {"type": "oracle"}}, idle]}
    )

    def verdicts(folder):
        project.cli("run", folder, "-e", "e.yaml", "--run-dir", f"runs/{folder}")
        rows = json.loads((project.root / f"runs/{folder}/run.json").read_text())["task_results"]
        return sorted((row["variant_id"], row["task_id"], row["status"]) for row in rows)

    before = verdicts("tasks")
    assert [status for *_, status in before] == ["FAILURE", "FAILURE", "SUCCESS", "SUCCESS"]
    assert verdicts("again") == before


@pytest.mark.exhaustive
def test_harbor_runs_an_exported_task_with_our_agent(project, image):
    events = [
        {"type": "reply", "id": "1", "usage": {"uncached_input": 5, "cache_read": 2, "output": 3}},
        {"type": "tool_call", "id": "c", "name": "Bash", "parameters": {"command": "make"}},
        {"type": "tool_result", "id": "c"},
        {"type": "end"},
    ]
    files = [{"path": "events", "content": "".join(json.dumps(event) + "\n" for event in events)}]
    project.write("tasks/image/Dockerfile", f"FROM {FULL}\n")
    project.write("tasks/image/.dockerignore", "**/events")
    project.task(
        "t",
        exists("out.txt"),
        {"type": "command_executed", "description": "d", "command_pattern": "make", "require_success": True},
        exists("never.txt", weight=2),
        agent=scripted('grep -q "Do the task" && echo "$GIVEN" > out.txt && cat events'),
        sandbox={
            "template_sources": [{"type": "starter_files", "files": files}],
            "docker": {"dockerfile_path": "image/Dockerfile"},
        },
    )
    assert project.cli("export", "tasks/t.yaml", "-o", "exported", *image).code == 0
    # As if coder-eval were installed beside Harbor.
    project.write("site/coder_eval-0.dist-info/METADATA", distribution("coder-eval").read_text("METADATA"))
    (project.root / "site/coder_eval").symlink_to(PACKAGE)

    options = ["-a", "coder_eval.harbor.agent:CoderEval", "--ae", "GIVEN=by-harbor", "-e", "podman", "-o", "jobs"]
    harbor(project, "harbor", "run", "-p", "exported", *options, env={"PYTHONPATH": str(project.root / "site")})

    (trial,) = (path.parent for path in project.root.glob("jobs/*/*/result.json"))
    result = json.loads((trial / "result.json").read_text())
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 0.5, "passed": 0}
    assert (result["agent_result"]["n_input_tokens"], result["agent_result"]["n_output_tokens"]) == (7, 3)
    assert (trial / "agent/run/default/trial/00/task.json").is_file()
    assert len(list(trial.glob("artifacts/**/workspace/out.txt"))) == 1


def test_a_limited_network_is_exported_for_its_phase_with_a_warning(project):
    hosts = ["*.npmjs.org", "10.0.0.0/8", "[2001:db8::1]"]
    project.task("open", exists("out.txt"))
    project.task("limited", exists("out.txt"), sandbox={"network": "model", "grading": {"network": {"allow": hosts}}})

    export = project.cli("export", "tasks", "-o", "out", "--format", "harbor")

    assert "the network of limited can cut the agent off from its model" in export.stderr
    ((_, _, config),) = json.loads(harbor(project, "python", "-c", _READ_BY_HARBOR, "out/limited"))
    modes = [config[phase]["network_mode"] for phase in ("environment", "agent", "verifier")]
    assert modes == ["public", "no-network", "allowlist"]
    assert config["verifier"]["allowed_hosts"] == ["*.npmjs.org", "10.0.0.0/8", "2001:db8::1"]

    project.task("limited", exists("out.txt"), sandbox={"network": {"allow": ["mirror:8443"]}})
    refused = project.cli("export", "tasks", "-o", "other", "--format", "harbor")
    assert (refused.code, "Harbor takes no port" in refused.stderr) == (2, True)


def test_a_reward_is_the_weighted_score_and_an_unscored_trial_has_none(project):
    project.task("half", exists("out.txt"), exists("other.txt"), agent=scripted("touch out.txt"))
    project.task("outage", pre_run=[{"command": "false"}])
    run, out = project.run(), project.root / "logs/reward.json"

    assert project.cli("harbor", "reward", run.run_dir / "default/half/00", "--out", out).code == 0
    assert json.loads(out.read_text()) == {"reward": 0.5}
    assert project.cli("harbor", "reward", run.run_dir / "default/outage/00", "--out", out).code == 1
    assert not out.exists()
    assert "2 trials" in project.cli("harbor", "reward", run.run_dir, "--out", out).stderr
