import unittest

from shipping import quote


class Quote(unittest.TestCase):
    def test_a_domestic_parcel(self):
        self.assertEqual(quote("domestic", 750), 600)
