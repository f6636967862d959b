"""The argv matcher of the stubs and of `cli_called`."""

import shlex

import pytest
from pydantic import ValidationError

from coder_eval.spec.record_cli import ArgvMatcher, RecordCli


@pytest.mark.parametrize(
    ("matcher", "hits", "misses"),
    [
        ({"verb": "a b"}, ["a b", "a b c", "-v a --output json b"], ["a", "a bb", "b a", "--other x a b"]),
        ({"verb_any_of": ["ls", "list all"], "positional": ["x"]}, ["ls x y", "list all x"], ["list x", "ls"]),
        ({"positional": ["-", "-1.5", "--x"]}, ["- -1.5 -- --x"], ["- -1.5 --x"]),
        ({"flags": {"n": "5"}}, ["-n 5", "-n5", "--n=5", "-n 4 -n 5"], ["-n", "-n 55", "-- -n 5", "-vn 5"]),
        ({"flags": {"n": "-5"}}, ["-n -5"], ["-5"]),
        ({"flags": {"1": {"present": True}}}, ["-1"], ["-2"]),
        ({"flags": {"force": {"present": True, "aliases": ["f"]}}, "verb": "rm"}, ["--force rm", "rm -rf"], ["rm -r"]),
        ({"flags": {"force": {"absent": True, "aliases": ["f"]}}}, ["", "--forced"], ["-xf", "--force=no"]),
        ({"flags": {"name": {"contains": "b"}}}, ["--name abc"], ["--name a b"]),
        ({"flags": {"name": {"any_of": ["a", ""]}}}, ["--name a", "--name="], ["--name b", ""]),
        ({"flags": {"name": {"matches_regex": "^a+$", "flags": 2}}}, ["--name AA"], ["--name ab"]),
    ],
)
def test_which_calls_match(matcher, hits, misses):
    matches = ArgvMatcher.model_validate(matcher).matches
    assert [call for call in hits + misses if matches(shlex.split(call))] == hits


def responses(*matchers):
    return {"tool": "t", "responses": [{"when": when} for when in matchers]}


@pytest.mark.parametrize(
    ("stub", "problem"),
    [
        ({"tool": "Git.exe"}, "would break"),
        ({"tool": "../x"}, "bare command name"),
        ({"tool": ".."}, "bare command name"),
        ({"tool": "calls.jsonl"}, "reserved"),
        (responses({}), "give `verb`"),
        (responses({"verb": " "}), "blank"),
        (responses({"verb": "a --b"}), "holds a flag"),
        (responses({"verb": "a", "verb_any_of": ["b"]}), "not both"),
        (responses({"verb_any_of": ["a b", "a"]}), "already covers"),
        (responses({"flags": {"a": {"equals": "x", "present": True}}}), "exactly one"),
        (responses({"flags": {"a": {"matches_regex": "("}}}), "regular expression"),
        (responses({"flags": {"--a": "x"}}), "without its dashes"),
        (responses({"flags": {"a": {"present": True, "aliases": ["b"]}, "b": "x"}}), "named twice"),
        (responses({"flags": {"a": "x"}, "ignore_flags": ["a"]}), "drops it"),
        (responses({"flags": {"a": "x"}}, {"flags": {"a": "x"}}), "can never answer"),
        (responses({"verb": "a"}, {"verb": "a b", "positional": ["c"]}), "can never answer"),
    ],
)
def test_a_stub_that_cannot_work_is_refused(stub, problem):
    with pytest.raises(ValidationError, match=problem):
        RecordCli.model_validate(stub)
