"""A row's value stays text, wherever it is put."""

import json
import re
import subprocess

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from coder_eval.variables import names_in
from tests.project import exists, succeeds

AWKWARD = st.lists(
    st.sampled_from(
        [*"'\"\\$`;&|<>(){}#*~ \n!é=-a1", "$(touch ran)", "`touch ran`", "; touch ran;", "$HOME", "${row.x}"]
    ),
    max_size=5,
).map("".join)
# Each prints `[`, the value and `]`.
SCRIPTS = [
    "printf '[%s]' ${row.x}",
    "printf %s [${row.x}']'",
    "printf %s '[${row.x}]'",
    'printf %s "[${row.x}]"',
    'e=; printf %s "[$e${row.x}]"',
    "printf %s \"$(printf '[%s]' ${row.x})\"",
    'printf %s "$(printf %s "[${row.x}]")"',
    "printf %s \"$(printf %s '[${row.x}]')\"",
    'printf %s "$( (true); printf %s "[${row.x}]")"',
    "v=`printf '[%s]' ${row.x}`; printf %s \"$v\"",
    'printf %s "${unset:-[${row.x}]}"',
    "# it's ${row.x}\nprintf '[%s]' ${row.x}",
    ": \\' \"it's \\\"\" $((1 << 2)); printf '[%s]' ${row.x}",
    "cat <<END\n[${row.x}]\nEND",
    "cat <<'END'\n[${row.x}]\nEND",
    ": <<-END\n\tit's\n\tEND\nprintf '[%s]' ${row.x}",
    'sh -c \'printf "[%s]" "$1"\' _ ${row.x}',
]


def criteria_for(project, compiler, value, *criteria):
    project.write("tasks/rows.jsonl", json.dumps({"id": "r", "x": value}))
    project.task("t", *criteria, dataset={"paths": ["rows.jsonl"]})
    return compiler.tasks()[0]["success_criteria"]


def output(command, folder, *args):
    return subprocess.run(["sh", "-c", command, *args], cwd=folder, capture_output=True, text=True).stdout


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(AWKWARD)
@example("")
@example("plain")
@example("$HOME ${HOME} ${#HOME}")
@example("x' \"; touch ran #\n`touch ran`$(touch ran)\\")
def test_a_value_is_one_literal_word_in_any_quoting(project, compiler, value):
    scripts = [script for script in SCRIPTS if not ("<<'" in script and names_in(value))]
    commands = [criterion["command"] for criterion in criteria_for(project, compiler, value, *map(succeeds, scripts))]
    each = 'for command; do (eval "$command"); printf "\\0"; done'
    printed = output(each, project.root, "sh", *commands).split("\0")[:-1]
    for script, command, text in zip(scripts, commands, printed, strict=True):
        assert {*names_in(command)} <= {"e", "v", "unset", "row_value_0"}, script
        assert text.removesuffix("\n") == f"[{value}]", script
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("script", "value", "printed"),
    [
        ('echo "$${row.x}"', "(echo ran)", "$(echo ran)"),
        ('echo "$${row.x}"', "5", "$5"),
        ("printf %s \\${row.x}", "; echo ran", "\\; echo ran"),
        ("echo $((${row.x} + 1))", 41, "42"),
        ("${row.x|raw} ${row.id}", "echo 'a  b'", "a  b r"),
    ],
)
def test_what_stands_before_a_value_does_not_act_on_it(project, compiler, script, value, printed):
    [criterion] = criteria_for(project, compiler, value, succeeds(script))

    assert output(criterion["command"], project.root).strip() == printed


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("echo $((${row.x}))", "a[$(id)]"),
        ("cat <<'END'\n${row.x}\nEND", "a\nEND\nid"),
        ("cat <<'END'\nE${row.x}\nEND", "ND"),
        ("cat <<'END'\n${row.x}\nEND", "$HOME"),
        ("cat <<'END'\n$${row.x}\nEND", "HOME"),
        ("bash -lc 'echo ${row.x}'", "; id"),
        ("sh -c ${row.x}", "echo ran"),
        ('eval "echo ${row.x}"', "; id"),
        ("eval echo ${row.x}", "; id"),
        ("echo ${row.x}", "a\0b"),
    ],
)
def test_a_value_that_would_be_run_is_refused(project, compiler, script, value):
    project.task("t", succeeds(script), dataset={"rows": [{"id": "r", "x": value}]})

    assert [error.code for error in compiler.errors()] == ["invalid-placeholder"]


