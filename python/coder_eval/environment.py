"""The variables that a command works with."""

import os
from pathlib import Path

from coder_eval.errors import BadInput


def load_environment() -> dict[str, str]:
    """The shell's variables, over those of `./.env`. Neither is written back to `os.environ`."""
    if not Path(".env").is_file():
        return dict(os.environ)
    from dotenv import dotenv_values

    try:
        from_file = dotenv_values(".env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(".env is not UTF-8 text; save it as UTF-8") from None
    return {name: value for name, value in from_file.items() if value is not None} | dict(os.environ)
