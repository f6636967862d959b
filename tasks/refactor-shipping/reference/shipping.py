"""Shipping prices, in cents."""

import math

# The base price, the price of each step of weight, and the grams in a step.
RATES = {"domestic": (400, 100, 500), "europe": (900, 250, 500), "overseas": (1500, 300, 250)}


def quote(zone, grams):
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    base, price, step = RATES[zone]
    return base + price * math.ceil(grams / step)
