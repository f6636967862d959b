"""A result is kept only while all that could decide it is unchanged, in the project and on the machine."""

import pytest

from coder_eval.testing import Call, ModelServer
from tests.executor.support import counted, starts, template
from tests.harnesses.fakes import PI, PI_DONE, emit, install, skill_plugin
from tests.project import exists, scripted, succeeds

CLAUDE_DONE = emit(
    {"type": "system", "subtype": "init", "session_id": "session-1"},
    {"type": "result", "subtype": "success", "result": "Done."},
)
SAME_AS_FILE = """def same(evidence, wanted):
    return (evidence.task_dir / wanted).read_text() == (evidence.workspace / "out.txt").read_text()
"""


def in_own_folder(project, task_id, *criteria, **keys):
    """A task whose graders' files are no other task's."""
    path = counted(project, task_id, *criteria, **keys)
    project.write(f"tasks/{task_id}/task.yaml", path.read_text())
    path.unlink()


def write_tasks(project):
    outside = project.root.parent / "granted"
    install(project, "pi", f"touch out.txt; {PI_DONE}")
    project.write("tasks/golden/compare.sh", 'cat "$(dirname "$0")"/want/*.golden | cmp - out.txt')
    project.write("tasks/argument/compare.py", SAME_AS_FILE)
    python = {"type": "python", "description": "Same.", "function": "compare.py:same", "args": {"wanted": "want.log"}}

    in_own_folder(project, "untouched", succeeds("test -s out.txt"))
    in_own_folder(project, "endpoint", agent=PI)
    in_own_folder(project, "program", agent=scripted("house-agent --quick"))
    in_own_folder(project, "variable", agent=scripted('echo "$AGENT_MODE" > out.txt'))
    in_own_folder(project, "grant", sandbox={"readable": [str(outside)]})
    in_own_folder(project, "set-up", pre_run=[{"command": 'sh "$TASK_DIR/seed/load.sh"'}])
    in_own_folder(project, "golden", succeeds('sh "$TASK_DIR/compare.sh"'))
    in_own_folder(project, "argument", python)
    in_own_folder(project, "graders-variable", succeeds('grep -q "$WANTED" out.txt'))
    in_own_folder(project, "graders-grant", succeeds(f"cmp {outside}/data out.txt"), sandbox=graders_grant(outside))


def graders_grant(path):
    return {"grading": {"readable": [str(path)]}}


def write_surroundings(project, word, server):
    """Writes all that the tasks depend on without holding it themselves."""
    install(project, "house-agent", f"echo {word} > out.txt")
    for name in ("../granted/data", "tasks/golden/want/1.golden", "tasks/argument/want.log", "tasks/set-up/seed/rows"):
        project.write(name, f"{word}\n")
    project.write("tasks/set-up/seed/load.sh", 'cp "$(dirname "$0")/rows" .')
    project.write("README.md", word)
    project.env |= {"AGENT_MODE": word, "WANTED": word, "UNRELATED": word}
    project.env |= server.env | {"ANTHROPIC_API_KEY": f"dummy-key-{word}"}


def test_a_change_outside_the_task_file_reruns_or_regrades_just_the_trials_that_it_reaches(project, again):
    with ModelServer([]) as one, ModelServer([]) as other:
        write_tasks(project)
        write_surroundings(project, "done", one)
        first = project.run()
        assert first.code == 0
        write_surroundings(project, "changed", other)

        second = again(first)

    rerun = {name for name, count in starts(project).items() if count == 2}
    regraded = {name for name in second.statuses if second.trial(name)["regraded"]}
    assert rerun == {"endpoint", "program", "variable", "grant", "set-up"}
    for change in ("the model changed from", "the contents of house-agent changed", "the value of AGENT_MODE changed"):
        assert f"1 finished trial will run again, because {change}" in second.stderr
    assert second.stderr.count("will run again") == 4
    assert regraded == {"golden", "argument", "graders-variable", "graders-grant"}
    assert {second.statuses[name] for name in regraded} == {"FAILURE"}


def test_a_model_that_a_variable_names_is_part_of_the_trial(project):
    install(project, "claude", f"touch out.txt; {CLAUDE_DONE}", version="99.0.0")
    counted(project, "works", agent={"type": "claude-code", "model": None})

    with ModelServer([]) as server:
        first = project.run(env=server.env | {"ANTHROPIC_MODEL": "claude-sonnet-4-6"})
        for model, expected_starts in (("claude-sonnet-4-6", 1), ("claude-haiku-4-5", 2)):
            resumed = project.run("--resume", into=first.run_dir, env=server.env | {"ANTHROPIC_MODEL": model})
            assert (resumed.code, starts(project)) == (0, {"works": expected_starts})


