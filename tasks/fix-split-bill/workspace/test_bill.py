import unittest

from bill import split


class Split(unittest.TestCase):
    def test_no_cent_is_lost(self):
        self.assertEqual(split(100, 3), [34, 33, 33])
