import re

SECONDS = {"h": 3600, "m": 60, "s": 1}


def parse(text):
    """The seconds in a duration such as `90s` or `1h30m`. Raises ValueError for anything else."""
    if not text or not re.fullmatch(r"(\d+h)?(\d+m)?(\d+s)?", text):
        raise ValueError(f"not a duration: {text!r}")
    return sum(int(count) * SECONDS[unit] for count, unit in re.findall(r"(\d+)([hms])", text))
