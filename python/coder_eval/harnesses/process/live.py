"""Shows a running turn's calls and messages to those who asked to see them."""

from collections.abc import Callable

from attrs import define

from coder_eval._core import Ledger
from coder_eval.harnesses.spool import call_at, message_at
from coder_eval.records import Message, ToolCall

Watch = Callable[[ToolCall], bool]
"""Sees each main-thread call as it starts and ends. True ends the turn."""

Show = Callable[[ToolCall | Message], None]


@define
class LiveView:
    ledger: Ledger
    watch: Watch | None
    show: Show | None
    _messages_seen: int = 0

    def update(self) -> bool:
        """Passes on what the ledger has learned since the last call. True once the watcher has seen enough."""
        enough = False
        for index in self.ledger.take_updates():
            call = call_at(self.ledger, index)
            if self.show:
                self._show_messages(self.show, before=index)
                self.show(call)
            enough |= not call.parent_tool_id and self._is_enough(call)
        self.show_the_rest()
        return enough

    def show_the_rest(self) -> None:
        if self.show:
            self._show_messages(self.show, before=None)

    def _is_enough(self, call: ToolCall) -> bool:
        try:
            return bool(self.watch and self.watch(call))
        except Exception:
            # The turn goes on under its limits, and the broken criterion is reported when it is graded.
            self.watch = None
            return False

    def _show_messages(self, show: Show, before: int | None) -> None:
        while self._messages_seen < self.ledger.message_count:
            message = message_at(self.ledger, self._messages_seen)
            if before is not None and message.calls_before > before:
                return
            self._messages_seen += 1
            show(message)
