import subprocess
import sys
import unittest


class Top(unittest.TestCase):
    def test_only_the_most_frequent(self):
        command = [sys.executable, "wordcount.py", "--top", "1"]
        self.assertEqual(subprocess.check_output(command, input="b a b", text=True), "2 b\n")
