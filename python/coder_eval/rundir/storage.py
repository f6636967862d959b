"""Reads and writes the records of a run: each trial's `task.json`, and `execution.json`."""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO, Protocol, TypeVar, get_args

import attrs
import cattrs
import orjson
from cattrs.gen import make_dict_unstructure_fn, override

from coder_eval.errors import BadInput
from coder_eval.files import replacing
from coder_eval.records import FORMAT_VERSION, Ending, Execution, Iteration, TrialResult, Usage

EXECUTION = "execution.json"
RESULT = "task.json"

MOST_BYTES_OF_A_LIST = 16 << 20
_SMALL_FILE_BYTES = 1 << 20

_ENDINGS_OF_VERSION_1_ERRORS = {
    "agent_crash": Ending.CRASH,
    "out_of_memory": Ending.OUT_OF_MEMORY,
    "disk_full": Ending.DISK_LIMIT,
}

T = TypeVar("T")


class Damaged(BadInput):
    """A file of ours that cannot be read."""

    def __str__(self) -> str:
        remedy = "Delete it, and repeat the run's command with --resume: the other results are kept."
        return f"{super().__str__()}\n{remedy}"


class Spooled(Protocol):
    """A list that stays in the Rust core, and writes itself as a JSON array."""

    def dump(self, file: BinaryIO) -> None: ...


def _strict_bool(value: object, _: type) -> bool:
    """By default, cattrs would take `"false"` for true."""
    if not isinstance(value, bool):
        raise TypeError
    return value


def _optional(kind: Any, converter: cattrs.Converter) -> Callable[[Any, Any], Any]:
    """cattrs would look the inner hook up again for each value."""
    inner, _ = get_args(kind)
    hook = converter.get_structure_hook(inner)
    return lambda value, _: None if value is None else hook(value, inner)


def _tuple(kind: Any, converter: cattrs.Converter) -> Callable[[Any, Any], Any]:
    """Most lists of a result are empty, and cattrs would work out the hook of their items for each one."""
    inner, _ = get_args(kind)

    def structure(items: Any, _: Any) -> tuple[Any, ...]:
        if items == []:
            return ()
        hook = converter.get_structure_hook(inner)
        return tuple([hook(item, inner) for item in items])

    return structure


@cache
def _converter(*, explains: bool = False) -> cattrs.Converter:
    """A converter that explains its errors is slower, both to make and to use."""
    converter = cattrs.Converter(detailed_validation=explains)
    converter.register_structure_hook(bool, _strict_bool)
    converter.register_structure_hook_factory(lambda kind: get_args(kind)[1:] == (NoneType,), _optional)
    if not explains:
        converter.register_structure_hook_factory(lambda kind: get_args(kind)[1:] == (...,), _tuple)
    converter.register_unstructure_hook(Usage, attrs.asdict)
    as_is = override(unstruct_hook=lambda items: items)
    hook = make_dict_unstructure_fn(Iteration, converter, commands=as_is, messages=as_is)
    converter.register_unstructure_hook(Iteration, hook)
    return converter


def write_record(path: Path, record: object) -> None:
    """Writes an attrs record. Spooled lists go straight to the file, so that memory stays flat."""
    spooled: list[Spooled] = []
    placeholder = secrets.token_hex(16)

    def encode(value: Any) -> Any:
        if hasattr(value, "dump"):  # `isinstance` is slow with a protocol.
            spooled.append(value)
            return placeholder
        return _converter().unstructure(value)

    text = orjson.dumps(record, default=encode, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    first, *rest = text.split(f'"{placeholder}"'.encode())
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
    with suppress(Exception):
        return _converter().structure(data, kind)
    try:
        return _converter(explains=True).structure(data, kind)
    except cattrs.BaseValidationError as error:
        raise Damaged(f"{path} is damaged: {cattrs.transform_error(error)[0]}") from None


def read_result(folder: Path | str, *, transcript: bool | int = True) -> TrialResult | None:
    """The result in a trial's logging folder, or None if the trial has not finished.

    `transcript` says whether to read each iteration's calls and messages, or how many of them.
    """
    most_items = None if transcript is True else int(transcript)
    return _read_result(os.path.join(folder, RESULT), most_items, {})


def read_outcome(folder: Path | str, name: str = RESULT) -> TrialResult | None:
    """The result without its iterations and criteria, which are slow to read and do not decide whether it is kept."""
    return _read_result(os.path.join(folder, name), 0, {"iterations": (), "success_criteria_results": ()})


def _read_result(path: str, most_items: int | None, left_out: dict[str, Any]) -> TrialResult | None:
    try:
        with open(path, "rb", buffering=0) as file:
            if most_items is None or os.fstat(file.fileno()).st_size < _SMALL_FILE_BYTES:
                text = file.readall()
            else:
                text = b"".join(_lines_with_short_lists(file, most_items))
    except FileNotFoundError:
        return None

    data = _parse(text, path)
    # If the shape is wrong, `_structure` says how.
    with suppress(TypeError, AttributeError, KeyError):
        if data["format_version"] == 1:
            data["added_afterwards"] = data.get("added_by_grading", ())
            data["ending"] = _ending_in_version_1(data)
        data.update(left_out)
        for iteration in data.get("iterations", ()):
            for key in ("commands", "messages"):
                iteration[key] = iteration.get(key, ())[:most_items]
    result = _structure(data, TrialResult, path)
    if not 0 <= (result.weighted_score or 0) <= 1:
        raise Damaged(f"{path} is damaged: its weighted_score is not from 0 to 1")
    return result


def _ending_in_version_1(data: dict[str, Any]) -> str | None:
    """Version 1 has an ending only for each iteration, and tells some endings apart only by the error's category."""
    if not data.get("iterations"):
        return None
    last = data["iterations"][-1]
    ending: str = last.get("ending", Ending.COMPLETED)
    return _ENDINGS_OF_VERSION_1_ERRORS.get(last.get("error_category"), ending)


def _lines_with_short_lists(file: io.FileIO, most_items: int) -> Iterator[bytes]:
    """A record's lines without the later items of its spooled lists. Each item is a line that starts with a tab."""
    items = 0
    size = 0
    for line in io.BufferedReader(file, 1 << 16):
        if line.startswith((b'\t{"', b'\t,{"')):
            items += 1
            size += len(line)
        else:
            items = 0
            size = 0
        if items <= most_items and size <= MOST_BYTES_OF_A_LIST:
            yield line


def read_execution(run_dir: Path) -> Execution:
    path = run_dir / EXECUTION
    if not path.is_file():
        hint = f"; its newest run is {run_dir / 'latest'}" if (run_dir / "latest").is_dir() else ""
        raise BadInput(f"{run_dir} is not a run directory: it has no {EXECUTION}{hint}")
    return read_record(path, Execution)


def read_record(path: Path, kind: type[T]) -> T:
    return _structure(_parse(path.read_bytes(), path), kind, path)
