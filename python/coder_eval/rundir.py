"""The run directory: where each file lives, and how it is read and written."""

import io
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO, Protocol, TypeVar, get_args, runtime_checkable

import attrs
import cattrs
import orjson
from cattrs.gen import make_dict_unstructure_fn, override

from coder_eval.errors import BadInput
from coder_eval.files import replacing
from coder_eval.plan import Plan, Trial, fate
from coder_eval.records import FORMAT_VERSION, Execution, Iteration, TrialResult, Usage

PLAN = "plan.json"
EXECUTION = "execution.json"
RESULT = "task.json"
DIFF = "changes.diff"
TRAJECTORY = "trajectory.json"

_MOST_OF_A_LIST = 16 << 20

T = TypeVar("T")


class Damaged(BadInput):
    """A file of ours that cannot be read."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\nDelete it, and repeat the run's command with --resume: the other results are kept."
        )


@runtime_checkable
class Spooled(Protocol):
    """A list that stays in the Rust core, and writes itself as a JSON array."""

    def dump(self, file: BinaryIO) -> None: ...


def _flag(value: object, _: type) -> bool:
    if not isinstance(value, bool):  # by default `"false"` would be true
        raise TypeError
    return value


def _optional(kind: Any, converter: cattrs.Converter) -> Callable[[Any, Any], Any]:
    """cattrs would look the inner hook up again for each value."""
    inner, _ = get_args(kind)
    hook = converter.get_structure_hook(inner)
    return lambda value, _: None if value is None else hook(value, inner)


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    converter.register_structure_hook(bool, _flag)
    converter.register_structure_hook_factory(lambda kind: get_args(kind)[1:] == (NoneType,), _optional)
    converter.register_unstructure_hook(Usage, attrs.asdict)
    as_is = override(unstruct_hook=lambda items: items)
    hook = make_dict_unstructure_fn(Iteration, converter, commands=as_is, messages=as_is)
    converter.register_unstructure_hook(Iteration, hook)
    return converter


def write_record(path: Path, record: object) -> None:
    """Writes an attrs record. Spooled lists go straight to the file, so that memory stays flat."""
    spooled: list[Spooled] = []
    gap = secrets.token_hex(16)

    def encode(value: Any) -> Any:
        if isinstance(value, Spooled):
            spooled.append(value)
            return gap
        return _converter().unstructure(value)

    text = orjson.dumps(record, default=encode, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    first, *rest = text.split(f'"{gap}"'.encode())
    with replacing(path) as file:
        file.write(first)
        for items, piece in zip(spooled, rest, strict=True):
            items.dump(file)
            file.write(piece)


def _parse(text: bytes, path: Path | str) -> dict[str, Any]:
    try:
        data: dict[str, Any] = orjson.loads(text)
        if data["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{path} was written by a newer coder-eval; upgrade to read it")
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged, or is not a file of coder-eval's: {error}") from None
    return data


def _structure(data: dict[str, Any], kind: type[T], path: Path | str) -> T:
    try:
        return _converter().structure(data, kind)
    except cattrs.BaseValidationError as error:
        raise Damaged(f"{path} is damaged: {cattrs.transform_error(error)[0]}") from None


def _shortened(file: io.FileIO, keep: int) -> Iterator[bytes]:
    """A record's lines without the later items of its spooled lists, each of which is a line that starts so."""
    seen = size = 0
    for line in io.BufferedReader(file, 1 << 16):
        seen = seen + 1 if line.startswith((b'\t{"', b'\t,{"')) else 0
        size = size + len(line) if seen else 0
        if seen <= keep and size <= _MOST_OF_A_LIST:
            yield line


def read_result(folder: Path | str, *, transcript: bool | int = True) -> TrialResult | None:
    """The result in a trial's logging folder, or None if the trial has not finished.

    `transcript` says whether to read each iteration's calls and messages, or how many of them.
    """
    return _read(folder, None if transcript is True else int(transcript), {})


def read_outcome(folder: Path | str) -> TrialResult | None:
    """Without its iterations and criteria, which are most of the cost, and do not decide whether it is kept."""
    return _read(folder, 0, {"iterations": (), "success_criteria_results": ()})


def _read(folder: Path | str, keep: int | None, left_out: dict[str, Any]) -> TrialResult | None:
    path = os.path.join(folder, RESULT)
    try:
        with open(path, "rb", buffering=0) as file:
            whole = keep is None or os.fstat(file.fileno()).st_size < 1 << 20
            data = _parse(file.readall() if whole else b"".join(_shortened(file, keep or 0)), path)
    except FileNotFoundError:
        return None
    data.update(left_out)
    with suppress(TypeError, AttributeError, KeyError):  # `_structure` says what is wrong
        for iteration in data.get("iterations", ()):
            for key in ("commands", "messages"):
                iteration[key] = iteration.get(key, ())[:keep]
    result = _structure(data, TrialResult, path)
    if not 0 <= (result.weighted_score or 0) <= 1:
        raise Damaged(f"{path} is damaged: its weighted_score is not from 0 to 1")
    return result


def read_execution(run_dir: Path) -> Execution:
    path = run_dir / EXECUTION
    if not path.is_file():
        hint = f"; its newest run is {run_dir / 'latest'}" if (run_dir / "latest").is_dir() else ""
        raise BadInput(f"{run_dir} is not a run directory: it has no {EXECUTION}{hint}")
    return _structure(_parse(path.read_bytes(), path), Execution, path)


def stands(result: TrialResult, trial: Trial) -> bool:
    """Whether a result answers for the trial as it is now planned: a resume may leave older ones to regrade."""
    if (verdict := fate(result, trial.cell)) == "rerun":
        return False
    return verdict == "keep" or result.final_status.category in ("error", "ungraded") or result.evaluated_alone


@attrs.frozen
class RunDir:
    path: Path
    plan: Plan
    execution: Execution

    @staticmethod
    def open(path: Path) -> "RunDir":
        path = path.resolve()
        execution = read_execution(path)
        return RunDir(path, Plan.read(path / PLAN), execution)

    @property
    def trials(self) -> Sequence[Trial]:
        """Those that this run answers for, in the order that they start in."""
        if not self.execution.shard:
            return self.plan.trials
        # By task, so that a shard holds whole pairs.
        index, count = self.execution.shard
        mine = set(sorted({cell.task_id for cell in self.plan.cells})[index - 1 :: count])
        return [trial for trial in self.plan.trials if trial.cell.task_id in mine]

    def logs(self, trial: Trial) -> str:
        """The trial's logging folder, as text, which is much quicker than a `Path` over a whole run."""
        return trial.logging_dir.replace("${run_dir}", str(self.path))

    def result(self, trial: Trial, *, transcript: bool | int = True) -> TrialResult | None:
        """None unless the trial has finished under this plan."""
        result = read_result(self.logs(trial), transcript=transcript)
        return result if result and stands(result, trial) else None

    def workspace(self, trial: Trial, result: TrialResult) -> Path | None:
        """Where the kept workspace is now, even if the run directory has moved."""
        folder = trial.folders(self.path)[1] / result.artifacts_subfolder
        return folder if result.sandbox_path and folder.is_dir() else None