def test_a_value_that_spells_a_variable_does_not_bring_it_to_the_grader(project):
    rows = [{"id": "whole", "x": "$PRIVATE"}, {"id": "name", "x": "PRIVATE"}]
    absent = succeeds(": ${row.x} '$${row.x}' \"$${row.x}\" $(: ${row.x}); ! env | grep ^PRIVATE=")
    project.task("t", absent, dataset={"rows": rows})

    assert project.run(env={"PRIVATE": "1"}).statuses == {"t/whole": "SUCCESS", "t/name": "SUCCESS"}


def test_a_value_is_literal_in_a_regular_expression_unless_raw(project, compiler):
    def matches(pattern):
        return {"type": "file_matches_regex", "description": "${row.x}", "path": "a", "pattern": pattern}

    prints = succeeds("true", expected_stdout="${row.x}")
    found = criteria_for(
        project,
        compiler,
        "a.(b)+",
        matches("^${row.x}$"),
        matches("${row.x|raw}"),
        prints,
        prints | {"stdout_match": "regex"},
    )

    assert re.search(found[0]["pattern"], "a.(b)+") and not re.search(found[0]["pattern"], "axbb")
    assert found[0]["description"] == found[1]["pattern"] == found[2]["expected_stdout"] == "a.(b)+"
    assert found[3]["expected_stdout"] == re.escape("a.(b)+")


