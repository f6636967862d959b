"""What is refused or warned of before anything runs, and that a spec survives the plan."""

import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from coder_eval.criteria import CRITERIA, AnyCriterion
from tests.criteria.helpers import criterion

ADAPTER = TypeAdapter(AnyCriterion)


def asserting(**keys):
    return criterion("json_check", path="o.json", assertions=[{"expression": "a", **keys}])


VALID = [
    criterion("agent_judge", prompt="p"),
    criterion("agent_judge", prompt="p", agent={"type": "claude-code", "model": None, "allowed_tools": []}),
    criterion("classification_match", path="a", expected_label="${row.label}", allowed_labels=["x"]),
    criterion("cli_called", verb="a b", flags={"n": "1", "y": {"present": True}}, ignore_flags=[]),
    criterion("command_executed", command_pattern="x", stop_early={}),
    criterion("command_not_executed", command_pattern="x"),
    criterion("commands_efficiency", expected_commands=2),
    criterion("file_check", path="a", patterns=[{"pattern": "^$", "must_match": False}]),
    criterion("file_contains", path="a", includes=["x"]),
    criterion("file_contains", path="a", includes=["x"], pass_threshold=0.9),
    criterion("file_exists", path="a"),
    criterion("file_matches_regex", path="a", pattern="x", flags=10),
    criterion("files_changed", may_change=[]),
    asserting(expected=None),
    asserting(operator="exists"),
    criterion("llm_judge", prompt="p", files=["a"], temperature=0),
    criterion("python", function="grade.py:score", args={"n": None}),
    criterion("reference_comparison", agent_file="a", reference_file="b", pass_threshold=0.5),
    criterion("run_command", command="x", expected_stdout=""),
    criterion("skill_triggered", skill_name="s", expected_skill="", suite_thresholds={"recall.yes": 0.5}),
    criterion("tests", hidden={"tests": "$TASK_DIR/hidden"}),
    criterion("uipath_eval", agent_name="a", eval_set="e", thresholds={"*": 1}),
]


@pytest.mark.parametrize("written", VALID, ids=lambda written: written["type"])
@pytest.mark.parametrize("exclude_defaults", [True, False])
def test_a_dumped_spec_loads_back_with_the_same_meaning(written, exclude_defaults):
    spec = ADAPTER.validate_python(written)
    again = ADAPTER.validate_python(spec.model_dump(mode="json", exclude_defaults=exclude_defaults))
    assert (again, again.threshold, again.armed, again.warnings()) == (spec, spec.threshold, spec.armed, [])


def test_every_key_of_every_kind_is_described():
    for name in CRITERIA.built_in:
        assert all(field.description for field in CRITERIA[name].model_fields.values()), name


def test_importing_the_specs_loads_no_heavy_library():
    code = (
        "import sys; from coder_eval.criteria import CRITERIA; [CRITERIA[name] for name in CRITERIA.built_in];"
        "print({'jsonschema', 'jmespath', 'regex', 'radon', 'anthropic', 'httpx2', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("written", "way_out"),
    [
        (criterion("file_exists", path="../a"), "relative to it"),
        (criterion("file_exists", path="a", suite_thresholds={"accuracy": 1}), "no suite metric `accuracy`"),
        (criterion("file_exists", path="a", suite_thresholds={"mean": 80}), "from 0 to 1"),
        (
            criterion("file_contains", path="a", includes=["debug_mode"], excludes=["debug"]),
            "remove it from `excludes`",
        ),
        (criterion("file_contains", path="a", includes=["a\r\n"]), "line endings"),
        (criterion("file_matches_regex", path="a", pattern="x*", must_match=False), "matches every text"),
        (criterion("file_matches_regex", path="a", pattern="x", flags=1), "sum of 2"),
        (criterion("file_check", path="a", patterns=[{"pattern": "x"}, {"pattern": "x", "must_match": False}]), "both"),
        (asserting(), "needs `expected`"),
        (asserting(operator="gt", expected=True), "numbers or strings"),
        (asserting(operator="regex", expected="("), "regular expression"),
        (asserting(operator="exists", expected=False), "`expected: null`"),
        (asserting(expression="lenght(a)", expected=1), "no function `lenght`"),
        (criterion("run_command", command="x", score_from_stdout=True, expected_stdout="1"), "remove one"),
        (criterion("run_command", command="x", stdout_match="regex", expected_stdout="("), "regular expression"),
        (criterion("command_executed", max_count=0), "`min_count: 0`"),
        (criterion("command_executed", command_pattern="x", exclude_pattern="x"), "narrow it"),
        (criterion("command_executed", min_count=3, stop_early={"decide_within": 2}), "raise it"),
        (criterion("command_executed", weight=0, stop_early={}), "weight of 0 does not count"),
        (criterion("cli_called"), "say which calls count"),
        (criterion("cli_called", verb="a", min_count=0), "`max_count: 0`"),
        (criterion("files_changed", must_change=["src/a.py"], must_not_change=["src"]), "narrow"),
        (criterion("tests"), "give a `command`"),
        (criterion("tests", hidden={"t.py": "hidden/t.py"}), "`$TASK_DIR/hidden/t.py`"),
        (criterion("python", function="grade.score"), "`grade.py:score`"),
        (criterion("llm_judge", prompt="p", files=["../x"]), "leaves the workspace"),
        (criterion("agent_judge", prompt="p", agent={"type": "none"}), "choose a harness"),
        (criterion("scored_command"), "`score_from_stdout: true`"),
    ],
)
def test_a_mistake_is_refused_with_its_way_out(written, way_out):
    with pytest.raises(ValidationError) as refused:
        ADAPTER.validate_python(written)
    assert way_out in refused.value.errors()[0]["msg"]


@pytest.mark.parametrize(
    "written",
    [
        criterion("command_executed", command_pattern="x", min_count=0),
        criterion("file_exists", path="a", pass_threshold=0),
        criterion("run_command", command="pytest || true"),
        criterion("files_changed"),
    ],
)
def test_a_criterion_that_can_never_fail_warns(written):
    (warning,) = ADAPTER.validate_python(written).warnings()
    assert "can never fail" in warning