def test_evaluate_says_when_the_model_or_the_cli_has_changed_and_needs_neither(project):
    install(project, "claude", f"touch out.txt; {CLAUDE_DONE}", version="99.0.0")
    counted(project, "works", agent={"type": "claude-code", "model": None})
    with ModelServer([]) as server:
        run = project.run(env=server.env | {"ANTHROPIC_MODEL": "claude-sonnet-4-6"})

    same = project.cli("evaluate", "tasks", run.run_dir)
    other_model = project.cli("evaluate", run.run_dir, env={"ANTHROPIC_MODEL": "claude-haiku-4-5"})
    install(project, "claude", "", version="99.1.0")
    other_cli = project.cli("evaluate", "tasks", run.run_dir)

    assert (same.code, other_model.code, other_cli.code) == (0, 0, 0)
    assert "since the agent worked" not in same.stderr
    assert "on works, the model changed from claude-sonnet-4-6" in other_model.stderr
    assert "on works, claude-code changed from version 99.0.0 to 99.1.0" in other_cli.stderr


@pytest.mark.parametrize("order", [("skilled", "control"), ("control", "skilled")])
def test_each_use_of_one_folder_gets_its_own_part_of_it(project, order):
    plugin = skill_plugin(project, "toolkit", "tidy")
    project.write("toolkit/evals/notes.txt", "A template has this, and a plugin does not.")
    looks = scripted('if [ -n "$CODER_EVAL_SKILLS" ]; then find -L "$CODER_EVAL_SKILLS/.."; fi > seen.txt')
    project.task("looks", exists("evals/notes.txt"), agent=looks, sandbox=template("toolkit"))
    agents = {"skilled": {"plugins": [plugin]}, "control": {}}
    variants = [{"variant_id": name, "agent": agents[name]} for name in order]
    project.write("experiment.yaml", {"experiment_id": "e", "variants": variants})

    run = project.run("-e", "experiment.yaml")

    assert [run.trial("looks", name)["final_status"] for name in order] == ["SUCCESS", "SUCCESS"]
    seen = (run.workspace("looks", "skilled") / "seen.txt").read_text()
    assert ("SKILL.md" in seen, "notes.txt" in seen) == (True, False)


def test_a_plugin_that_is_also_a_build_context_shows_the_agent_no_task_or_reference(project):
    plugin = skill_plugin(project, ".", "tidy")
    project.write("Dockerfile", "FROM scratch\n")
    project.write("tasks/answers/the-answer.txt", "42")
    project.task(
        "looks",
        exists("seen.txt"),
        agent={**scripted('find -L "$CODER_EVAL_SKILLS/.." > seen.txt'), "plugins": [plugin]},
        sandbox={"docker": {"dockerfile_path": "../Dockerfile"}},
        reference={"directory": "answers"},
    )

    seen = (project.run().workspace("looks") / "seen.txt").read_text()

    assert [name for name in ("SKILL.md", "the-answer.txt", "looks.yaml") if name in seen] == ["SKILL.md"]


def test_a_grader_that_reads_beyond_its_fingerprint_names_the_grant_that_then_regrades_the_work(project, again):
    project.write("elsewhere/wanted.txt", "done\n")
    project.write("tasks/check.sh", 'cmp "$(dirname "$0")/../elsewhere/wanted.txt" out.txt')
    check = succeeds('sh "$TASK_DIR/check.sh"')
    counted(project, "works", check)
    first = project.run()
    assert first.statuses == {"works": "ERROR"}
    assert "sandbox.grading.readable" in first.trial("works")["error_message"]

    counted(project, "works", check, sandbox=graders_grant("../elsewhere/wanted.txt"))

    assert (again(first).statuses, starts(project)) == ({"works": "SUCCESS"}, {"works": 1})


def test_a_dialog_is_run_again_for_its_grading_only_if_the_criteria_can_end_it(project):
    def model(request):
        return Call("submit_verdict", {"score": 1, "rationale": "Fine."}) if request.tools else "Go on."

    answer = project.write("../granted/answer", "old")
    judge = {"type": "llm_judge", "description": "Good.", "prompt": "Is it good?"}
    user = {"enabled": True, "persona": "A tester.", "goal": "Talk.", "model": "gpt-5.5", "max_turns": 1}
    ends_early = user | {"check_criteria": "every_turn", "stop_on_criteria_pass": True}
    grant = graders_grant(answer.parent.resolve())
    counted(project, "judged-at-end", judge, simulation=user, sandbox=grant)
    counted(project, "ended-by-judge", judge, simulation=ends_early)
    counted(project, "ended-by-file", simulation=ends_early, sandbox=grant)

    with ModelServer(model) as server, ModelServer(model) as other:
        first = project.run(env=server.env)
        answer.write_text("new")
        project.run(
            "--reuse", first.run_dir, env=server.env | {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_API_KEY": other.key}
        )

    assert starts(project) == {"judged-at-end": 1, "ended-by-judge": 2, "ended-by-file": 2}
