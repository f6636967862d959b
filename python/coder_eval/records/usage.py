"""Tokens and their cost."""

from collections.abc import Iterable

from attrs import field, frozen


@frozen(kw_only=True)
class Usage:
    """Four buckets that do not overlap. An unknown cost is None, never 0."""

    uncached_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    input_tokens: int = field(init=False)
    total_cost_usd: float | None = None
    cost_complete: bool = True

    @input_tokens.default
    def _all_input(self) -> int:
        return self.uncached_input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def total(parts: Iterable["Usage | None"]) -> "Usage | None":
        known = [part for part in parts if part]
        if not known:
            return None
        costs = [part.total_cost_usd for part in known if part.total_cost_usd is not None]
        return Usage(
            uncached_input_tokens=sum(part.uncached_input_tokens for part in known),
            cache_creation_input_tokens=sum(part.cache_creation_input_tokens for part in known),
            cache_read_input_tokens=sum(part.cache_read_input_tokens for part in known),
            output_tokens=sum(part.output_tokens for part in known),
            total_cost_usd=sum(costs) if costs else None,
            cost_complete=all(part.cost_complete for part in known),
        )


def dollars(*parts: Usage | None) -> float:
    """As much of the cost of these parts as is known."""
    return sum(part.total_cost_usd or 0.0 for part in parts if part)
