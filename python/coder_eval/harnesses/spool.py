"""Reads a ledger as records, without making an object for each of its events."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

import orjson

from coder_eval._core import Ledger
from coder_eval.records import Message, Timing, ToolCall, Usage

if TYPE_CHECKING:
    from coder_eval.providers.prices import Prices

T = TypeVar("T")

_PLAIN_FIELDS = (
    *("agent_output", "question", "model_used", "assistant_turn_count", "usage_source", "stream_anomalies"),
    *("tool_calls", "failed_tool_calls", "subagent_tool_calls", "blocked_tool_calls"),
)


class Spool(Sequence[T]):
    """A list that stays in the Rust core. An item is made when it is asked for."""

    def __init__(self, count: int, item: Callable[[int], T], write: Callable[[int], None]) -> None:
        self._indexes = range(count)
        self._item = item
        self._write = write

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self._item(position) for position in self._indexes[index]]
        return self._item(self._indexes[index])

    def dump(self, file: BinaryIO) -> None:
        file.flush()
        self._write(file.fileno())


def call_at(ledger: Ledger, index: int) -> ToolCall:
    return ToolCall(**orjson.loads(ledger.call(index)))


def message_at(ledger: Ledger, index: int) -> Message:
    return Message(**orjson.loads(ledger.message(index)))


def account(ledger: Ledger, summary: dict[str, Any] | None = None) -> dict[str, Any]:
    """The fields of an `Iteration` that a finished ledger can tell. Pass its summary if you have parsed it."""
    summary = summary or orjson.loads(ledger.summary())
    offered = summary["skills_offered"]
    return {name: summary[name] for name in _PLAIN_FIELDS} | {
        "timing": Timing(**summary["timing"]),
        "token_usage": _usage(summary["token_usage"]),
        "usage_by_model": {model: _usage(usage) for model, usage in summary["usage_by_model"].items()},
        "side_request_usage": _usage(summary["side_request_usage"]),
        "skills_offered": None if offered is None else tuple(offered),
        "commands": _spool(summary["call_count"], lambda index: call_at(ledger, index), ledger.write_calls),
        "messages": _spool(summary["message_count"], lambda index: message_at(ledger, index), ledger.write_messages),
    }


def usage_in_file(path: Path, dialect: str, model: str | None, prices: "Prices") -> Usage | None:
    """What a saved stream says was spent."""
    ledger = Ledger(dialect, model=model, rates=prices.rates)
    ledger.feed_file(str(path))
    return _usage(orjson.loads(ledger.summary())["token_usage"])


def _spool(count: int, item: Callable[[int], T], write: Callable[[int], None]) -> Sequence[T]:
    return Spool(count, item, write) if count else ()


def _usage(fields: dict[str, Any] | None) -> Usage | None:
    return Usage(**{name: value for name, value in fields.items() if name != "input_tokens"}) if fields else None
