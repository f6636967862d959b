"""Reads a Harbor task folder as a task of ours."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coder_eval.errors import BadInput
from coder_eval.harbor.tasks.config import Table, agent_timeout, checked_name, read_instruction
from coder_eval.harbor.tasks.environment import mcp_servers, to_sandbox, unsupported_environment
from coder_eval.harbor.tasks.network import web_tools
from coder_eval.harbor.tasks.steps import to_step
from coder_eval.harbor.tasks.verifier import to_verifier


def is_task(folder: Path) -> bool:
    return (folder / "task.toml").is_file()


def to_task(folder: Path) -> Table:
    """The mapping that a task file would hold, with paths relative to the folder."""
    path = folder / "task.toml"
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
        unsupported = "; ".join(_unsupported(folder, config))
        if unsupported:
            raise BadInput(f"{path} needs what coder-eval cannot give: {unsupported}. Run it with Harbor")
        return dict(_without_empty_values(_translate(folder, config)))
    except FileNotFoundError as error:
        raise BadInput(f"{error.filename} is missing, and a Harbor task needs it") from None
    except KeyError as error:
        problem = f"one of its tables lacks the key `{error.args[0]}`"
    except (TypeError, AttributeError) as error:
        problem = f"one of its values has the wrong type ({error})"
    except (ValueError, OverflowError) as error:
        problem = str(error)
    raise BadInput(f"{path} is not a valid Harbor task: {problem}")


def _unsupported(folder: Path, config: Table) -> Iterator[str]:
    """What the task needs that coder-eval cannot give."""
    yield from unsupported_environment(config)
    yield from _unsupported_files(folder)


def _unsupported_files(folder: Path) -> Iterator[str]:
    if (folder / "trajectory.json").exists():
        yield "a preloaded `trajectory.json`"
    for pattern in ("tests", "solution", "steps/*/*/"):
        for copied in folder.glob(pattern):
            for link in _links_out_of(copied):
                yield f"the link `{link.relative_to(folder)}`, which leads out of its folder"


def _links_out_of(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
            yield path


def _translate(folder: Path, config: Table) -> Table:
    about = config.get("task", {})
    name = about.get("name") or folder.resolve().name
    _, _, without_organisation = name.rpartition("/")
    task: Table = {
        "task_id": checked_name(without_organisation),
        "description": about.get("description") or name,
        "tags": _tags(config),
        # Harbor has no limits but the ones that the task states.
        "run_limits": {"max_turns": None, "turn_timeout": agent_timeout(config), "task_timeout": None},
        "agent": {"mcp_servers": mcp_servers(config), "web_tools": web_tools(config)},
        "sandbox": to_sandbox(folder, config),
    }
    if config.get("steps"):
        steps = [to_step(folder, config, step) for step in config["steps"]]
        task["run_limits"]["turn_timeout"] = None  # Each step has its own timeout.
        task["steps"] = steps
        task["reward"] = {"steps": config.get("multi_step_reward_strategy", "mean")}
        task["success_criteria"] = []
        if any(step["solution"] for step in steps):
            task["reference"] = {"directory": "steps"}
    else:
        task["initial_prompt"] = read_instruction(folder)
        if (folder / "solution/solve.sh").is_file():
            task["reference"] = {"directory": "solution", "script": "solve.sh"}
        task["success_criteria"] = [to_verifier(folder, config, step={})]
    return task


def _tags(config: Table) -> list[str]:
    keywords = config.get("task", {}).get("keywords", ())
    # Harbor leaves the form of `metadata` to each author.
    metadata_tags = config.get("metadata", {}).get("tags", [])
    if not isinstance(metadata_tags, list):
        metadata_tags = str(metadata_tags).split(",")
    tags = []
    for phrase in [*keywords, *metadata_tags]:
        words = re.findall("[a-z0-9]+", str(phrase).lower())
        tag = "-".join(words)
        if tag and tag not in tags:
            tags.append(tag)
    return tags


def _without_empty_values(value: Any) -> Any:
    """An empty value would only override an experiment's."""
    if isinstance(value, list):
        return [_without_empty_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if key in ("run_limits", "python"):
            # Here a null is meant: it turns a default off.
            kept[key] = item
            continue
        pruned = _without_empty_values(item)
        is_required = key == "success_criteria"
        if is_required or pruned not in (None, [], {}):
            kept[key] = pruned
    return kept
