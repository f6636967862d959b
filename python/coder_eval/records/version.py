"""The format version and the time stamps that all records share."""

from datetime import datetime

FORMAT_VERSION = 2


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="microseconds")
