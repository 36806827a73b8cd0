"""An ordinary mrjob job of two steps, with a combiner and counters: groups words by how often they occur."""

from collections.abc import Iterable, Iterator

from mrjob.job import MRJob
from mrjob.step import MRStep


class CommonWords(MRJob):
    def steps(self) -> list[MRStep]:
        return [MRStep(mapper=self.split, combiner=self.add, reducer=self.invert), MRStep(reducer=self.gather)]

    def split(self, _: None, line: str) -> Iterator[tuple[str, int]]:
        if line == "fail here":
            raise ValueError("a line that cannot be taken")
        self.increment_counter("text", "lines")
        for word in line.lower().split():
            yield word, 1

    def add(self, word: str, counts: Iterable[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    def invert(self, word: str, counts: Iterable[int]) -> Iterator[tuple[int, str]]:
        self.increment_counter("text", "different words")
        yield sum(counts), word

    def gather(self, count: int, words: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        self.increment_counter("text", "different counts")
        yield count, sorted(words)


if __name__ == "__main__":
    CommonWords.run()
