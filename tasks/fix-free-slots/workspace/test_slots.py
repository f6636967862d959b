import unittest

from slots import free_slots


class FreeSlots(unittest.TestCase):
    def test_meetings_in_any_order(self):
        self.assertEqual(free_slots([(600, 660), (540, 570)], 540, 720), [(570, 600), (660, 720)])
