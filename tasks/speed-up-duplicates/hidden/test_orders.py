import unittest

from orders import duplicates


class CountedId(str):
    """Counts comparisons, which unlike seconds are the same on every machine."""

    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        CountedId.comparisons += 1
        return str.__eq__(self, other)


class Duplicates(unittest.TestCase):
    def test_the_order_is_that_of_first_occurrence(self):
        self.assertEqual(duplicates(["b", "a", "a", "c", "b", "a"]), ["b", "a"])

    def test_the_work_is_linear(self):
        found = duplicates([CountedId(number % 200) for number in range(400)])
        self.assertLess(CountedId.comparisons, 4000)
        self.assertEqual(len(found), 200)
