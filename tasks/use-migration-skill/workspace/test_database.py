import unittest

from database import columns, connect


class Migrations(unittest.TestCase):
    def test_they_apply(self):
        self.assertIn("email", columns(connect(), "users"))