@pytest.mark.parametrize(
    "table",
    [
        'id,text\n007,"a, ""b"";"\n',
        'id;text\n007;"a, ""b"";"\n;\n',
        'text\tid\n"a, ""b"";"\t007\n',
        'id, text\n007, "a, ""b"";"\nid, text\n',
        'Export of cases\n\n id , text ,\n\n007,"a, ""b"";",\n',
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(project, compiler, table):
    project.write("tasks/rows.csv", table)
    project.task("t", initial_prompt="${row.text}", dataset={"paths": ["rows.csv"]})

    assert [(task["task_id"], task["initial_prompt"]) for task in compiler.tasks()] == [("t/007", 'a, "b";')]


def test_steps_and_numbers_take_a_rows_values(project, compiler):
    steps = [{"prompt": "Make ${row.id}.", "success_criteria": [exists("${row.id}", weight="${row.weight}")]}]
    project.task("t", steps=steps, dataset={"rows": [{"id": "a", "weight": 2}]})

    [step] = compiler.tasks()[0]["steps"]

    assert (step["prompt"], step["success_criteria"][0]["weight"]) == ("Make a.", 2)


@pytest.mark.parametrize("flags", [{"sample": 4}, {"sample_per_stratum": 2}])
def test_sampling_follows_the_seed_in_the_plan(project, compiler, flags):
    project.task("t", dataset={"rows": [{"id": n, "kind": n % 2} for n in range(40)], "stratify_field": "kind"})

    def rows(**more):
        return [cell.row_id for cell in compiler.plan(**flags, **more).cells]

    assert len(rows()) == 4
    assert rows() == rows(seed=0) != rows(seed=1)
    assert compiler.plan(seed=1).seed == 1


def test_a_flag_that_is_called_command_is_not_quoted(project, compiler):
    called = {"type": "cli_called", "description": "d", "flags": {"command": "${row.x}", "pattern": "${row.x}"}}

    assert json.dumps(criteria_for(project, compiler, "a b", called)).count('"a b"') == 2


def test_a_placeholder_that_no_row_fills_gets_a_warning(project, compiler):
    project.task("t", pre_run=[{"command": "echo ${row.id}"}], dataset={"rows": [{"id": 1}]})
    compiler.experiment({"initial_prompt": "${row.id}"})

    assert [warning.code for warning in compiler.compile().warnings] == ["invalid-placeholder"] * 2


def test_a_mistake_in_a_later_row_shows_its_line_and_its_fields(project, compiler):
    rows = [{"id": "a", "word": "x"}, {"id": "b", "word": "y", "unused": [1]}, {"id": "c", "wrod": "z"}]
    project.write("tasks/rows.jsonl", "\n\n".join(map(json.dumps, rows)))
    project.task("t", exists("${row.word}"), dataset={"paths": ["rows.jsonl"]})
    [error] = compiler.errors()
    assert "`wrod`" in error.help and error.note == "in row `c`, at tasks/rows.jsonl:5:1"

    project.write("tasks/rows.jsonl", b'{"id": 1}\n' * 5000 + b'{"id": "\xe9"}')
    assert "not UTF-8 text (see its line 5001)" in compiler.errors()[0].message


def test_a_rows_value_stays_the_text_that_was_written(project):
    values = ["3.10", "01234", "no", "1_000", "0x1F", "on", "+1"]
    numbers = ["3.10", "1e3", "123456789012345678901234567890"]
    task = "description: d\ninitial_prompt: '${row.v}'\nagent: {type: command, command: cat}\n"
    task += "success_criteria: [{type: run_command, description: d, command: 'true'}]\n"
    inline = "".join(f"    - {{id: 0{number}, v: {value}}}\n" for number, value in enumerate(values))
    project.write("tasks/inline.yaml", f"task_id: inline\n{task}dataset:\n  rows:\n{inline}")
    project.write("tasks/rows.jsonl", "".join(f'{{"id": {n}, "v": {value}}}\n' for n, value in enumerate(numbers)))
    project.write("tasks/lines.yaml", f"task_id: lines\n{task}dataset: {{paths: [rows.jsonl]}}")

    project.cli("compile", "tasks", "-o", "plan.json")

    cells = map(json.loads, project.cli("explain", "plan.json", "--json").stdout.splitlines())
    expected = {f"inline/0{number}": value for number, value in enumerate(values)}
    expected |= {f"lines/{number}": value for number, value in enumerate(numbers)}
    assert {cell["task_id"]: cell["task"]["initial_prompt"] for cell in cells} == expected


def test_rows_fill_the_sandbox(project):
    project.write("tasks/near/start.txt", "near")
    far = project.write("far/start.txt", "far").parent
    project.write("tasks/rows.csv", f"id,folder,note\nnear,near,a; b\nfar,{far},$(c)\n")
    sources = [
        {"type": "template_dir", "path": "${row.folder}"},
        {"type": "starter_files", "files": [{"path": "note.txt", "content": "${row.note}"}]},
    ]
    sandbox = {"template_sources": sources, "prepare": [{"command": "printf %s ${row.note} > word.txt"}]}
    agent = {"type": "command", "command": "cat start.txt note.txt word.txt > out.txt"}
    project.task("each", dataset={"paths": ["rows.csv"]}, sandbox=sandbox, agent=agent)

    run = project.run()

    assert {path.read_text() for path in run.run_dir.rglob("out.txt")} == {"neara; ba; b", "far$(c)$(c)"}


def test_rows_with_equal_criteria_keep_their_own_prompts(project, compiler):
    rows = [{"id": f"r{number}", "ask": f"question {number}", "file": file} for number, file in enumerate("abab")]
    project.task("t", exists("${row.file}"), initial_prompt="${row.ask}", dataset={"rows": rows})

    found = {task["row_id"]: (task["initial_prompt"], task["success_criteria"][0]["path"]) for task in compiler.tasks()}

    assert found == {row["id"]: (row["ask"], row["file"]) for row in rows}
