"""The criteria, and the grader that runs them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from coder_eval.criteria.base import Criterion
from coder_eval.spec.kinds import Kinds

_BUILT_IN = {
    "agent_judge": "agent_judge:AgentJudge",
    "cli_called": "cli_called:CliCalled",
    "command_executed": "command_executed:CommandExecuted",
    "command_not_executed": "command_executed:CommandExecuted",
    "commands_efficiency": "commands_efficiency:CommandsEfficiency",
    "classification_match": "classification_match:ClassificationMatch",
    "file_check": "file_check:FileCheck",
    "file_contains": "file_contains:FileContains",
    "file_exists": "file_exists:FileExists",
    "file_matches_regex": "file_matches_regex:FileMatchesRegex",
    "files_changed": "files_changed:FilesChanged",
    "harbor_verifier": "harbor_verifier:HarborVerifier",
    "json_check": "json_check:JsonCheck",
    "llm_judge": "llm_judge:LlmJudge",
    "python": "python:Python",
    "reference_comparison": "reference_comparison:ReferenceComparison",
    "run_command": "run_command:RunCommand",
    "skill_triggered": "skill_triggered:SkillTriggered",
    "tests": "tests:Tests",
    "uipath_eval": "uipath_eval:UipathEval",
}
_RETIRED = {
    "program_stdout_equals": "use `run_command` with `expected_stdout`",
    "code_lints": "use `run_command` with the linter as its command",
    "scored_command": "use `run_command` with `score_from_stdout: true`",
}

CRITERIA = Kinds[Criterion]("coder_eval.criteria", {name: f"{__name__}.{path}" for name, path in _BUILT_IN.items()})


def _refuse_retired(value: Any) -> Any:
    name = value.get("type") if isinstance(value, dict) else None
    if isinstance(name, str) and name in _RETIRED and name not in CRITERIA:
        raise ValueError(f"`{name}` was removed: {_RETIRED[name]}")
    return value


AnyCriterion = Annotated[SerializeAsAny[Criterion], CRITERIA.validator(), BeforeValidator(_refuse_retired)]
