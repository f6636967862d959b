"""The same tasks under the real Harbor and under coder-eval get the same rewards. `kinds.py` has the tasks."""

import json

import pytest

from tests.containers import podman
from tests.harbor.harbor_files import harbor, with_compose
from tests.harbor.kinds import KINDS, SEPARATE
from tests.project import exhaustive


def write_tasks(project, kinds):
    with_compose(project)
    solutions = {}
    for kind in kinds:
        kind.write(project)
        solutions |= kind.tasks()
    return solutions


def rewards_of(solutions):
    return {name: solution.rewards for name, solution in solutions.items()}


def harbors_rewards(project):
    # Harbor's clean-up would delete the image that all the tests share.
    options = ("-a", "oracle", "-e", "podman", "-o", "jobs", "-n", "4", "--no-delete")
    harbor(project, "harbor", "run", "-p", "tasks", *options)
    found = {}
    volumes = podman("volume", "ls", "--quiet").split()
    for path in project.root.glob("jobs/*/*/result.json"):
        result = json.loads(path.read_text())
        found[result["task_name"]] = (result["verifier_result"] or {}).get("rewards")
        for volume in volumes:
            if volume.startswith(result["trial_name"].lower()):
                podman("volume", "rm", volume)  # Without its clean-up, Harbor leaves them.
    return found


def test_each_kind_of_task_gets_its_rewards_under_coder_eval(project):
    solutions = write_tasks(project, KINDS)

    run = project.run("--type", "oracle", "-j", "4")

    assert {name: run.trial(name).get("rewards") for name in solutions} == rewards_of(solutions)
    assert run.statuses == {name: solution.status for name, solution in solutions.items()}


# No change to our code can alter these, and each trial takes Harbor a quarter of a minute.
@pytest.mark.parametrize(
    "kinds",
    [[SEPARATE], exhaustive([kind for kind in KINDS if kind is not SEPARATE and not kind.not_in_harbor])],
    ids=["separate", "others"],
)
def test_the_real_harbor_gives_the_same_rewards(project, kinds):
    solutions = write_tasks(project, kinds)

    assert harbors_rewards(project) == rewards_of(solutions)
