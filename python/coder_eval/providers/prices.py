"""What models cost: a user's rate card, over the table of genai-prices."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from coder_eval import _core
from coder_eval.records import Usage
from coder_eval.spec.base import Spec

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

Tier = tuple[int, float, float, float, float, float, float]
Tiers = list[Tier]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rate(Spec):
    """A model's prices, in US dollars per million tokens."""

    input: Dollars = Field(description="Input that is not cached.")
    output: Dollars = Field(description="Output, thinking included.")
    cache_read: Dollars | None = Field(None, description="Input read from the cache. Null is the price of input.")
    cache_write: Dollars | None = Field(None, description="Input written to the cache. Null is the price of input.")
    cache_write_1h: Dollars | None = Field(None, description="The same, for an hour. Null is `cache_write`.")
    web_search: Dollars = Field(0, description="A thousand, not a million, of the provider's own web searches.")

    def tier(self, above: int) -> Tier:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        lasting = write if self.cache_write_1h is None else self.cache_write_1h
        return above, self.input, self.output, read, write, lasting, self.web_search


@cache
def price_table() -> "DataSnapshot":
    """It takes a good part of a second to import, and a harness that reports its costs never needs it."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


class Prices:
    def __init__(self, rate_card: Mapping[str, Any], date: dt.date | None = None) -> None:
        self._card = {model: Rate.model_validate(rate) for model, rate in rate_card.items()}
        self._date = date or dt.datetime.now(dt.UTC).date()
        self._listed = cache(self._list_price)

    def rates(self, model: str, with_table: bool = True) -> Tiers | None:
        """A harness may name a model with or without its provider, so the card matches either."""
        bare = model.rpartition("/")[2]
        alike = (rate for name, rate in self._card.items() if name in (bare, model) or name.endswith(f"/{model}"))
        if rate := self._card.get(model) or next(alike, None):
            return [rate.tier(0)]
        return self._listed(model) if with_table else None

    def knows(self, model: str) -> bool:
        return self.rates(model) is not None

    def usage(self, model: str, *, uncached_input: int, output: int, cache_creation: int, cache_read: int) -> Usage:
        """One request, priced."""
        rates = self.rates(model)
        return Usage(
            uncached_input_tokens=uncached_input,
            output_tokens=output,
            cache_creation_input_tokens=cache_creation,
            cache_read_input_tokens=cache_read,
            total_cost_usd=_core.cost(rates, uncached_input, output, cache_creation, cache_read) if rates else None,
            cost_complete=rates is not None,
        )

    def info(self) -> dict[str, str]:
        """The pricing date, and the table's version if the table has been consulted."""
        info = {"pricing_date": self._date.isoformat()}
        if self._listed.cache_info().currsize:
            from genai_prices import __version__

            info["price_table"] = f"genai-prices {__version__}"
        return info

    def _list_price(self, model: str) -> Tiers | None:
        if not (entry := _find(model)):
            return None
        listed = entry.get_prices(dt.datetime.combine(self._date, dt.time(12), dt.UTC))
        names = {key: f"{key}_mtok" for key in Rate.model_fields} | {"web_search": "web_searches_kcount"}
        prices = {key: price for key, name in names.items() if (price := getattr(listed, name)) is not None}
        if not {"input", "output"} <= prices.keys():
            return None
        starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
        return [
            Rate(**{key: _price_above(start, price) for key, price in prices.items()}).tier(start)
            for start in sorted({0, *starts})
        ]


def _price_above(start: int, price: Any) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(price, "base", price))


def _find(model: str) -> "ModelInfo | None":
    for provider, name in _readings(model):
        with suppress(LookupError):
            return price_table().find_provider_model(name, None, provider, None)[1]
    return None


def _readings(model: str) -> Iterator[tuple[str | None, str]]:
    """The providers and names that a model's id can stand for, the most exact first."""
    provider, slash, rest = model.partition("/")
    if slash:
        yield provider, rest
    bare = model.rpartition("/")[2]
    yield None, bare
    if "." in bare.partition("-")[0]:  # as in `us.anthropic.claude-…`
        yield "aws", bare
    if slash:
        yield "openrouter", model
