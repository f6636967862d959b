import unittest

from slots import free_slots, merge


class FreeSlots(unittest.TestCase):
    def test_meetings_in_any_order(self):
        self.assertEqual(free_slots([(700, 710), (540, 570)], 540, 720), [(570, 700), (710, 720)])

    def test_a_meeting_inside_another(self):
        self.assertEqual(free_slots([(540, 700), (560, 580)], 540, 720), [(700, 720)])

    def test_meetings_outside_the_day(self):
        self.assertEqual(free_slots([(800, 900), (400, 550)], 540, 720), [(550, 720)])

    def test_the_callers_list_is_left_alone(self):
        spans = [(20, 30), (10, 20)]
        self.assertEqual(merge(spans), [(10, 30)])
        self.assertEqual(spans, [(20, 30), (10, 20)])
