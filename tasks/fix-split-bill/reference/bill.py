def split(cents, people):
    """Shares of a bill, in whole cents, largest first. They add up to it, and differ by one cent at most."""
    if people < 1:
        raise ValueError("a bill needs someone to pay it")
    share, left = divmod(cents, people)
    return [share + 1] * left + [share] * (people - left)
