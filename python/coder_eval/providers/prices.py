"""What models cost: the experiment's own `prices`, and otherwise the table of genai-prices."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from coder_eval import _core
from coder_eval.spec.base import Spec

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

    from coder_eval.records import Usage

Tier = tuple[int, float, float, float, float, float, float]
"""The count of input tokens above which the prices apply, and then the prices in the order of `Rate`."""
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rate(Spec):
    """A model's prices, in US dollars per million tokens."""

    input: Dollars = Field(description="Input that is not cached.")
    output: Dollars = Field(description="Output, thinking included.")
    cache_read: Dollars | None = Field(
        None, description="Input read from the cache. The default is the price of `input`."
    )
    cache_write: Dollars | None = Field(
        None, description="Input written to the cache. The default is the price of `input`."
    )
    cache_write_1h: Dollars | None = Field(
        None, description="Input written to the one-hour cache. The default is the price of `cache_write`."
    )
    web_search: Dollars = Field(0, description="The price of 1,000 web searches by the provider.")

    def tier(self, above: int) -> Tier:
        cache_read = _or_else(self.cache_read, self.input)
        cache_write = _or_else(self.cache_write, self.input)
        cache_write_1h = _or_else(self.cache_write_1h, cache_write)
        return above, self.input, self.output, cache_read, cache_write, cache_write_1h, self.web_search


# Each field of `Rate`, and its name in the table.
_TABLE_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_search": "web_searches_kcount",
}


@cache
def price_table() -> "DataSnapshot":
    """The table is slow to import, and a harness that reports its own costs never needs it."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


class Prices:
    def __init__(self, rate_card: Mapping[str, Any], date: dt.date | None = None) -> None:
        self._card = {model: Rate.model_validate(rate) for model, rate in rate_card.items()}
        self._date = date or dt.datetime.now(dt.UTC).date()
        self._table_rates = cache(self._read_table)

    def rates(self, model: str, with_table: bool = True) -> list[Tier] | None:
        rate = self._card_rate(model)
        if rate:
            return [rate.tier(0)]
        if with_table:
            return self._table_rates(model)
        return None

    def rates_at(self, provider: str | None) -> Callable[[str, bool], list[Tier] | None]:
        """`rates` for the models of a named provider. Two providers may charge differently for one model."""
        if provider is None:
            return self.rates

        def rates(model: str, with_table: bool) -> list[Tier] | None:
            return self.rates(f"{provider}/{model.removeprefix(f'{provider}/')}", with_table)

        return rates

    def knows(self, model: str) -> bool:
        return self.rates(model) is not None

    def usage(self, model: str, *, uncached_input: int, output: int, cache_creation: int, cache_read: int) -> "Usage":
        """The usage of one request, with its cost."""
        from coder_eval.records import Usage  # Compiling needs the rates, and no records.

        rates = self.rates(model)
        cost = None
        if rates:
            cost = _core.cost(rates, uncached_input, output, cache_creation, cache_read)
        return Usage(
            uncached_input_tokens=uncached_input,
            output_tokens=output,
            cache_creation_input_tokens=cache_creation,
            cache_read_input_tokens=cache_read,
            total_cost_usd=cost,
            cost_complete=rates is not None,
        )

    def info(self) -> dict[str, str]:
        """The pricing date, and the table's version if the table has been consulted."""
        info = {"pricing_date": self._date.isoformat()}
        if self._table_rates.cache_info().currsize:
            from genai_prices import __version__

            info["price_table"] = f"genai-prices {__version__}"
        return info

    def _card_rate(self, model: str) -> Rate | None:
        """A harness may name a model with or without its provider, so the card matches either."""
        if model in self._card:
            return self._card[model]
        without_provider = model.rpartition("/")[2]
        for name, rate in self._card.items():
            if name == without_provider or name.endswith(f"/{model}"):
                return rate
        return None

    def _read_table(self, model: str) -> list[Tier] | None:
        entry = _find_in_table(model)
        if not entry:
            return None
        noon = dt.datetime.combine(self._date, dt.time(12), dt.UTC)
        listed = entry.get_prices(noon)

        prices = {}
        tier_starts = {0}
        for key, table_name in _TABLE_NAMES.items():
            price = getattr(listed, table_name)
            if price is None:
                continue
            prices[key] = price
            for tier in getattr(price, "tiers", ()):
                tier_starts.add(tier.start)
        if "input" not in prices or "output" not in prices:
            return None

        tiers = []
        for start in sorted(tier_starts):
            fields = {key: _price_above(start, price) for key, price in prices.items()}
            tiers.append(Rate(**fields).tier(start))
        return tiers


def _or_else(price: float | None, fallback: float) -> float:
    return fallback if price is None else price


def _price_above(start: int, price: Any) -> float:
    """A price in the table is either a plain number, or a base price with tiers."""
    amount = getattr(price, "base", price)
    for tier in getattr(price, "tiers", ()):
        if tier.start <= start:
            amount = tier.price
    return float(amount)


def _find_in_table(model: str) -> "ModelInfo | None":
    for provider, name in _possible_names(model):
        with suppress(LookupError):
            _, entry = price_table().find_provider_model(name, None, provider, None)
            return entry
    return None


def _possible_names(model: str) -> Iterator[tuple[str | None, str]]:
    """The providers and names that a model's id can stand for, the most exact first."""
    provider, slash, rest = model.partition("/")
    if slash and provider == "ollama":
        # A model on the user's own machine does not cost what its maker charges.
        return
    if slash:
        yield provider, rest
    without_provider = model.rpartition("/")[2]
    yield None, without_provider
    # Bedrock's ids have dots before the first dash, as in `us.anthropic.claude-sonnet-4-6`.
    if "." in without_provider.partition("-")[0]:
        yield "aws", without_provider
    if slash:
        yield "openrouter", model
