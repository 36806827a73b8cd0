"""Ranks pages by their links. Arguments: LINKS ROUNDS. A line of LINKS is a page, and one that it links to."""

import operator
import sys
from collections.abc import Iterator

import chunkmill as cm

DAMPING = 0.85
Links = tuple[str, list[str]]
first, second = operator.itemgetter(0), operator.itemgetter(1)


def shares(pair: tuple[Links, tuple[str, float]]) -> Iterator[tuple[str, float]]:
    (page, targets), (_, rank) = pair
    yield page, 1 - DAMPING
    yield from ((target, DAMPING * rank / len(targets)) for target in targets)


source, rounds = sys.argv[1:]
# A page that links to nothing has an entry too.
entries = cm.local().read_text(source).map(str.split).flat_map(lambda link: [(link[0], link[1:]), (link[1], [])])
links = entries.reduce_by(first, operator.add, value=second).persist()
ranks = links.map(lambda entry: (entry[0], 1.0))
for _ in range(int(rounds)):
    ranks = links.join(ranks, on=first).flat_map(shares).reduce_by(first, operator.add, value=second).persist()
for page, rank in ranks.sort(second, descending=True).take(10):
    print(f"{page}\t{rank:.6f}")
