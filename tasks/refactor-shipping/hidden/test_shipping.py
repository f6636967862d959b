import inspect
import unittest

import shipping


class Quote(unittest.TestCase):
    def test_prices_are_unchanged(self):
        prices = {"domestic": [500, 500, 600], "europe": [1150, 1150, 1400], "overseas": [1800, 2100, 2400]}
        for zone, expected in prices.items():
            self.assertEqual([shipping.quote(zone, grams) for grams in (1, 500, 501)], expected)

    def test_a_weightless_parcel_is_refused(self):
        self.assertRaises(ValueError, shipping.quote, "europe", 0)

    def test_the_logic_is_written_once(self):
        self.assertEqual([zone for zone in ("domestic", "europe", "overseas") if hasattr(shipping, zone)], [])
        self.assertEqual(inspect.getsource(shipping).count("a parcel must weigh something"), 1)
