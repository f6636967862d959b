"""Detects a grader that failed because it may not read a file of the project."""

import json
import os
import re
import shlex
from pathlib import Path

from coder_eval.criteria.base import Criterion, Evidence, Trouble
from coder_eval.criteria.checker_text import folders_in_variables, spells_path
from coder_eval.criteria.task_files import ProjectCopy, existing_paths_in
from coder_eval.criteria.troubles import Failure

_NAME_THE_REFERENCE = "the checker reads the reference without asking for it; read it through `$REFERENCE_DIR`"


def project_copy(evidence: Evidence) -> ProjectCopy | None:
    if evidence.task_files is None:
        return None
    return ProjectCopy(evidence.task_files, evidence.project, evidence.task_dir, evidence.reference)


def missing_grant(criterion: Criterion, failure: Failure) -> Trouble | None:
    """A path in the output that the copy lacks, or a real path that the criterion names too. It reads files."""
    files = project_copy(failure.evidence)
    if files is None or not files.is_worth_searching(failure.printed):
        return None
    left_out = files.left_out_in(failure.printed)
    if left_out:
        advice = files.advice(left_out)
        return Trouble(key=advice, message=advice, is_certain=_is_written_in_checker(left_out, files, failure))

    settings = json.dumps(criterion.model_dump(mode="json", exclude={"description"}), ensure_ascii=False)
    authored = files.project_paths_in(settings)
    for path in files.project_paths_in(failure.printed):
        if any(path.is_relative_to(written) for written in authored) or _is_built_from_a_variable(path, failure):
            return Trouble(key="", message=files.advice(path), probe=_cannot_read(path))
    return None


def _is_built_from_a_variable(path: Path, failure: Failure) -> bool:
    """Whether the checker spells the whole way to this path from a variable that names a folder above the project."""
    evidence = failure.evidence
    for name, folder in folders_in_variables(failure.checker_text, evidence.providers.env):
        is_above = folder in evidence.project.parents
        if is_above and spells_path(failure.checker_text, name, path.relative_to(folder)):
            return True
    return False


def unreadable_folder(failure: Failure) -> Trouble | None:
    """A path in the output, below a folder outside the project that the checker finds through a variable."""
    evidence = failure.evidence
    for name, folder in folders_in_variables(failure.checker_text, evidence.providers.env):
        if folder.is_relative_to(evidence.project) or folder in evidence.project.parents:
            continue
        for path in existing_paths_in(folder, failure.printed):
            advice = f"graders cannot read {path}; add `${name}` to `sandbox.grading.readable`"
            return Trouble(key="", message=advice, probe=_cannot_read(path))
    return None


def _cannot_read(path: Path) -> str:
    """The task may grant the path already, or run without isolation, so only trying tells."""
    reader = "ls" if path.is_dir() else "head -c 1"
    return f"! {reader} {shlex.quote(str(path))}"


def hidden_reference(failure: Failure) -> Trouble | None:
    """For a checker that did not ask for the reference, and looked for it among the task's files."""
    for place in failure.evidence.reference_places:
        if str(place) in failure.printed:
            return Trouble(key=_NAME_THE_REFERENCE, message=_NAME_THE_REFERENCE)
    return None


def import_advice(failure: Failure) -> str | None:
    """The module may just as well be one that the agent had to write, so this alone changes no score."""
    files = project_copy(failure.evidence)
    if files is None:
        return None
    module = files.module_left_out(failure.printed)
    if module is None:
        return None
    return f"If the failed import is the grader's own: {files.advice(module)}."


def _is_written_in_checker(original: Path, files: ProjectCopy, failure: Failure) -> bool:
    """Whether the checker's own text names this path, which shows that the agent's code did not make it up.

    A single name, such as `README.md`, may as well be a file of the workspace.
    """
    in_copy = files.copy / original.relative_to(files.project)
    names = Path(os.path.relpath(in_copy, files.task_dir)).parts
    names = tuple(name for name in names if name != "..")
    if not names:
        return False
    way = r"\W{1,8}".join(map(re.escape, names[-2:]))
    if len(names) == 1:
        way = rf"(?:\.\.|parent\w*(?:\[\d\])?|TASK_DIR|task_dir)\W{{1,8}}{way}"
    return re.search(rf"{way}(?![\w-])", failure.checker_text) is not None
