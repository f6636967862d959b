"""The `uipath_eval` criterion."""

import json
from statistics import fmean

from anyio import to_thread
from pydantic import Field

from coder_eval.criteria.base import CannotGrade, Criterion, Evidence, Verdict
from coder_eval.criteria.commands.overlay import overlay
from coder_eval.criteria.commands.run_command import NOT_FOUND, describe
from coder_eval.criteria.workspace import Workspace
from coder_eval.sandboxes.base import Command


class UipathEval(Criterion):
    """Runs `uipath eval` in the workspace, and passes when every evaluator's mean score meets its threshold."""

    runs_commands = True
    default_threshold = 1.0

    agent_name: str = Field(description="The entry point to evaluate.")
    eval_set: str = Field(description="The evaluation set's file.")
    thresholds: dict[str, float] = Field(
        min_length=1, description="The lowest passing score for each evaluator id. `*` means their mean."
    )

    @property
    def reads_only(self) -> bool:
        return False

    async def check(self, evidence: Evidence) -> Verdict:
        async with overlay(evidence.box.workspace) as temporary:
            results = f"{temporary.private}/results.json"
            arguments = ("uipath", "eval", self.agent_name, self.eval_set, "--no-report", "--output-file", results)
            # The shell turns a missing program into an exit code.
            command = Command(argv=("sh", "-c", 'exec "$@"', "sh", *arguments), role="grader")
            output = await evidence.box.run(command, evidence.sandbox.limits.timeout)
            if output.exit_code == NOT_FOUND:
                raise CannotGrade("`uipath` is not installed; add it to `sandbox.python.env_packages`")
            if output.exit_code != 0:
                return Verdict(score=0.0, details=describe(output, evidence), error="`uipath eval` failed")
            means = await to_thread.run_sync(_mean_scores, evidence.workspace, results, abandon_on_cancel=True)
        parts = [_complaint(evaluator, lowest, means) for evaluator, lowest in self.thresholds.items()]
        return Verdict.of_parts(self.eval_set, parts)


def _mean_scores(workspace: Workspace, results: str) -> dict[str, float]:
    """Each evaluator's mean score, and under `*` the mean of those."""
    report = json.loads(workspace.read_text(results))
    report = report.get("output", report)
    scores: dict[str, list[float]] = {}
    for case in report["evaluationSetResults"]:
        for run in case["evaluationRunResults"]:
            score = float(run["result"].get("score") or 0)
            scores.setdefault(run["evaluatorId"], []).append(score)
    means = {evaluator: fmean(values) for evaluator, values in scores.items()}
    if means:
        means["*"] = fmean(means.values())
    return means


def _complaint(evaluator: str, lowest: float, means: dict[str, float]) -> str | None:
    if evaluator not in means:
        return f"`{evaluator}` has no score"
    mean = means[evaluator]
    if round(mean, 12) >= lowest:
        return None
    return f"`{evaluator}` is {mean:g}, below {lowest:g}"
