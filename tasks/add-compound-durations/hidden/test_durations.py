import unittest

from durations import parse


class Parse(unittest.TestCase):
    def test_several_units(self):
        self.assertEqual([parse(text) for text in ("2h5s", "1h1m1s", "90s")], [7205, 3661, 90])

    def test_units_come_once_and_in_order(self):
        for text in ("30m1h", "1m1m"):
            self.assertRaises(ValueError, parse, text)

    def test_other_text_is_refused(self):
        for text in ("", "10", "1h30", "1h 30m", "-5s"):
            self.assertRaises(ValueError, parse, text)
