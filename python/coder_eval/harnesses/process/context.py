"""The skills and instruction files that one turn starts with."""

import os
from pathlib import Path

import anyio
from attrs import frozen

from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.plugins import StagedPlugins
from coder_eval.harnesses.process.skill_records import skill_records, with_shown
from coder_eval.harnesses.skills import Skill, read_workspace_skills
from coder_eval.providers.gateway import GatewaySession
from coder_eval.records import SkillRecord
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.ignore import AGENT_SETTINGS


@frozen(kw_only=True)
class TurnContext:
    """The paths, other than those in `skills`, are as the agent sees them."""

    skills: tuple[Skill, ...] = ()
    """The skills of the plugins and of the workspace."""
    records: tuple[SkillRecord, ...] = ()
    """What is known of each of `skills` before the turn starts."""
    checkout: Path | None = None
    checkout_skills: tuple[Path, ...] = ()
    instruction_files: frozenset[Path] = frozenset()

    def final_records(self, gateway: GatewaySession | None) -> tuple[SkillRecord, ...]:
        """`records`, with what the model was shown of each skill if the gateway saw the first request."""
        if self.skills and gateway and gateway.first_request:
            return with_shown(self.records, self.skills, gateway.first_request)
        return self.records


async def find_context(
    agent: Agent, box: Box, plugins: StagedPlugins, checkout: str | None, prompt: str
) -> TurnContext:
    """`checkout` is the subfolder of the workspace that holds the task's repository."""
    own_skills = await _skills_in(box, "", agent)
    checkout_skills = await _skills_in(box, checkout, agent) if checkout else []
    skills = (*plugins.skills, *own_skills, *checkout_skills)
    return TurnContext(
        skills=skills,
        records=skill_records(agent, skills, prompt),
        checkout=box.cwd / checkout if checkout else None,
        checkout_skills=tuple(box.cwd / skill.file.parent.relative_to(box.workspace) for skill in checkout_skills),
        instruction_files=_instruction_files(box, checkout) if agent.workspace_skills else frozenset(),
    )


async def _skills_in(box: Box, subfolder: str, agent: Agent) -> list[Skill]:
    places = agent.skill_places()
    if not any(os.path.isdir(f"{box.workspace}/{subfolder}/{place}") for place in places):
        return []
    folders = [box.workspace / subfolder / place for place in places]
    return await anyio.to_thread.run_sync(read_workspace_skills, box.workspace, folders)


def _instruction_files(box: Box, checkout: str | None) -> frozenset[Path]:
    files = set()
    for subfolder in {"", checkout or ""}:
        folder = str(box.workspace / subfolder)
        for name in AGENT_SETTINGS:
            if os.path.isfile(f"{folder}/{name}"):
                files.add(box.cwd / subfolder / name)
    return frozenset(files)
