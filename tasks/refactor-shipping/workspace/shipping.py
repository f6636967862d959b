"""Shipping prices, in cents."""

import math


def domestic(grams):
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    return 400 + 100 * math.ceil(grams / 500)


def europe(grams):
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    return 900 + 250 * math.ceil(grams / 500)


def overseas(grams):
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    return 1500 + 300 * math.ceil(grams / 250)
