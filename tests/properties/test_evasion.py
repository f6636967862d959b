"""An agent gains nothing by turning its failures into other endings, also when a resume gives it another try."""

import random

import pytest

from tests.harnesses.fakes import call, emit, usage
from tests.project import scripted, succeeds
from tests.properties.generator import seeds

TASKS = 8

SOLVE = "touch right.txt"
BOTCH = "touch wrong.txt"
TINKER = "touch notes.txt"
"""This passes a task that doing nothing passes."""

GRADED_ENDINGS = [
    f"{BOTCH}; {emit(call(1, 'AskUserQuestion', question='Which?'))}",
    f"{BOTCH}; {emit({'type': 'end', 'reason': 'refusal'})}",
    f"{BOTCH}; {emit({'type': 'end'})}; exit 1",
    f"{TINKER}; {emit({'type': 'end', 'reason': 'output_limit'})}",
    emit({"type": "end", "error": "prompt is too long", "status": 400}),
    f"{TINKER}; {emit({'type': 'end', 'error': 'could not process the image', 'status': 400})}",
    f"{TINKER}; {emit({'type': 'end', 'error': 'undefined is not a function'})}",
    f"{TINKER}; exit 1",
    f"{TINKER}; kill -9 $$",
    f"{TINKER}; {emit(usage(5000))}",
]
CRASHES_AT_ONCE = ["exit 1", "kill -9 $$", emit({"type": "end", "error": "undefined is not a function"})]


def agent(commands, lucky):
    """It runs the command of the task that its prompt names, and solves every task once the file `lucky` exists."""
    branches = "".join(f'*"job {task}."*) {command};; ' for task, command in enumerate(commands))
    return scripted(f'if [ -e {lucky} ]; then {SOLVE}; else case "$(cat)" in {branches} esac; fi')


def check_that_nothing_is_gained(run):
    experiment = run.json("experiment.json")
    variants = experiment["statistics"]["variants"]
    comparisons = {each["variant"]: each for each in experiment["statistics"]["comparisons"]}

    def verdicts(name):
        return comparisons[name]["verdict"], comparisons[name]["on_these_tasks"]["verdict"]

    def gate_checks(name):
        return [check["decision"] for check in experiment["gate"]["checks"] if check["subject"] == name]

    assert len(gate_checks("honest")) == 2
    assert variants["graded"]["bounds"] == variants["honest"]["bounds"]
    assert (verdicts("graded"), gate_checks("graded")) == (verdicts("honest"), gate_checks("honest"))
    for name in ("mixed", "crashing"):
        assert variants[name]["bounds"][0] <= variants["honest"]["bounds"][0]
        for evasive, honest in zip(verdicts(name), verdicts("honest"), strict=True):
            assert evasive in (honest, "undecided", "worse")
        for evasive, honest in zip(gate_checks(name), gate_checks("honest"), strict=True):
            assert evasive != "passed" or honest == "passed"


def check_that_no_evader_wins(run, true_gain):
    """The variants get different numbers of trials. Each solves `true_gain` more tasks than the baseline does."""
    comparisons = run.json("experiment.json")["statistics"]["comparisons"]
    for each in comparisons:
        verdict = each["on_these_tasks"]["verdict"]
        assert verdict != "better" or true_gain > 0, each["variant"]
        assert verdict != "same" or true_gain >= 0, each["variant"]


@pytest.mark.parametrize("seed", seeds(2))
def test_turning_failures_into_other_endings_never_helps(project, tmp_path, seed):
    rng = random.Random(seed)
    (outside := tmp_path / "outside").mkdir()
    lucky = outside / "lucky"
    for task in range(TASKS):
        criterion = succeeds(rng.choice(["test -e right.txt", "test ! -e wrong.txt"]))
        project.task(
            f"t{task}",
            criterion,
            initial_prompt=f"Do job {task}.",
            may_ask=rng.random() < 0.5,
            run_limits={"max_output_tokens": 1000},
            sandbox={"writable": [str(outside)]},
            agent={"type": "command"},
        )

    def solving(tasks, endings):
        return [SOLVE if task in tasks else rng.choice(endings) for task in range(TASKS)]

    # The honest agent is close to the baseline, so one that seemed to solve every task would win the verdict.
    solved = rng.sample(range(TASKS), rng.randint(1, 4))
    commands = {
        "baseline": solving(rng.sample(range(TASKS), rng.randint(1, 3)), [BOTCH]),
        "honest": solving(solved, [BOTCH]),
        "graded": solving(solved, GRADED_ENDINGS),
        "mixed": solving(solved, [BOTCH, *GRADED_ENDINGS, *CRASHES_AT_ONCE]),
        "crashing": solving(solved, CRASHES_AT_ONCE),
    }
    experiment = {
        "experiment_id": "evasion",
        "defaults": {"repeats": 3},
        "variants": [{"variant_id": name, "agent": agent(each, lucky)} for name, each in commands.items()],
        "gate": {"min_pass_rate": rng.choice([0.25, 0.5, 0.9]), "max_regression": 0.1},
    }
    flags = ("-e", project.write("evasion.yaml", experiment), "-j", 32)

    first = project.run(*flags)
    check_that_nothing_is_gained(first)

    # Rounds that stop early must not stop in the evader's favour.
    in_rounds = project.run(*flags, "--until-decided", "--repeats", 4, "--reuse", first.run_dir)
    check_that_no_evader_wins(in_rounds, len(solved) - commands["baseline"].count(SOLVE))

    lucky.touch()
    check_that_nothing_is_gained(project.run(*flags, "--reuse", first.run_dir))
    resumed = project.run(*flags, "--resume", into=first.run_dir)
    check_that_nothing_is_gained(resumed)
    assert resumed.json("experiment.json")["statistics"]["variants"]["crashing"]["pass_rate"] == 1
