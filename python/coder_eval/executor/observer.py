"""What a run tells whoever is watching it."""

from pathlib import Path

from coder_eval.plan import Trial
from coder_eval.providers.spending import Spending
from coder_eval.records import Message, ToolCall, TrialResult


class Observer:
    """Ignores everything. The command line overrides it to show progress."""

    live = False
    """Whether to call `event`, which costs an object for every call and message."""

    def began(self, run_dir: Path, *, kept: int, pending: int, parallel: int, spending: Spending) -> None: ...

    def event(self, trial: Trial, event: ToolCall | Message) -> None: ...

    def finished(self, trial: Trial, result: TrialResult) -> None: ...

    def note(self, text: str) -> None: ...
