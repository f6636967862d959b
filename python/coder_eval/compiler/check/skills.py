"""A skill that a criterion waits for must be on offer."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coder_eval.compiler.check.problems import Placed, Problem
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.load.project import Project
from coder_eval.spec.sandbox import Repo, TemplateDir


def check_skills(criteria: Placed, arms: Sequence[Mapping[str, Any]], project: Project) -> Iterator[Problem]:
    """A control arm may lack the skill, but some variant must offer it."""
    wanted = [(path, name) for path, criterion in criteria if (name := vars(criterion).get("skill_name"))]
    plugins = [plugin for specs in arms for plugin in specs["agent"].plugins or ()] if wanted else []
    offered = {skill for plugin in plugins for skill in project.plugin(plugin.path).skill_names}
    for path, name in wanted if plugins else ():
        if name.rpartition(":")[2] not in offered and not any(_in_workspace(name, specs, project) for specs in arms):
            way_out = suggest(name, offered) if offered else f"add `skills/{name}/SKILL.md` to a plugin"
            yield Problem("never-passes", (*path, "skill_name"), f"no variant offers a skill `{name}`", way_out)


def _in_workspace(skill: str, specs: Mapping[str, Any], project: Project) -> bool:
    for source in specs["sandbox"].template_sources or ():
        if isinstance(source, TemplateDir):
            pattern = f"**/{glob.escape(skill)}/SKILL.md"
            if glob.glob(pattern, root_dir=project.absolute(source.path), recursive=True, include_hidden=True):
                return True
        elif isinstance(source, Repo) or any(file.path.endswith(f"{skill}/SKILL.md") for file in source.files):
            return True
    return False
