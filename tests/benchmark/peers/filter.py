"""The script of the `filter` row: it keeps the lines whose first word starts with "a" and ends with a vowel."""

import sys

for line in sys.stdin:
    word = line.partition(" ")[0]
    if word.startswith("a") and word[-1] in "aeiou":
        sys.stdout.write(line)
