"""The pieces of an experiment that hold settings, as layers."""

from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics.found import Diagnostics
from coder_eval.compiler.diagnostics.places import Place
from coder_eval.compiler.diagnostics.validation import unknown_type, validate
from coder_eval.compiler.diagnostics.wording import nearest
from coder_eval.compiler.layer.merge import BLOCKS, Layer, Source
from coder_eval.compiler.load.specs import Defaults
from coder_eval.harnesses import HARNESSES


@frozen
class Part:
    """What `defaults`, a listed variant or one value of an axis says."""

    source: Source
    spec: Defaults
    place: Place

    def layers(self) -> list[Layer]:
        values = {block: _as_written(getattr(self.spec, block)) for block in BLOCKS}
        if self.source == "default":
            del values["post_run"]
        short = {key: _as_written(getattr(self.spec, key)) for key in ("driver", "template_sources")}
        layers = [Layer(self.source, values, self.place)]
        if sandbox := {key: value for key, value in short.items() if value is not None}:
            layers.append(Layer(self.source, {"sandbox": sandbox}, self.place, depth=1))
        return layers


def _as_written(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def split_by_type(layer: Layer, diagnostics: Diagnostics) -> list[Layer]:
    """The layer without `agent.by_type`, then a layer for each of its entries."""
    agent = dict(layer.values.get("agent") or {})
    place = layer.locate(("agent", "by_type"))
    entries = agent.pop("by_type", None) or {}
    layers = [evolve(layer, values=layer.values | {"agent": agent or None})]
    with diagnostics.collecting():
        for kind, entry in validate(dict[str, dict[str, Any] | None], entries, place.at).items():
            here = place.below(kind)
            if kind not in HARNESSES and nearest(kind, HARNESSES.names()):
                diagnostics.add(unknown_type(kind, HARNESSES.names(), here.key()))
            elif kind not in HARNESSES:
                message = f"no installed harness is called `{kind}`, so this entry is never used"
                diagnostics.warn("unknown-type", message, here.key(), "install its plugin, or remove the entry")
            elif entry and "type" in entry:
                way_out = "remove it: the entry's name is the type"
                diagnostics.error("unknown-key", "a `by_type` entry cannot set `type`", here.below("type"), way_out)
            else:
                layers.append(Layer(layer.source, {"agent": entry}, here, depth=1, only_for=kind))
    return layers
