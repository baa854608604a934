"""A corpus's words and their counts, with no Python object for each word."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vocabmove.trainers.chunk_counts import BLOCK, ChunkCounts
from vocabmove.trainers.joined import (
    BREAK,
    SEPARATOR,
    Rewrite,
    codes_of,
    join,
    spans_of,
    unjoin,
    with_inserted,
)


class WordCounts(NamedTuple):
    """A word may be listed more than once. Unless `is_ordered`, the order is an accident of the counting."""

    joined: str
    counts: np.ndarray
    is_ordered: bool = False

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "WordCounts":
        return cls(join(counts), np.fromiter(counts.values(), np.int64, len(counts)), is_ordered=True)

    @classmethod
    def from_chunks(cls, words: ChunkCounts, *, is_ordered: bool = False) -> "WordCounts":
        texts, counts = zip(("", np.zeros(0, np.int64)), *words.batches(BLOCK), strict=True)
        return cls("".join(texts), np.concatenate(counts), is_ordered)

    def as_dict(self) -> dict[str, int]:
        """Each word once. They are sorted, unless they have an order of their own."""
        words, counts = unjoin(self.joined), self.counts
        if words and not self.is_ordered:
            order = np.array(sorted(range(len(words)), key=words.__getitem__))
            in_order = np.array(words, object).take(order)
            firsts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
            words, counts = in_order.take(firsts).tolist(), np.add.reduceat(counts.take(order), firsts)
        return dict(zip(words, counts.tolist(), strict=True))

    def words(self) -> Iterator[str]:
        """One at a time, for a search that is likely to end early."""
        return (found[0] for found in re.finditer(f"[^{SEPARATOR}]+", self.joined))

    def beginnings(self, length: int, low: str, high: str) -> Iterator[tuple[str, int]]:
        """The first characters of the words from `low` up to `high`, and how often words begin so."""
        codes = codes_of(self.joined + "\0" * length)
        starts, _ = spans_of(codes)
        chosen = np.flatnonzero((ord(low) <= codes.take(starts)) & (codes.take(starts) < ord(high)))
        windows = np.ndarray(len(codes) - length + 1, f"U{length}", codes, strides=(4,))
        heads, which = np.unique(windows[starts.take(chosen)], return_inverse=True)
        totals = np.bincount(which, self.counts.take(chosen))
        for head, total in zip(heads.tolist(), totals.tolist(), strict=True):
            yield head.partition(SEPARATOR)[0], int(total)

    def cut(self, cuts: Sequence[Rewrite]) -> "WordCounts":
        """The parts of the words, once each of these has put its breaks into them."""
        parts, start, done = ChunkCounts(), 0, 0
        while start < len(self.joined):
            stop = self.joined.find(SEPARATOR, start + BLOCK) + 1 or len(self.joined)
            joined = self.joined[start:stop]
            counts = self.counts[done : done + joined.count(SEPARATOR)]
            for cut in cuts:
                joined = cut(joined)
            parts.add_words(joined, counts)
            start, done = stop, done + len(counts)
        return WordCounts.from_chunks(parts)

    def forbidden_pairs(
        self, is_forbidden: Callable[[str], bool], kind_of: Callable[[str], Hashable]
    ) -> Rewrite:
        """A cut of these words between each two characters that no token may hold side by side.

        The merges stay the same, and there is much less to learn them from. Characters of one kind must be
        forbidden alike, so that one of them can stand for all.
        """
        kinds = np.zeros(0x110000, np.uint16)  # 0 is for the marks
        kinds[codes_of(self.joined)] = 1
        kinds[ord(SEPARATOR)] = 0
        firsts: dict[Hashable, tuple[int, str]] = {}
        for letter in map(chr, np.flatnonzero(kinds).tolist()):
            kinds[ord(letter)] = firsts.setdefault(kind_of(letter), (len(firsts) + 1, letter))[0]
        is_cut = np.zeros((len(firsts) + 1,) * 2, bool)
        for row, left in firsts.values():
            is_cut[row, 1:] = [is_forbidden(left + right) for _, right in firsts.values()]

        def with_breaks(joined: str) -> str:
            codes = codes_of(joined)
            found = kinds.take(codes).astype(np.intp)
            cuts = is_cut.take(found[:-1] * len(is_cut) + found[1:])
            return with_inserted(codes, np.flatnonzero(cuts) + 1, BREAK)

        return with_breaks
