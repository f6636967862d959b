"""Runs a suite through the Python API, and reads back what a user would compare."""

import json
import os
import warnings
from contextlib import chdir
from dataclasses import dataclass, field
from unittest import mock

from coder_eval import api
from coder_eval.task import CLEAN_UP
from tests.properties.model import EXPERIMENT


@dataclass
class Result:
    status: str
    weighted_score: float | None
    scores: list
    """Each criterion's score, with the evidence for each of its statements."""
    files: dict[str, str]
    work: dict[str, str]
    """The kept files as they were before `post_run`."""
    post_run: list
    """Each command of `post_run`, with its exit code."""
    fingerprints: tuple[str, str]
    record: dict = field(repr=False)

    @property
    def outcome(self):
        return self.status, self.weighted_score, self.scores, self.files


def run(project, suite, run_dir, flags=None, **options):
    """`flags` are those of the compiler, and `options` those of the executor."""
    with chdir(project.root), mock.patch.dict(os.environ, project.env, clear=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        plan = api.compile(api.Request(tasks=[suite.path], experiment=EXPERIMENT, **flags or {}))
        api.run(plan, api.Options(run_dir=run_dir, **options))
    results = results_in(run_dir)
    assert len(results) == len(plan.trials) or plan.until_decided
    return results


def results_in(run_dir):
    """By variant, task id and repeat."""
    results = {}
    for path in run_dir.rglob("task.json"):
        record = json.loads(path.read_text())
        assert record["final_status"] in ("SUCCESS", "FAILURE"), (path, record["error_message"])
        files = _files_in(path.parent / "artifacts" / record["task_id"])
        assert files, f"{path.parent} holds no work"
        work = {name: text for name, text in files.items() if name not in record["added_afterwards"]}
        results[record["variant_id"], record["task_id"], int(path.parent.name)] = Result(
            status=record["final_status"],
            weighted_score=record["weighted_score"],
            scores=[_score_of(criterion) for criterion in record["success_criteria_results"]],
            files=files,
            work=work | _files_in(path.parent / "before-post-run"),
            post_run=[
                (each["command"], each["exit_code"])
                for each in record["post_run_results"]
                if each["command"] != CLEAN_UP
            ],
            fingerprints=(record["agent_fingerprint"], record["grading_fingerprint"]),
            record=record,
        )
    return results


def _score_of(criterion):
    statements = [part["details"] for part in criterion["parts"] if part["kind"] == "statement"]
    return criterion["score"], *statements


def _files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
