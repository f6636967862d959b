from collections import Counter


def duplicates(order_ids):
    """The ids that occur more than once, each once, in the order in which they first occur."""
    return [order_id for order_id, count in Counter(order_ids).items() if count > 1]
