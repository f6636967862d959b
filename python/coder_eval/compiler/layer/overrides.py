"""The layer that the command line adds."""

from typing import Any, NamedTuple

from coder_eval import _core
from coder_eval.compiler.diagnostics.diagnostic import Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import Flag, Place
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.request import Request

_OVERRIDABLE_BLOCKS = ("agent", "run_limits", "sandbox", "reward")
_BOOLEAN_WORDS = ("yes", "no", "on", "off")
"""YAML reads these as booleans. They are kept as text, which a boolean setting accepts too."""


class _Override(NamedTuple):
    path: str
    value: Any
    place: Place


def command_line_layers(request: Request, diagnostics: Diagnostics) -> list[Layer]:
    """One layer for each flag, in an order that does not depend on the order of the flags."""
    overrides = _shorthands(request)
    for text in request.overrides:
        with diagnostics.collecting():
            overrides.append(_parse_override(text))
    overrides.sort(key=lambda override: override.path)

    layers: dict[str, Layer] = {}
    for path, value, place in overrides:
        if path in layers:
            other_flag = layers[path].place.document.text
            note = f"it is also set by `{other_flag}`"
            diagnostics.error("invalid-override", f"`{path}` is set twice", place, "keep one of the two", note)
        layers[path] = Layer("cli", _nested(path, value), place)
    return list(layers.values())


def _shorthands(request: Request) -> list[_Override]:
    flags = (
        ("--model", "agent.model", request.model),
        ("--type", "agent.type", request.agent_type),
        ("--driver", "sandbox.driver", request.driver),
    )
    overrides = []
    for flag, path, value in flags:
        if value is not None:
            place = _flag_place(f"{flag} {value}")
            overrides.append(_Override(path, value, place))
    return overrides


def _flag_place(text: str) -> Place:
    return Place(Flag(text), layer="the command line")


def _nested(path: str, value: Any) -> Any:
    """For `a.b`, gives `{"a": {"b": value}}`."""
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def _parse_override(text: str) -> _Override:
    place = _flag_place(f"-D {text}")
    path, equals, value_text = text.partition("=")
    if not equals:
        way_out = "write `PATH=VALUE`, such as `run_limits.max_turns=30`"
        raise compile_error("invalid-override", "an override needs `=`", place, way_out)

    path = path.strip()
    block, *keys = path.split(".")
    if block not in _OVERRIDABLE_BLOCKS:
        way_out = suggest(block, _OVERRIDABLE_BLOCKS)
        raise compile_error("invalid-override", f"`{block}` cannot be overridden", place, way_out)
    if not keys or "" in keys:
        way_out = f"name a key below `{block}`"
        raise compile_error("invalid-override", f"`{path}` names no setting", place, way_out)

    value = _parse_value(value_text.strip(), place)
    return _Override(path, value, place)


def _parse_value(text: str, place: Place) -> Any:
    try:
        value = _core.parse_yaml(text)
    except ValueError as error:
        message = f"the value is not valid YAML: {error.args[0]}"
        raise compile_error("invalid-override", message, place, "put text in quotes") from None
    if text.lower() in _BOOLEAN_WORDS:
        return text
    is_quoted = text.startswith(("'", '"', "|", ">"))
    if isinstance(value, str) and not is_quoted:
        return text  # Unquoted text is taken whole, so that a `#` in it starts no comment.
    return value
