"""All that differs between the two sides of a comparison: in the plan, in its inputs, and on the machine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import unified_diff
from itertools import islice
from typing import Any

import orjson
from attrs import evolve, frozen

from coder_eval.plan import Half, Input
from coder_eval.plan.inputs import COMMIT_KEYS
from coder_eval.records import Setting
from coder_eval.reports.analysis.sides import PairedTallies
from coder_eval.reports.excerpts import abridge, excerpt
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir import RunDir
from coder_eval.rundir.input_texts import InputTexts, read_input_texts
from coder_eval.text import counted, listed

MODEL = "model"

_SHORT_TEXT = 60
_MOST_DIFF_LINES = 200
_MOST_LINES_COMPARED = 2000
_LONG_LINE = 160
_LINE_LIMIT = 400
_SOURCES = "plan.json or inputs.json"
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")
_PRIVATE = ("variable ", "file ")
"""Only digests of these are known, and the digest of a short secret is not for a report."""


@frozen(kw_only=True)
class Difference:
    key: str
    """A dotted key of the task, an input, or what the machine resolved, such as `model`."""
    baseline: str | None
    """The value, cut if it is long. None if it is not set."""
    variant: str | None
    tasks: int
    """How many of the compared tasks differ in this. The values and the diff are those of the first."""
    diff: tuple[str, ...] = ()
    """For long text and for files: lines that start with `-` or `+`, or with `@@` and a file's name."""


_Change = tuple[str, Any, Any]
"""A key, and its value on each side."""


def differences_between(pairs: PairedTallies) -> tuple[Difference, ...]:
    resolved = list(_resolved_differences(pairs))
    finder = _PlanDifferences()
    for old, new in pairs.values():
        finder.add(old.trials[0], new.trials[0])
    planned = finder.differences()
    if any(difference.key == MODEL for difference in resolved):
        planned.pop("agent.model", None)
    if "agent.type" in planned:
        # Each harness has its own program, which says no more than that the harness changed.
        resolved = [difference for difference in resolved if not _is_file_of_one_side(difference)]
    return (*planned.values(), *resolved)


def _is_file_of_one_side(difference: Difference) -> bool:
    return difference.key.startswith("file ") and None in (difference.baseline, difference.variant)


class _PlanDifferences:
    def __init__(self) -> None:
        self._first: dict[str, Difference] = {}
        self._tasks: dict[str, int] = defaultdict(int)
        self._changed_keys: dict[object, list[str]] = {}
        """Cells share their values, so each pair of values is compared once."""
        self._texts: dict[int, InputTexts] = {}

    def add(self, old: TrialSummary, new: TrialSummary) -> None:
        before = old.planned.cell
        after = new.planned.cell
        keys: set[str] = set()
        for old_half, new_half in ((before.agent, after.agent), (before.grading, after.grading)):
            if old_half.fingerprint != new_half.fingerprint:
                keys.update(self._value_keys(old.run, old_half, new.run, new_half))
                keys.update(self._input_keys(old.run, old_half, new.run, new_half))
        for key in keys:
            self._tasks[key] += 1

    def differences(self) -> dict[str, Difference]:
        return {key: evolve(first, tasks=self._tasks[key]) for key, first in self._first.items()}

    def _value_keys(self, old_run: RunDir, old: Half, new_run: RunDir, new: Half) -> Iterator[str]:
        for name in {**old.keys, **new.keys}:
            old_index = old.keys.get(name)
            new_index = new.keys.get(name)
            if name == "description" or (old_run is new_run and old_index == new_index):
                continue
            identity = (name, id(old_run), old_index, id(new_run), new_index)
            if identity not in self._changed_keys:
                changes = _changes(name, _value(old_run, old_index), _value(new_run, new_index))
                self._changed_keys[identity] = [self._note(*change) for change in changes]
            yield from self._changed_keys[identity]

    def _note(self, key: str, old: Any, new: Any) -> str:
        if key not in self._first:
            self._first[key] = _value_difference(key, old, new)
        return key

    def _input_keys(self, old_run: RunDir, old: Half, new_run: RunDir, new: Half) -> Iterator[str]:
        """An input that only one side has shows as a key of the task."""
        old_inputs = _inputs_by_place(old_run, old)
        for place, after in _inputs_by_place(new_run, new).items():
            before = old_inputs.get(place)
            # The rows of a dataset are in the prompts and criteria, which are compared themselves.
            if not before or before.digest == after.digest or after.kind == "dataset":
                continue
            key = f"{after.kind} {after.path}"
            if key not in self._first:
                old_files = self._texts_of(old_run).get(before.digest)
                new_files = self._texts_of(new_run).get(after.digest)
                self._first[key] = _input_difference(key, before, after, old_files, new_files)
            yield key

    def _texts_of(self, run: RunDir) -> InputTexts:
        if id(run) not in self._texts:
            self._texts[id(run)] = read_input_texts(run.path)
        return self._texts[id(run)]


def _value(run: RunDir, index: int | None) -> Any:
    value = None if index is None else run.plan.values[index]
    if not run.plan.against or not isinstance(value, dict):
        return value
    # The base's commit is not listed as a difference. The contents of its files are compared as inputs.
    value = dict(value)
    for name, commit_key in COMMIT_KEYS.items():
        if value.get(name):
            value[name] = [{key: item for key, item in entry.items() if key != commit_key} for entry in value[name]]
    return value


def _inputs_by_place(run: RunDir, half: Half) -> dict[object, Input]:
    inputs = (run.plan.inputs[index] for index in half.inputs)
    return {pinned.key or pinned.path: pinned for pinned in inputs}


