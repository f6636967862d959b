"""No folder that is copied for the agent may hand it the task file or the solution."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from coder_eval.compiler.check.problems import Problem
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.load.project import Project
from coder_eval.sandboxes.workspace.ignore import tree_filter
from coder_eval.spec.sandbox import Sandbox, TemplateDir
from coder_eval.task import Reference

_COPIES_ALL = re.compile(r'^\s*(COPY|ADD)\s+(--(?!from)\S+\s+)*\[?"?\./?["\s]', re.I | re.M)


def check_secrecy(sandbox: Sandbox, task_file: str, reference: Reference | None, project: Project) -> Iterator[Problem]:
    secrets = {"the task file": task_file, "the reference": reference and (reference.directory or reference.file)}
    for at, folder, keeps, way_out in _copied(sandbox, project):
        prefix = project.absolute(folder) + "/"
        for name, path in secrets.items():
            if path and (secret := project.absolute(path)).startswith(prefix) and keeps(secret.removeprefix(prefix)):
                yield Problem("leaked-answer", ("sandbox", *at), f"this would give the agent {name}", way_out)


def _copied(sandbox: Sandbox, project: Project) -> Iterator[tuple[KeyPath, str, Callable[[str], bool], str]]:
    own_folder = "give what the agent gets a folder of its own"
    for index, source in enumerate(sandbox.template_sources or ()):
        if isinstance(source, TemplateDir):
            keeps = tree_filter(sandbox.ignore_patterns, source.include_patterns).keeps
            way_out = f"{own_folder}, or name the secret in `sandbox.ignore_patterns`"
            yield ("template_sources", index, "path"), source.path, keeps, way_out
    for index, setup in enumerate(sandbox.docker.setup):
        if setup.files:
            yield ("docker", "setup", index, "files"), setup.files, bool, own_folder
    if sandbox.driver != "tempdir" and (dockerfile := sandbox.docker.dockerfile_path):
        file = Path(project.absolute(dockerfile))
        if _COPIES_ALL.search(file.read_text(errors="replace")):
            way_out = "move the Dockerfile, which copies its whole folder, into a folder of its own"
            yield ("docker", "dockerfile_path"), os.path.dirname(dockerfile) or ".", partial(_in_context, file), way_out


def _in_context(dockerfile: Path, path: str) -> bool:
    """True unless `.dockerignore` surely leaves the path out. Its last matching line decides."""
    rules = dockerfile.with_name(".dockerignore")
    lines = rules.read_text("utf-8-sig", errors="replace").splitlines() if rules.is_file() else []
    for line in reversed(lines):
        pattern = os.path.normpath(line.strip().removeprefix("!")).strip("/")
        names, parts = pattern.split("/"), path.split("/")
        matches = all(map(fnmatchcase, parts, names))
        if line.startswith("!") and (matches or "**" in pattern):
            return True
        if matches and len(names) <= len(parts):
            return False
        if len(names) == 2 and names[0] == "**" and any(fnmatchcase(part, names[1]) for part in parts):
            return False
    return True
