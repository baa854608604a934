"""All distinct words as one linked list of symbols, in which a merge touches only its own positions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError

GAP = -1  # the symbol between two words
TAKEN = -2  # the symbol at a position that was merged into the one before it
FEW = 48  # up to this many positions, a Python loop beats the fixed cost of NumPy's calls

Positions = list[int] | np.ndarray  # ascending; a pair's position is that of its left symbol
CountedPair = tuple[int, int, int, Positions]  # count, left symbol, right symbol, positions


class _Groups(NamedTuple):
    positions: np.ndarray  # sorted by pair
    edges: np.ndarray  # where each pair's positions start, and where the last one's end
    counts: np.ndarray


class LinkedList:
    """Each operation has a NumPy form for many positions and a loop for few, over the same memory."""

    def __init__(self, symbols: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> None:
        spans = np.concatenate(
            [[1], np.asarray(lengths, np.int64) + 1]
        )  # a gap ends each word, and starts all
        if spans.sum() >= 2**31:
            raise VocabMoveError("The distinct words hold over 2**31 symbols. Fit on a sample of the corpus.")
        in_word = np.ones(spans.sum(), bool)
        in_word[spans.cumsum() - 1] = False
        symbol = np.full(len(in_word), GAP, np.int32)
        symbol[in_word] = symbols
        self._link(symbol, np.repeat(np.concatenate([[0], np.asarray(counts, np.int64)]), spans))

    def _link(self, symbol: np.ndarray, weight: np.ndarray) -> None:
        self.symbol, self.weight = symbol, weight
        self.after = np.arange(1, len(symbol) + 1, dtype=np.int32)
        self.before = np.arange(-1, len(symbol) - 1, dtype=np.int32)
        # Indexing a memoryview gives a plain int, several times faster than indexing the array.
        self._views = symbol.data, weight.data, self.after.data, self.before.data

    def survey(self, min_count: int, most: int | None = None) -> tuple[int, Iterator[CountedPair]]:
        """A count that about `most` pairs reach, at least `min_count`, and all the pairs that reach it.

        This closes the holes that merges left, so positions from earlier calls no longer hold.
        """
        alive = np.flatnonzero(self.symbol != TAKEN)
        if len(alive) < len(self.symbol):
            self._link(self.symbol.take(alive), self.weight.take(alive))
        in_word = self.symbol != GAP
        groups = self._group(np.flatnonzero(in_word[:-1] & in_word[1:]))
        if most is not None and most < len(groups.counts):
            min_count = max(min_count, int(np.partition(groups.counts, -most)[-most]))
        return min_count, self._pairs(groups, min_count)

    def pairs_with(self, symbol: int, floor: int) -> Iterator[CountedPair]:
        """Every pair that holds `symbol` and occurs at least `floor` times."""
        return self._group_around(np.flatnonzero(self.symbol == symbol), symbol, floor)

    def recount(self, left: int, right: int, positions: Positions) -> tuple[int, Positions]:
        """The pair's count, and those of its positions that no later merge has taken."""
        if not isinstance(positions, list):
            if len(positions) > FEW:
                positions = positions[self.symbol.take(positions) == left]
                positions = positions[self.symbol.take(self.after.take(positions)) == right]
                return int(self.weight.take(positions).sum()), positions
            positions = positions.tolist()
        symbol, weight, after, _ = self._views
        count, kept = 0, []
        for at in positions:
            if symbol[at] == left and symbol[after[at]] == right:
                count += weight[at]
                kept.append(at)
        return count, kept

    def merge(self, positions: Positions, token: int, floor: int) -> tuple[int, list[CountedPair]]:
        """Write `token` over the pair at `positions`, which must be freshly recounted.

        Returns how often the token was written, and the pairs that this made `floor` times or more.
        """
        if len(positions) > FEW:
            return self._merge_many(np.asarray(positions), token, floor)
        symbol, weight, after, before = self._views
        written = 0
        lefts: dict[int, list[int]] = {}  # neighbour -> [count, *positions]
        rights: dict[int, list[int]] = {}
        merged = []
        for at in positions if isinstance(positions, list) else positions.tolist():
            if symbol[at] != TAKEN:  # in "aaa", the first pair takes the left half of the second
                taken = after[at]
                symbol[at], symbol[taken] = token, TAKEN
                after[at] = following = after[taken]
                before[following] = at
                merged.append(at)
        for at in merged:
            count = weight[at]
            written += count
            previous = before[at]
            other = symbol[previous]
            if other != GAP and other != token:  # (token, token) is counted once, from its left half
                if other in lefts:
                    group = lefts[other]
                    group[0] += count
                    group.append(previous)
                else:
                    lefts[other] = [count, previous]
            other = symbol[after[at]]
            if other != GAP:
                if other in rights:
                    group = rights[other]
                    group[0] += count
                    group.append(at)
                else:
                    rights[other] = [count, at]
        made: list[CountedPair] = []
        for other, group in lefts.items():
            if group[0] >= floor:
                made.append((group[0], other, token, group[1:]))
        for other, group in rights.items():
            if group[0] >= floor:
                made.append((group[0], token, other, group[1:]))
        return written, made

    def _merge_many(self, positions: np.ndarray, token: int, floor: int) -> tuple[int, list[CountedPair]]:
        taken = self.after[positions].astype(np.intp)
        if self.symbol[positions[0]] == self.symbol[taken[0]]:
            keep = every_other_in_runs(positions[1:] == taken[:-1])
            positions, taken = positions[keep], taken[keep]
        following = self.after[taken]
        self.symbol[positions] = token
        self.symbol[taken] = TAKEN
        self.after[positions] = following
        self.before[following] = positions
        return int(self.weight.take(positions).sum()), list(self._group_around(positions, token, floor))

    def _group_around(self, positions: np.ndarray, symbol: int, floor: int) -> Iterator[CountedPair]:
        previous = self.before.take(positions)
        lefts, rights = self.symbol.take(previous), self.symbol.take(self.after.take(positions))
        around = np.concatenate([previous[(lefts != GAP) & (lefts != symbol)], positions[rights != GAP]])
        return self._pairs(self._group(around), floor)

    def _group(self, positions: np.ndarray) -> _Groups:
        if not len(positions):
            return _Groups(positions, positions, positions)
        right = self.symbol.take(self.after.take(positions))
        keys = np.multiply(self.symbol.take(positions), right.max() + 1, dtype=np.int64)
        keys += right
        keys, positions = sort_by_key(keys, positions, len(self.symbol).bit_length())
        is_edge = np.ones(len(keys) + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        return _Groups(positions, edges, np.add.reduceat(self.weight.take(positions), edges[:-1]))

    def _pairs(self, groups: _Groups, floor: int) -> Iterator[CountedPair]:
        chosen = (groups.counts >= floor).nonzero()[0]
        starts, ends = groups.edges[chosen], groups.edges[chosen + 1]
        firsts = groups.positions[starts]
        lefts, rights = self.symbol.take(firsts), self.symbol.take(self.after.take(firsts))
        parts = [
            groups.positions[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        ]
        return zip(groups.counts[chosen].tolist(), lefts.tolist(), rights.tolist(), parts, strict=True)


def every_other_in_runs(overlaps: np.ndarray) -> np.ndarray:
    """Which pairs merge, given whether each overlaps the next, as they do in a run of one symbol."""
    index = np.arange(len(overlaps) + 1)
    return (index - np.maximum.accumulate(index * np.append(True, ~overlaps))) & 1 == 0


def sort_by_key(keys: np.ndarray, positions: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Both in the order of (key, position), where a position takes `bits` bits. Overwrites `keys`."""
    if int(keys.max()).bit_length() + bits > 63:
        order = np.lexsort((positions, keys))
        return keys[order], positions[order]
    # Sorting both as one number is several times faster than any argsort.
    keys <<= bits
    keys |= positions
    keys.sort()
    positions = keys & ((1 << bits) - 1)
    keys >>= bits
    return keys, positions
