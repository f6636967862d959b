"""`spend.jsonl`: every payment of a run, over all its resumes and regrades, appended as it is made.

Nothing is ever taken out of it. What the log holds beyond the spend of the run's results was abandoned: it paid for
attempts that were interrupted or replaced.
"""

from contextlib import suppress
from pathlib import Path

import orjson
from attrs import frozen

from coder_eval.records import FORMAT_VERSION, now
from coder_eval.rundir.storage import EXECUTION

SPEND_LOG = "spend.jsonl"


@frozen
class Payments:
    usd: float = 0.0
    complete: bool = True
    """False if something more was paid, whose cost is not known."""


class SpendLog:
    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / SPEND_LOG
        self._unwritten = Payments()

    def append(self, usd: float, *, complete: bool = True) -> None:
        """A full disk must not lose the reply that was paid for, so what cannot be written waits for the next line."""
        self._unwritten = Payments(self._unwritten.usd + usd, self._unwritten.complete and complete)
        line = {
            "format_version": FORMAT_VERSION,
            "time": now(),
            "usd": self._unwritten.usd,
            "complete": self._unwritten.complete,
        }
        with suppress(OSError):
            with self._path.open("a+b") as file:
                # A kill or a full disk may have cut the last line short.
                file.seek(max(file.tell() - 1, 0))
                start = b"" if file.read() in (b"", b"\n") else b"\n"
                file.write(start + orjson.dumps(line) + b"\n")
            self._unwritten = Payments()


def read_spend_log(run_dir: Path) -> Payments | None:
    """None for a run that has no log, such as one of format version 1."""
    usd = 0.0
    complete = True
    try:
        file = (run_dir / SPEND_LOG).open("rb")
    except FileNotFoundError:
        return None
    with file:
        for text in file:
            try:
                line = orjson.loads(text)
                usd += line["usd"]
                complete &= line["complete"]
            except (ValueError, KeyError, TypeError):
                complete = False
    return Payments(usd, complete)


def abandoned_in_version_1(run_dir: Path) -> Payments:
    """Format version 1 listed the abandoned attempts in `execution.json`."""
    usd = 0.0
    complete = True
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        for usage in orjson.loads((run_dir / EXECUTION).read_bytes())["abandoned"].values():
            usd += usage["total_cost_usd"] or 0.0
            complete &= usage["cost_complete"]
    return Payments(usd, complete)
