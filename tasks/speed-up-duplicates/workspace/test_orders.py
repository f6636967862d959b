import unittest

from orders import duplicates


class Duplicates(unittest.TestCase):
    def test_each_is_named_once(self):
        self.assertEqual(duplicates(["a", "b", "a", "a", "c", "c"]), ["a", "c"])
