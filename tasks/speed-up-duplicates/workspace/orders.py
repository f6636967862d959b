def duplicates(order_ids):
    """The ids that occur more than once, each once, in the order in which they first occur."""
    found = []
    for order_id in order_ids:
        if order_ids.count(order_id) > 1 and order_id not in found:
            found.append(order_id)
    return found
