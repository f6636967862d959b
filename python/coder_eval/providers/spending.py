"""What a whole run has spent so far, and its cap."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from attrs import Factory, define

if TYPE_CHECKING:
    from coder_eval.records import Usage


class Metered(Protocol):
    @property
    def cost_usd(self) -> float: ...


class SpendRecorder(Protocol):
    def append(self, usd: float, *, complete: bool = True) -> None: ...


@define
class Spending:
    """Every payment of a run passes through `charge`, so that its log is complete."""

    cap_usd: float | None = None
    replaying: bool = False
    total_usd: float = 0.0
    complete: bool = True
    """False once something was paid whose cost is not known."""
    log: SpendRecorder | None = None
    _counted: dict[int, float] = Factory(dict)

    @property
    def at_cap(self) -> bool:
        """Nothing more may be paid for."""
        return self.cap_usd is not None and self.total_usd >= self.cap_usd

    @property
    def exhausted(self) -> bool:
        """Agents must stop. Replayed agents cost nothing, so a cap of 0 does not stop them."""
        return self.at_cap and not (self.replaying and self.total_usd == 0)

    def charge(self, usd: float | None) -> None:
        if not usd:
            return
        self.total_usd += usd
        if self.log:
            self.log.append(usd)

    def mark_incomplete(self) -> None:
        if self.complete and self.log:
            self.log.append(0.0, complete=False)
        self.complete = False

    def mark_if_incomplete(self, usage: "Usage | None") -> None:
        if usage and not usage.cost_complete:
            self.mark_incomplete()

    @contextmanager
    def tracking(self, meter: Metered) -> Iterator[None]:
        """Counts an agent's cost as it grows, whenever it is noted, and at the end."""
        self._counted[id(meter)] = 0.0
        try:
            yield
        finally:
            self.note(meter)
            del self._counted[id(meter)]

    def note(self, meter: Metered) -> None:
        """Brings the total up to date with one meter, so that no check has to ask them all."""
        if id(meter) in self._counted:
            cost = meter.cost_usd
            self.charge(cost - self._counted[id(meter)])
            self._counted[id(meter)] = cost