def _changes(key: str, old: Any, new: Any) -> Iterator[_Change]:
    if old == new:
        return
    if not (isinstance(old, dict | None) and isinstance(new, dict | None)):
        yield key, old, new
        return
    old = old or {}
    new = new or {}
    for name in {**old, **new}:
        yield from _changes(f"{key}.{name}", old.get(name), new.get(name))


def _value_difference(key: str, old: Any, new: Any) -> Difference:
    before = _as_line(old)
    after = _as_line(new)
    diff: tuple[str, ...] = ()
    if max(len(before or ""), len(after or "")) > _SHORT_TEXT:
        diff = _first_lines(_diff_lines(_as_text(old), _as_text(new)))
    return Difference(key=key, baseline=_cut(before), variant=_cut(after), tasks=1, diff=diff)


def _cut(text: str | None) -> str | None:
    return text and excerpt(text, _SHORT_TEXT)


def _as_line(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and value:
        return ", ".join(map(_item_as_line, value))
    return orjson.dumps(value).decode()


def _item_as_line(item: Any) -> str:
    """A plugin, a template or a command is shown by its value, if it has only one beside `type`."""
    if isinstance(item, dict):
        values = [value for name, value in item.items() if name != "type"]
        if len(values) == 1:
            item = values[0]
    return _as_line(item) or "null"


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, dict) and value.keys() == {"text"}:
        value = value["text"]  # The plan holds an instruction file in this form.
    if isinstance(value, str):
        return value
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def _first_lines(diff: Iterator[str]) -> tuple[str, ...]:
    lines = tuple(islice(diff, _MOST_DIFF_LINES))
    missing = sum(1 for _ in diff)
    if not missing:
        return lines
    return (*lines, f"@@ The diff has {counted(missing, 'more line')}. Both sides are in {_SOURCES}")


def _diff_lines(old: str, new: str) -> Iterator[str]:
    old_lines = list(_short_lines(old))
    new_lines = list(_short_lines(new))
    most = _MOST_LINES_COMPARED
    # The first two lines of a unified diff name its files.
    for line in islice(unified_diff(old_lines[:most], new_lines[:most], n=0, lineterm=""), 2, None):
        if not line.startswith("@@"):
            yield abridge(line, _LINE_LIMIT, _SOURCES)
    if old_lines[most:] != new_lines[most:]:
        missing = counted(max(len(old_lines), len(new_lines)) - most, "more line")
        yield f"@@ There are also changes in {missing}. Both sides are in {_SOURCES}"


def _short_lines(text: str) -> Iterator[str]:
    """A paragraph on one line is compared sentence by sentence, so that a small edit is not lost in it."""
    for line in text.splitlines():
        if len(line) > _LONG_LINE:
            yield from _SENTENCE_END.split(line)
        else:
            yield line


def _input_difference(
    key: str, old: Input, new: Input, old_files: Mapping[str, str] | None, new_files: Mapping[str, str] | None
) -> Difference:
    diff: tuple[str, ...] = ()
    if old_files is not None and new_files is not None:
        diff = _first_lines(_file_diff_lines(old_files, new_files))
    return Difference(key=key, baseline=old.digest[:8], variant=new.digest[:8], tasks=1, diff=diff)


def _file_diff_lines(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    # What the model reads is Markdown, so those files come first.
    for path in sorted({*old, *new}, key=lambda path: (not path.endswith(".md"), path)):
        if old.get(path) != new.get(path):
            yield f"@@ {path}"
            yield from _diff_lines(old.get(path, ""), new.get(path, ""))


def _resolved_differences(pairs: PairedTallies) -> Iterator[Difference]:
    before = _resolved(trial for old, _ in pairs.values() for trial in old.trials)
    after = _resolved(trial for _, new in pairs.values() for trial in new.trials)
    # Results of format version 1 do not have all of these, which is no difference.
    both_complete = "setting" in before and "setting" in after
    for key in {**before, **after}:
        old = before.get(key)
        new = after.get(key)
        if old == new or not (both_complete or (old and new)):
            continue
        if key == MODEL and old and new and _plain_names(old) == _plain_names(new):
            continue
        old_text = old and listed(sorted(old), most=3)
        new_text = new and listed(sorted(new), most=3)
        if key.startswith(_PRIVATE):
            old_text = old and "one value"
            new_text = new and ("another" if old else "one value")
        yield Difference(key=key, baseline=old_text or None, variant=new_text or None, tasks=len(pairs))


def _plain_names(models: Iterable[str]) -> set[str]:
    """Harnesses and clouds spell one model in several ways, such as with its provider before a slash."""
    from coder_eval.providers.clouds.bedrock import anthropic_name

    return {anthropic_name(model.rpartition("/")[2]) for model in models}


def _resolved(trials: Iterable[TrialSummary]) -> dict[str, set[str]]:
    """What the machine and the harness resolved, with each value that any scored trial had."""
    distinct = {}
    for trial in trials:
        if trial.scored:
            distinct[trial.model_used, trial.harness_version, trial.isolation, id(trial.setting)] = trial

    values = defaultdict(set)
    for trial in distinct.values():
        facts = [(MODEL, trial.model_used), ("harness version", trial.harness_version), ("isolation", trial.isolation)]
        if trial.setting:
            facts.extend(_setting_facts(trial.setting))
        for key, value in facts:
            if value:
                values[key].add(value)
    return values


def _setting_facts(setting: Setting) -> Iterator[tuple[str, str | None]]:
    yield "setting", "recorded"
    yield "image", setting.agent.image
    for model in setting.agent.models:
        yield "endpoint", model.partition(" at ")[2]
    for model in setting.grading.models:
        yield "judges", model
    for half in (setting.agent, setting.grading):
        for name, digest in half.variables.items():
            yield f"variable {name}", digest
        for path, digest in half.files.items():
            yield f"file {path}", digest
