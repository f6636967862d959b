"""The layer that the command line adds."""

from typing import Any

from coder_eval import _core
from coder_eval.compiler.diagnostics.found import Diagnostics
from coder_eval.compiler.diagnostics.places import Flag, Place
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.request import Request

_ROOTS = ("agent", "run_limits", "sandbox")
_WORDS = ("yes", "no", "on", "off")


def command_line(request: Request, diagnostics: Diagnostics) -> list[Layer]:
    """One layer for each flag, in an order that does not depend on theirs."""
    shorthands = (
        ("--model", "agent.model", request.model),
        ("--type", "agent.type", request.agent_type),
        ("--driver", "sandbox.driver", request.driver),
    )
    settings: list[tuple[str, Any, Place]] = [
        (path, v, _place(f"{flag} {v}")) for flag, path, v in shorthands if v is not None
    ]
    for override in request.overrides:
        try:
            settings.append((*_parse(override), _place(f"-D {override}")))
        except ValueError as error:
            diagnostics.error("invalid-override", error.args[0], _place(f"-D {override}"), error.args[1])
    layers: dict[str, Layer] = {}
    for path, value, place in sorted(settings, key=lambda setting: setting[0]):
        if path in layers:
            other = f"it is also set by `{layers[path].place.document.text}`"
            diagnostics.error("invalid-override", f"`{path}` is set twice", place, "keep one of the two", other)
        for key in reversed(path.split(".")):
            value = {key: value}
        layers[path] = Layer("cli", value, place)
    return list(layers.values())


def _place(text: str) -> Place:
    return Place(Flag(text), layer="the command line")


def _parse(override: str) -> tuple[str, Any]:
    path, equals, text = (part.strip() for part in override.partition("="))
    root, *keys = path.split(".")
    if not equals:
        raise ValueError("an override needs `=`", "write `PATH=VALUE`, such as `run_limits.max_turns=30`")
    if root not in _ROOTS:
        raise ValueError(f"`{root}` cannot be overridden", suggest(root, _ROOTS))
    if not keys or not all(keys):
        raise ValueError(f"`{path}` names no setting", f"name a key below `{root}`")
    try:
        value = _core.parse_yaml(text)
    except ValueError as error:
        raise ValueError(f"the value is not valid YAML: {error.args[0]}", "put text in quotes") from None
    # Unquoted text is taken whole, so that a `#` in it starts no comment.
    unquoted = isinstance(value, str) and not text.startswith(("'", '"', "|", ">"))
    return path, text if unquoted or text.lower() in _WORDS else value
