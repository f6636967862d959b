import unittest

from cache import Cache


def filled(capacity, keys):
    cache = Cache(capacity)
    for key in keys:
        cache.put(key, key.upper())
    return cache


def contents(cache):
    return "".join(cache.get(key, "") for key in "abcd")


class Eviction(unittest.TestCase):
    def test_a_read_keeps_an_entry(self):
        cache = filled(3, "abc")
        cache.get("a")
        cache.put("d", "D")
        self.assertEqual(contents(cache), "ACD")

    def test_a_write_keeps_an_entry(self):
        self.assertEqual(contents(filled(3, "abacd")), "ACD")

    def test_overwriting_drops_nothing(self):
        self.assertEqual(contents(filled(2, "abb")), "AB")
