"""`min_count` and `max_count`."""


def impossible_range(fewest: int, most: int | None) -> str | None:
    if most is not None and most < fewest:
        return f"`max_count` is below `min_count` ({fewest}); to forbid a call, set `min_count: 0` too"
    return None


def wanted_range(fewest: int, most: int | None) -> str:
    return f"at least {fewest}" if most is None else str(most) if fewest == most else f"{fewest} to {most}"
