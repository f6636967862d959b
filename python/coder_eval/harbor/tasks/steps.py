"""Translates a Harbor task's `[[steps]]` into steps."""

import math
from pathlib import Path

from coder_eval.harbor.tasks.config import Table, checked_name, read_instruction, user_of
from coder_eval.harbor.tasks.environment import health_checks
from coder_eval.harbor.tasks.network import step_agent_network
from coder_eval.harbor.tasks.verifier import to_verifier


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

    solution = None
    if (step_folder / "solution/solve.sh").is_file():
        solution = f"{name}/solution/solve.sh"

    min_reward = step.get("min_reward")
    if isinstance(min_reward, int | float):
        min_reward = {"reward": min_reward}

    agent = config.get("agent", {}) | step.get("agent", {})
    timeout = None
    if "timeout_sec" in agent:
        timeout = max(1, math.ceil(agent["timeout_sec"]))

    return {
        "prompt": read_instruction(step_folder),
        "new_conversation": True,
        "timeout": timeout,
        "user": user_of(step.get("agent", {})),
        "setup": setup,
        "network": step_agent_network(config, step),
        "solution": solution,
        "min_reward": min_reward,
        "success_criteria": [to_verifier(folder, config, step)],
    }
