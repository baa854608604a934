"""All distinct words as one linked list of symbols, in which a merge touches only its own positions."""

from collections.abc import Iterator

import numpy as np

GAP = -1  # the symbol between two words, and of a position that was merged away
FEW = 48  # up to this many positions, a Python loop beats the fixed cost of NumPy's calls

Positions = list[int] | np.ndarray  # ascending; a pair's position is that of its left symbol
Pair = tuple[int, int, int, Positions]  # count, left symbol, right symbol, positions


class Chain:
    """Each operation has a NumPy form for many positions and a loop for few, over the same memory."""

    def __init__(self, symbols: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> None:
        lengths = np.asarray(lengths, np.int64)
        size = len(symbols) + len(lengths) + 1
        in_word = np.ones(size, bool)
        in_word[0] = in_word[np.cumsum(lengths + 1)] = False
        self.symbol = np.full(size, GAP, np.int32)
        self.symbol[in_word] = symbols
        self.weight = np.concatenate([[0], np.repeat(np.asarray(counts, np.int64), lengths + 1)])
        self.after = np.arange(1, size + 1, dtype=np.int32)
        self.before = np.arange(-1, size - 1, dtype=np.int32)
        # Indexing a memoryview gives a plain int, several times faster than indexing the array.
        self._views = self.symbol.data, self.weight.data, self.after.data, self.before.data

    def all_pairs(self, floor: int) -> Iterator[Pair]:
        """Every pair that occurs at least `floor` times."""
        return self._group(np.flatnonzero(self.symbol != GAP), floor)

    def pairs_with(self, symbol: int, floor: int) -> Iterator[Pair]:
        """Every pair that holds `symbol` and occurs at least `floor` times."""
        return self._group_around(np.flatnonzero(self.symbol == symbol), symbol, floor)

    def recount(self, left: int, right: int, positions: Positions) -> tuple[int, Positions]:
        """The pair's count, and those of its positions that no later merge has taken."""
        if not isinstance(positions, list):
            if len(positions) > FEW:
                positions = positions[self.symbol[positions] == left]
                positions = positions[self.symbol.take(self.after[positions]) == right]
                return int(self.weight[positions].sum()), positions
            positions = positions.tolist()
        symbol, weight, after, _ = self._views
        count, kept = 0, []
        for at in positions:
            if symbol[at] == left and symbol[after[at]] == right:
                count += weight[at]
                kept.append(at)
        return count, kept

    def merge(self, positions: Positions, token: int, floor: int) -> tuple[int, list[Pair]]:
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
            if symbol[at] != GAP:  # in "aaa", the first pair takes the left half of the second
                taken = after[at]
                symbol[at], symbol[taken] = token, GAP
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
        made: list[Pair] = []
        for other, group in lefts.items():
            if group[0] >= floor:
                made.append((group[0], other, token, group[1:]))
        for other, group in rights.items():
            if group[0] >= floor:
                made.append((group[0], token, other, group[1:]))
        return written, made

    def _merge_many(self, positions: np.ndarray, token: int, floor: int) -> tuple[int, list[Pair]]:
        taken = self.after[positions].astype(np.intp)
        if self.symbol[positions[0]] == self.symbol[taken[0]]:
            # In a run of one symbol the pairs overlap, and every other one merges.
            index = np.arange(len(positions))
            starts_run = np.concatenate([[True], positions[1:] != taken[:-1]])
            keep = (index - np.maximum.accumulate(index * starts_run)) % 2 == 0
            positions, taken = positions[keep], taken[keep]
        following = self.after[taken]
        self.symbol[positions] = token
        self.symbol[taken] = GAP
        self.after[positions] = following
        self.before[following] = positions
        return int(self.weight[positions].sum()), list(self._group_around(positions, token, floor))

    def _group_around(self, positions: np.ndarray, symbol: int, floor: int) -> Iterator[Pair]:
        previous = self.before[positions]
        others = self.symbol.take(previous)
        return self._group(np.concatenate([previous[(others != GAP) & (others != symbol)], positions]), floor)

    def _group(self, positions: np.ndarray, floor: int) -> Iterator[Pair]:
        right = self.symbol.take(self.after[positions])
        in_word = right != GAP
        positions, right = positions[in_word], right[in_word]
        if not len(positions):
            return iter(())
        width = int(right.max()) + 1
        keys, positions = _sort_by_key(self.symbol[positions].astype(np.int64) * width + right, positions)
        edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        counts = np.add.reduceat(self.weight[positions], edges[:-1])
        chosen = np.flatnonzero(counts >= floor)
        starts, ends = edges[chosen], edges[chosen + 1]
        lefts, rights = np.divmod(keys[starts], width)
        groups = [positions[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return zip(counts[chosen].tolist(), lefts.tolist(), rights.tolist(), groups, strict=True)


def _sort_by_key(keys: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = int(positions.max()).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        order = np.lexsort((positions, keys))
        return keys[order], positions[order]
    # Sorting both as one number is several times faster than any argsort.
    packed = keys << bits | positions
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)
