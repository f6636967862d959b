"""The variables that a command works with."""

import os
from pathlib import Path

from coder_eval.errors import BadInput

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"
_our_variables: set[str] = set()


def without_pydantic_plugins() -> None:
    """Spares the command pydantic's search of every installed package, for plugins that would watch its validation."""
    if _NO_PLUGINS not in os.environ:
        os.environ[_NO_PLUGINS] = "__all__"
        _our_variables.add(_NO_PLUGINS)


def load_environment() -> dict[str, str]:
    """The shell's variables, over those of `./.env`. Neither is written back to `os.environ`."""
    from_shell = {name: value for name, value in os.environ.items() if name not in _our_variables}
    if not Path(".env").is_file():
        return from_shell
    from dotenv import dotenv_values

    try:
        from_file = dotenv_values(".env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(".env is not UTF-8 text; save it as UTF-8") from None
    return {name: value for name, value in from_file.items() if value is not None} | from_shell
