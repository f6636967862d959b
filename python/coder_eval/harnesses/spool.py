"""Reads a ledger as records, without making an object for each of its events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, Generic, TypeVar, overload

import orjson
from attrs import asdict, frozen

from coder_eval._core import Ledger
from coder_eval.records import Message, Timing, ToolCall, Usage

T = TypeVar("T", bound=ToolCall | Message)

_PLAIN_FIELDS = (
    "agent_output",
    "question",
    "model_used",
    "harness_version",
    "assistant_turn_count",
    "usage_source",
    "stream_anomalies",
    "tool_calls",
    "failed_tool_calls",
    "subagent_tool_calls",
    "blocked_tool_calls",
)


@frozen
class _LedgerList(Generic[T]):
    """The methods of a ledger that serve one of its two lists."""

    make: Callable[..., T]
    count: int
    item_json: Callable[[int], bytes]
    write_all: Callable[[int], None]
    search: Callable[[Sequence[str]], list[int]]


class Spool(Sequence[T]):
    """A list that stays in the Rust core. An item is made when it is asked for."""

    def __init__(self, source: _LedgerList[T], changes: Mapping[int, Sequence[Callable[[T], T]]] | None = None) -> None:
        self._source = source
        self._indexes = range(source.count)
        self._changes = changes or {}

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

    def indexes_holding(self, texts: Sequence[str]) -> list[int]:
        """The items that may hold one of the texts."""
        return sorted({*self._source.search(texts), *self._changes})

    def changing(self, indexes: Iterable[int], change: Callable[[T], T]) -> "Spool[T]":
        """The same list, except that the items at `indexes` pass through `change`."""
        changes = dict(self._changes)
        for index in indexes:
            earlier = changes.get(index, ())
            changes[index] = [*earlier, change]
        return Spool(self._source, changes)

    def dump(self, file: BinaryIO) -> None:
        """Writes a JSON array. Each item is on a line that starts with a tab, so that a reader can skip it unparsed."""
        if not self._changes:
            file.flush()
            self._source.write_all(file.fileno())
            return
        separator = b"[\n\t"
        for index in self._indexes:
            file.write(separator)
            file.write(self._item_json(index))
            separator = b"\n\t,"
        file.write(b"\n]")

    def _item(self, index: int) -> T:
        item = self._source.make(**orjson.loads(self._source.item_json(index)))
        for change in self._changes.get(index, ()):
            item = change(item)
        return item

    def _item_json(self, index: int) -> bytes:
        if index in self._changes:
            return orjson.dumps(asdict(self._item(index), recurse=False))
        return self._source.item_json(index)


def call_at(ledger: Ledger, index: int) -> ToolCall:
    return ToolCall(**orjson.loads(ledger.call(index)))


def message_at(ledger: Ledger, index: int) -> Message:
    return Message(**orjson.loads(ledger.message(index)))


def account(ledger: Ledger, summary: dict[str, Any] | None = None) -> dict[str, Any]:
    """The fields of an `Iteration` that a finished ledger can tell. Pass its summary if you have parsed it."""
    summary = summary or orjson.loads(ledger.summary())
    fields = {name: summary[name] for name in _PLAIN_FIELDS}
    fields["timing"] = Timing(**summary["timing"])
    fields["token_usage"] = _usage(summary["token_usage"])
    fields["side_request_usage"] = _usage(summary["side_request_usage"])
    fields["usage_by_model"] = {model: _usage(usage) for model, usage in summary["usage_by_model"].items()}

    fields["skills_offered"] = None
    if summary["skills_offered"] is not None:
        fields["skills_offered"] = tuple(summary["skills_offered"])

    calls = _LedgerList(ToolCall, ledger.call_count, ledger.call, ledger.write_calls, ledger.calls_holding)
    fields["commands"] = _spool(calls)
    messages = _LedgerList(
        Message, ledger.message_count, ledger.message, ledger.write_messages, ledger.messages_holding
    )
    fields["messages"] = _spool(messages)
    return fields


def _spool(source: _LedgerList[T]) -> Sequence[T]:
    if source.count == 0:
        return ()
    return Spool(source)


def _usage(fields: dict[str, Any] | None) -> Usage | None:
    if not fields:
        return None
    # `Usage` works its `input_tokens` out itself.
    given = {name: value for name, value in fields.items() if name != "input_tokens"}
    return Usage(**given)
