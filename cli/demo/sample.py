"""The sample repository: one function with a real bug, the test that shows it, and the issue that reports it."""

import sys

NAME = "bills"
PYTHON = [sys.executable, "-B"]
TEST_COMMAND = [*PYTHON, "-m", "unittest"]

TITLE = "Splitting a bill loses money"
REPORT = """\
Three of us split a bill of 10.00 and paid 3.33 each, so the restaurant was a cent short.

`split(1000, 3)` returns `[333, 333, 333]`, so `test_nothing_is_lost` fails on main.
"""

FILES = {
    "README.md": "# bills\n\nSplits a bill between people. Run the tests with `python3 -m unittest`.\n",
    ".gitignore": "__pycache__/\n",
    "bills.py": '''\
def split(cents, people):
    """What each person pays, in cents."""
    return [cents // people] * people
''',
    "test_bills.py": """\
import unittest

from bills import split


class Split(unittest.TestCase):
    def test_an_even_bill(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_nothing_is_lost(self):
        self.assertEqual(sum(split(1000, 3)), 1000)
""",
}
