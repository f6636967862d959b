"""Translates a Harbor task's `[[steps]]` into steps."""

from collections.abc import Iterator
from pathlib import Path

from coder_eval.harbor.tasks.config import Table, agent_timeout, checked_name, read_instruction
from coder_eval.harbor.tasks.environment import health_checks
from coder_eval.harbor.tasks.network import step_agent_network
from coder_eval.harbor.tasks.verifier import to_verifier


def unsupported_steps(config: Table) -> Iterator[str]:
    task_user = config.get("agent", {}).get("user")
    for step in config.get("steps", ()):
        if step.get("agent", {}).get("user") not in (None, task_user):
            yield "an agent whose user changes between steps"
        min_reward = step.get("min_reward")
        if isinstance(min_reward, dict) and set(min_reward) != {"reward"}:
            yield "a `min_reward` on a key other than `reward`"


def to_step(folder: Path, config: Table, step: Table) -> Table:
    name = checked_name(step["name"])
    step_folder = folder / "steps" / name

    setup: list[Table] = []
    if (step_folder / "workdir").is_dir():
        upload = {"files": f"steps/{name}/workdir"}
        if (step_folder / "workdir/setup.sh").is_file():
            upload["command"] = "bash setup.sh"
        setup.append(upload)
    setup += health_checks(step)

    verifier = to_verifier(folder, config, step, test_folders=["tests", f"steps/{name}/tests"])
    is_last = step is config["steps"][-1]
    if config.get("multi_step_reward_strategy") == "final" and not is_last:
        verifier["weight"] = 0

    solution = None
    if (step_folder / "solution/solve.sh").is_file():
        solution = f"{name}/solution/solve.sh"

    min_reward = step.get("min_reward")
    if isinstance(min_reward, dict):
        min_reward = min_reward["reward"]

    return {
        "prompt": read_instruction(step_folder),
        "new_conversation": True,
        "timeout": agent_timeout(step) or agent_timeout(config),
        "setup": setup,
        "network": step_agent_network(config, step),
        "solution": solution,
        "min_score": min_reward,
        "success_criteria": [verifier],
    }
