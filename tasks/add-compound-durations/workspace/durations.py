import re

SECONDS = {"h": 3600, "m": 60, "s": 1}


def parse(text):
    """The seconds in a duration such as `90s` or `2h`. Raises ValueError for anything else."""
    match = re.fullmatch(r"(\d+)([hms])", text)
    if not match:
        raise ValueError(f"not a duration: {text!r}")
    return int(match[1]) * SECONDS[match[2]]
