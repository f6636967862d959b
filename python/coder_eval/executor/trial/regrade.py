"""Grades a finished trial again, or takes it over from another run, with no agent spend."""

import os
import re
import shutil
from collections import defaultdict
from functools import partial
from pathlib import Path

from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree, mentioning, remove_tree
from coder_eval.criteria.commands.runner_hooks import could_be_hook
from coder_eval.errors import Fault
from coder_eval.executor.folders import REUSED, agent_files, judge_files
from coder_eval.executor.job import NO_AGENT, Earlier
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.records import CriterionResult, TrialResult, Usage

_LARGEST_SCRIPT = 1 << 20


async def regrade(attempt: Attempt, before: TrialResult, workspace: Path) -> TrialResult:
    """Works on a copy, so the kept artifacts never change. Steps were graded as they happened, and stand."""
    attempt.iterations, attempt.changes = before.iterations, before.changes
    attempt.early_stop, attempt.dialog = before.early_stop, before.simulation
    attempt.agent_cwd = Path(before.agent_cwd) if before.agent_cwd else None
    attempt.answer_follows = True  # a trial that a question made an error is never regraded
    attempt.agent_seconds = before.agent_seconds
    by_step: dict[int | None, list[CriterionResult]] = defaultdict(list)
    for result in before.success_criteria_results:
        if result.step is not None and result.evaluation_status != "not_evaluated":
            by_step[result.step].append(result)
    attempt.graded.update(by_step)

    originals = any(change.kind != "added" and could_be_hook(change.path) for change in before.changes)
    restore = partial(_restore, before, workspace)
    try:
        async with attempt.open_box(populate=False, restore=restore, originals=originals) as box:
            await attempt.grade(box)
    except Fault as fault:
        attempt.fault = fault

    after = attempt.result()
    paid_here = before.judge_usage if before.regraded or not before.reused_from else None
    return evolve(
        before,
        final_status=after.final_status,
        weighted_score=after.weighted_score,
        success_criteria_results=after.success_criteria_results,
        error_message=after.error_message,
        error_details=after.error_details,
        task_description=after.task_description,
        grading_fingerprint=after.grading_fingerprint,
        grading_ms=after.grading_ms,
        expected_turns=after.expected_turns,
        expected_tool_calls=after.expected_tool_calls,
        expected_commands=after.expected_commands,
        judge_usage=Usage.total((paid_here, after.judge_usage)),
        harness_version=NO_AGENT if attempt.job.foreign else before.harness_version,
        regraded=True,
        evaluated_alone=attempt.job.alone,
        completed_at=after.completed_at,
    )


def _restore(before: TrialResult, kept: Path, copy: Path, cwd: Path) -> None:
    copy_tree(kept, copy, TreeFilter(exact=True))
    for path in (copy / name for name in before.added_by_grading):
        if path.parent.resolve().is_relative_to(copy) and path.name != "..":  # a record may come from anywhere
            remove_tree(path)
    _relocate(copy, before.agent_cwd or "", str(cwd))


def _relocate(copy: Path, old: str, new: str) -> None:
    """Links, and scripts such as those that `pip install` writes, name the workspace by the path that it had then."""
    if old == new or old.count("/") < 3:  # a path as short as `/app` may be other text
        return
    was, now = os.fsencode(old), os.fsencode(new)

    def moved(text: bytes) -> bytes:
        return re.sub(re.escape(was) + rb"(?![\w-])", lambda _: now, text)

    for path in mentioning(copy, was, _LARGEST_SCRIPT):
        found = path.lstat()
        if path.is_symlink():
            target = os.readlink(os.fsencode(path))
            path.unlink()
            os.symlink(moved(target), path)
        elif os.access(path, os.W_OK) and b"\0" not in (text := path.read_bytes()):
            path.write_bytes(moved(text))
            os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def take_over(before: TrialResult, earlier: Earlier, logs: Path, artifacts: Path | None) -> TrialResult:
    """Copies a trial of another run into this one, which must stay whole when the other is deleted."""
    (logs / REUSED).touch()
    for file in (*agent_files(earlier.logs), *judge_files(earlier.logs)):
        shutil.copyfile(file, logs / file.name)
    if earlier.workspace and artifacts:
        artifacts.mkdir(parents=True, exist_ok=True)
        copy_tree(earlier.workspace, artifacts, TreeFilter(exact=True))
    kept = bool(earlier.workspace and artifacts)
    return evolve(
        before,
        reused_from=before.reused_from or earlier.run_id,
        regraded=False,
        sandbox_path=str(artifacts) if kept else None,
        evidence_intact=before.evidence_intact and kept,
    )
