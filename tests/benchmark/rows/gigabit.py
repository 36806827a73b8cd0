"""How much of a gigabit link Chunkmill fills.

A share counts only the bytes of files or of map outputs. The headers of Ethernet, IP, UDP and QUIC take 5.4% of a link,
so no share can exceed 94.6%. A third node would take more CPU time and disk bandwidth than a small machine has.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import replace

from bench import Bench
from figures import Amount, Cost, Figure
from processes import Command, checksum
from shaped import LINK_BITS_PER_SECOND, Samples, ShapedCluster
from timing import Side, in_turn

# Of the bytes that a network device counts, which include the headers of QUIC and, once for each batch, of IP and UDP.
PAYLOAD_SHARE = 0.985
# Both nodes hold all the input, and the output stays where it is made. So only the shuffle crosses the network.
SORT: Command = ["sort", "--replicas", 1]


def share(what: str, bytes_per_second: float) -> Amount:
    return Amount("share of a 1 Gb/s link", what, 100 * 8 * bytes_per_second / LINK_BITS_PER_SECOND, "%")


def transfers(bench: Bench) -> Iterator[Figure]:
    """`dfs put` and `dfs get` with two nodes and two replicas, as shares of the client's link of 1 Gb/s."""
    source, cluster = bench.data.generated("records", bench.size), ShapedCluster(bench, 2, "replicas=2")
    path = cluster.input(source)
    get = Side(
        "`dfs get`",
        before=cluster.warm,
        work=lambda: cluster.run("dfs", "get", path, bench.output),
        checksum=lambda: checksum(["cat", bench.output]),
        after=bench.output.unlink,
    )
    for times in in_turn([cluster.put("`dfs put`", source), get], bench.rounds, [checksum(["cat", source])] * 2):
        yield share(times.name, source.stat().st_size / times.median)


def receiving_rate(samples: Samples) -> float:
    """From when 1% of the bytes had arrived until 99% had, pauses included."""
    first, total = samples[0][1], samples[-1][1] - samples[0][1]
    (start, low), (end, high) = (next(it for it in samples if it[1] >= first + part * total) for part in (0.01, 0.99))
    return PAYLOAD_SHARE * (high - low) / max(end - start, 1e-3)


def shuffle(bench: Bench) -> Iterator[Figure]:
    """The shuffle of a sort on two nodes, as a share of the link of the node that receives more."""
    cluster = ShapedCluster(bench, 2, "replicas=2")
    sort, rates = cluster.job("sort", SORT, bench.data.generated("records", bench.size), True), []

    def watched_sort() -> None:
        with cluster.watching_nodes() as nodes:
            sort.work()
        rates.append(receiving_rate(max(nodes, key=lambda samples: samples[-1][1] - samples[0][1])))

    in_turn([replace(sort, work=watched_sort)], bench.rounds)
    yield share("the shuffle of a sort", statistics.median(rates))


def compressed_shuffle(bench: Bench) -> Iterator[Figure]:
    """A sort of URLs, which compress well, on two nodes with default settings, beside one of records that do not."""
    cluster, received = ShapedCluster(bench, 2, "replicas=2"), []
    sources = [bench.data.generated(kind, bench.size) for kind in ["urls", "records"]]
    urls, records = (
        cluster.job(name, SORT, it, True) for name, it in zip(["URLs", "ordinary data"], sources, strict=True)
    )

    def watched(sort: Side) -> Side:
        def work() -> None:
            with cluster.watching_nodes() as nodes:
                sort.work()
            received.append(sum(samples[-1][1] - samples[0][1] for samples in nodes))

        return replace(sort, work=work)

    expected = [bench.data.expected("sort", source) for source in sources]
    yield Cost("sort at 1 Gb/s", *in_turn([watched(urls), watched(records)], bench.rounds, expected))
    ratio = sum(received[::2]) / sum(received[1::2])
    yield Amount("sort of URLs, with default settings", "bytes on the links, beside ordinary data", 100 * ratio, "%")
