"""What a whole run has spent so far, and its cap."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from attrs import Factory, define


class Metered(Protocol):
    @property
    def cost_usd(self) -> float: ...


@define
class Spending:
    cap_usd: float | None = None
    settled_usd: float = 0.0
    _live: list[Metered] = Factory(list)

    @property
    def total_usd(self) -> float:
        return self.settled_usd + sum(meter.cost_usd for meter in self._live)

    @property
    def exhausted(self) -> bool:
        return self.cap_usd is not None and self.total_usd >= self.cap_usd

    def charge(self, usd: float | None) -> None:
        self.settled_usd += usd or 0.0

    @contextmanager
    def tracking(self, meter: Metered) -> Iterator[None]:
        """Counts an agent's cost as it grows."""
        self._live.append(meter)
        try:
            yield
        finally:
            self._live.remove(meter)
            self.charge(meter.cost_usd)
