"""Hands the agent the skills that its container holds."""

import tempfile
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.executor.trial.session import HasOwnFileSystem
from coder_eval.executor.trial.values import TrialSetup
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import Plugin
from coder_eval.sandboxes.base import Box


async def with_container_skills(setup: TrialSetup, box: Box, scratch: Path) -> TrialSetup:
    """The skills in `docker.skills_dir` become one more plugin, which every harness knows how to load."""
    task = setup.task
    skills_dir = task.sandbox.docker.skills_dir
    if not skills_dir or task.agent.type in STAND_INS:
        return setup
    assert isinstance(box, HasOwnFileSystem)  # The compiler allows the key under the `docker` driver alone.
    copy = Path(tempfile.mkdtemp(dir=scratch, prefix="skills-"))
    with_links = copy / "with-links"
    await box.files.download(skills_dir, with_links)
    if not with_links.is_dir():
        return setup
    await run_sync(copy_tree, with_links, copy / "skills", TreeFilter(links=False))
    plugin = await run_sync(_as_plugin, copy / "skills", scratch)
    if plugin is None:
        return setup
    agent = task.agent.model_copy(update={"plugins": (*(task.agent.plugins or ()), plugin)})
    return evolve(setup, task=task.model_copy(update={"agent": agent}))


def _as_plugin(skills: Path, scratch: Path) -> Plugin | None:
    if not any(skills.glob("*/SKILL.md")):
        return None
    folder = Path(tempfile.mkdtemp(dir=scratch, prefix="plugins-"), "environment")
    folder.mkdir()
    skills.rename(folder / "skills")
    return Plugin(path=str(folder))
