"""Checks that a skill which a criterion waits for is on offer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coder_eval.compiler.check.problems import LocatedCriteria, Problem
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.load.project import Project
from coder_eval.spec.sandbox import Repo, Sandbox, TemplateDir


def check_skills(
    criteria: LocatedCriteria, variants: Sequence[Mapping[str, Any]], project: Project
) -> Iterator[Problem]:
    """A control may lack the skill, but some variant must offer it. `variants` has each one's merged blocks."""
    for path, criterion in criteria:
        name = vars(criterion).get("skill_name")
        if not name:
            continue
        offered = _skills_in_plugins(variants, project)
        if offered is None:
            return
        without_plugin_prefix = name.rpartition(":")[2]
        if without_plugin_prefix in offered:
            continue
        if any(_may_be_in_workspace(without_plugin_prefix, specs["sandbox"], project) for specs in variants):
            continue
        way_out = f"add `skills/{name}/SKILL.md` to a plugin"
        if offered:
            way_out = suggest(name, offered)
        yield Problem("never-passes", (*path, "skill_name"), f"no variant offers a skill `{name}`", way_out)


def _skills_in_plugins(variants: Sequence[Mapping[str, Any]], project: Project) -> set[str] | None:
    """The names of the skills, or None if no variant has a plugin."""
    plugins: list[Any] = []
    for specs in variants:
        plugins.extend(specs["agent"].plugins or ())
    if not plugins:
        return None
    names: set[str] = set()
    for plugin in plugins:
        names |= project.plugin(plugin.path).skill_names
    return names


def _may_be_in_workspace(skill: str, sandbox: Sandbox, project: Project) -> bool:
    # The compiler does not fetch a repository, which may hold any skill.
    has_repository = any(isinstance(source, Repo) for source in sandbox.template_sources or ())
    return has_repository or is_in_workspace(skill, sandbox, project)


def is_in_workspace(skill: str, sandbox: Sandbox, project: Project) -> bool:
    for source in sandbox.template_sources or ():
        if isinstance(source, Repo):
            continue
        if isinstance(source, TemplateDir):
            if skill in project.skills_in(source.path):
                return True
        elif any(f"/{file.path}".endswith(f"/{skill}/SKILL.md") for file in source.files):
            return True
    return False
