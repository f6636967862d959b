"""Finds free time in a calendar. Times are minutes since midnight, and a span is (start, end)."""


def merge(spans):
    """The same busy time as the fewest spans, in order. Spans that touch are joined."""
    merged = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def free_slots(meetings, day_start, day_end):
    """The spans of the day that no meeting covers."""
    free, cursor = [], day_start
    for start, end in merge(meetings):
        if min(start, day_end) > cursor:
            free.append((cursor, min(start, day_end)))
        cursor = max(cursor, end)
    if cursor < day_end:
        free.append((cursor, day_end))
    return free
