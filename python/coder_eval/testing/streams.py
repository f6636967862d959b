"""Reads a recorded stream, with no agent."""

import os

from coder_eval._core import Ledger
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.spool import account
from coder_eval.providers.prices import Prices
from coder_eval.records import Iteration


def replay(harness: str, stream: str | os.PathLike[str], *, model: str | None = None) -> Iteration:
    """The calls, messages and usage in a harness's raw output. `model` prices a stream that names none."""
    if harness not in HARNESSES:
        known = ", ".join(HARNESSES.names())
        raise ValueError(f"there is no harness `{harness}`; choose from {known}")
    ledger = Ledger(HARNESSES[harness].dialect, model=model, rates=Prices({}).rates)
    ledger.feed_file(os.fspath(stream))
    return Iteration(iteration=1, user_input="", **account(ledger))
