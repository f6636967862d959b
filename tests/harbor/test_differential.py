"""The same tasks under the real Harbor and under coder-eval get the same rewards. `kinds.py` has the tasks."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.containers import podman
from tests.harbor.harbor_files import harbor, with_compose
from tests.harbor.kinds import KINDS


def harbors_rewards(project, names):
    selection = [argument for name in names for argument in ("--include-task-name", name)]
    # Harbor's clean-up would delete the image that all the tests share.
    options = ("-a", "oracle", "-e", "podman", "-o", "jobs", "-n", "4", "--no-delete")
    harbor(project, "harbor", "run", "-p", "tasks", *selection, *options)
    found = {}
    volumes = podman("volume", "ls", "--quiet").split()
    for path in project.root.glob("jobs/*/*/result.json"):
        result = json.loads(path.read_text())
        found[result["task_name"]] = (result["verifier_result"] or {}).get("rewards")
        for volume in volumes:
            if volume.startswith(result["trial_name"].lower()):
                podman("volume", "rm", volume)  # Without its clean-up, Harbor leaves them.
    return found


def test_each_kind_of_task_gets_the_rewards_that_harbor_gives(project):
    with_compose(project)
    solutions = {}
    in_harbor = []
    for kind in KINDS:
        kind.write(project)
        solutions |= kind.tasks()
        if not kind.not_in_harbor:
            in_harbor += kind.tasks()

    # Both wait for timeouts, so they run side by side.
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(harbors_rewards, project, in_harbor)
        run = project.run("--type", "oracle", "-j", "4")

    ours = {name: run.trial(name).get("rewards") for name in solutions}
    assert ours == {name: solution.rewards for name, solution in solutions.items()}
    assert run.statuses == {name: solution.status for name, solution in solutions.items()}
    assert theirs.result() == {name: ours[name] for name in in_harbor}
