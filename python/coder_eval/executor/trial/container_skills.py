"""Hands the agent the skills that its container holds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.executor.trial.session import HasOwnFileSystem
from coder_eval.executor.trial.values import TrialSetup
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import Plugin
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.temporary import temporary_folder


@asynccontextmanager
async def with_container_skills(setup: TrialSetup, box: Box, scratch: Path) -> AsyncIterator[TrialSetup]:
    """The skills in `docker.skills_dir` become one more plugin, which every harness knows how to load."""
    task = setup.task
    skills_dir = task.sandbox.docker.skills_dir
    if not skills_dir or task.agent.type in STAND_INS:
        yield setup
        return
    assert isinstance(box, HasOwnFileSystem)  # The compiler allows the key under the `docker` driver alone.
    async with temporary_folder(scratch, "plugins-") as folder:
        with_links = folder / "with-links"
        await box.files.download(skills_dir, with_links)
        plugin = await run_sync(_as_plugin, with_links, folder / "environment")
        if plugin:
            agent = task.agent.model_copy(update={"plugins": (*(task.agent.plugins or ()), plugin)})
            setup = evolve(setup, task=task.model_copy(update={"agent": agent}))
        yield setup


def _as_plugin(skills: Path, folder: Path) -> Plugin | None:
    """The links are left out, since they could lead anywhere on the host."""
    if not skills.is_dir():
        return None
    folder.mkdir()
    copy_tree(skills, folder / "skills", TreeFilter(links=False))
    if not any(folder.glob("skills/*/SKILL.md")):
        return None
    return Plugin(path=str(folder))
