"""Prints how often each word occurs in standard input, most frequent first, and ties in alphabetical order."""

import argparse
import re
import sys
from collections import Counter


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--min-length", type=int, default=1, help="skip shorter words")
    parser.add_argument("--top", type=int, metavar="N", help="print only the first N words")
    options = parser.parse_args()
    if options.top is not None and options.top < 1:
        parser.error("--top must be at least 1")
    words = [word for word in re.findall(r"\w+", sys.stdin.read().lower()) if len(word) >= options.min_length]
    rows = sorted(Counter(words).items(), key=lambda row: (-row[1], row[0]))
    for word, count in rows[: options.top]:
        print(count, word)


if __name__ == "__main__":
    main()
