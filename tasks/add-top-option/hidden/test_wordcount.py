import subprocess
import sys
import unittest


def count(*options):
    command = [sys.executable, "wordcount.py", *options]
    return subprocess.run(command, input="to be or not to be", capture_output=True, text=True)


class Top(unittest.TestCase):
    def test_only_the_most_frequent(self):
        self.assertEqual(count("--top", "3").stdout, "2 be\n2 to\n1 not\n")

    def test_everything_by_default(self):
        self.assertEqual(count().stdout, "2 be\n2 to\n1 not\n1 or\n")

    def test_below_one_is_a_usage_error(self):
        self.assertEqual(count("--top", "0").returncode, 2)
