import unittest

from bill import split


class Split(unittest.TestCase):
    def test_no_cent_is_lost(self):
        for cents in (0, 1, 100, 10**18 + 1):
            self.assertEqual(sum(split(cents, 7)), cents)

    def test_shares_are_fair(self):
        self.assertEqual(split(103, 4), [26, 26, 26, 25])

    def test_nobody_to_pay(self):
        with self.assertRaises(ValueError):
            split(100, 0)
