from collections.abc import Callable, Sequence
from typing import Any

class Ledger:
    """Accounts for one process of an agent. It does no I/O to the agent."""

    def __init__(
        self,
        dialect: str,
        *,
        model: str | None = None,
        rates: Callable[[str], Any] | None = None,
        secrets: Sequence[str] = (),
        raw_path: str | None = None,
        spill_dir: str | None = None,
        watch: bool = False,
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
        max_input_tokens: int | None = None,
        max_output_tokens: int | None = None,
        max_total_tokens: int | None = None,
        count_cached_input: bool = False,
        count_cache_creation: bool = False,
        max_usd: float | None = None,
    ) -> None:
        """Limits are what remains for this process. `rates` is `Prices.rates`, asked once for each model.

        The stream is written to `raw_path` without the secrets, which appear in nothing that the ledger gives out.
        """
    def feed(self, chunk: bytes, now_ms: float | None = None) -> list[bytes]:
        """Returns the control lines that the chunk completes. `now_ms` counts from the process's start."""
    def finish(self, now_ms: float | None = None) -> None: ...
    @property
    def stop_reason(self) -> str | None:
        """`max_turns`, `max_tool_calls`, `token_budget`, `cost_budget` or `question`: the agent must be stopped."""
    @property
    def ended(self) -> bool:
        """The stream has said that the prompt is done with, well or badly, and nothing has started since."""
    @property
    def cost_usd(self) -> float: ...
    def open_calls(self) -> list[int]: ...
    def take_updates(self) -> list[int]:
        """With `watch`: the calls that started or ended since this was last asked."""
    def summary(self) -> bytes:
        """JSON: the fields of `records.Iteration` that a stream can tell, and `complete`, `events`, `session_id`,
        `error` ({message, status} or null), `plugins_loaded`, `call_count` and `message_count`."""
    def call(self, index: int) -> bytes:
        """A `records.ToolCall` as JSON."""
    def message(self, index: int) -> bytes: ...
    def write_calls(self, fd: int) -> None:
        """All of them, as a JSON array."""
    def write_messages(self, fd: int) -> None: ...
