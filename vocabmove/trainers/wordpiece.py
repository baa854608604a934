"""WordPiece: merge the pair with the highest count(pair) / (count(left) * count(right))."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from vocabmove.trainers.bpe import Join, Merge, Names, Words
from vocabmove.trainers.linked_list import CountedPair, LinkedList, Positions

MIN_COUNT = 2
ROUNDING = 1e-12  # scores this close to the best are compared again, as exact fractions


def learn_wordpiece(words: Words, join: Join) -> Iterator[Merge]:
    """The merges in order, among pairs that occur twice. A tie goes to the smallest pair of strings."""
    linked = LinkedList(words.symbols, words.lengths, words.counts)
    known = Names(words)
    names = known.spellings
    table = _Scores(words)
    table.add(linked.survey(MIN_COUNT)[1])
    while leaders := table.leaders():
        row = min(leaders, key=lambda row: (names[table.left[row]], names[table.right[row]]))
        left, right = table.left[row], table.right[row]
        count, positions = linked.recount(left, right, table.positions[row])
        if count != table.count[row]:
            table.correct(row, count, positions)
            continue
        table.correct(row, 0, [])
        token = join(names[left], names[right])
        if token is None:
            continue
        symbol, is_new = known.add(token)
        yield Merge(names[left], names[right], token, count)
        if is_new:
            table.frequency.append(0)
        written, made = linked.merge(positions, symbol, MIN_COUNT)
        for changed, change in (left, -written), (right, -written), (symbol, written):
            table.shift(changed, change)
        table.add(made if is_new else linked.pairs_with(symbol, MIN_COUNT))


class _Scores:
    """A row a pair. Frequencies are exact and a pair's count may be too high, so a score is a bound."""

    def __init__(self, words: Words) -> None:
        frequency = np.zeros(len(words.names), np.int64)
        np.add.at(frequency, words.symbols, np.repeat(words.counts, words.lengths))
        # These grow by appending, and NumPy reads them in place.
        self.frequency = array("q", frequency.tolist())
        self.count, self.left, self.right = array("q"), array("q"), array("q")
        self.score = array("d")
        self.positions: list[Positions] = []
        self.rows_with: dict[int, array[int]] = defaultdict(lambda: array("q"))

    def add(self, pairs: Iterable[CountedPair]) -> None:
        for count, left, right, positions in pairs:
            for symbol in {left, right}:
                self.rows_with[symbol].append(len(self.count))
            self.count.append(count)
            self.left.append(left)
            self.right.append(right)
            self.positions.append(positions)
            self.score.append(count / (self.frequency[left] * self.frequency[right]))

    def correct(self, row: int, count: int, positions: Positions) -> None:
        self.count[row] = count = count if count >= MIN_COUNT else 0
        self.positions[row] = positions
        self.score[row] = count and count / (self.frequency[self.left[row]] * self.frequency[self.right[row]])

    def shift(self, symbol: int, change: int) -> None:
        """Change a symbol's frequency, and with it the score of every pair that holds it."""
        self.frequency[symbol] += change
        rows, frequency = np.asarray(self.rows_with[symbol]), np.asarray(self.frequency)
        left, right = frequency[np.asarray(self.left)[rows]], frequency[np.asarray(self.right)[rows]]
        counts = np.asarray(self.count)[rows] * (np.minimum(left, right) >= MIN_COUNT)
        np.asarray(self.count)[rows] = counts
        np.asarray(self.score)[rows] = counts / np.maximum(left.astype(float) * right, 1)

    def leaders(self) -> list[int]:
        """The rows that share the highest score exactly."""
        score = np.asarray(self.score)
        best = score.max(initial=0)
        if best == 0:
            return []
        rows = np.flatnonzero(score >= best * (1 - ROUNDING)).tolist()
        if len(rows) == 1:
            return rows
        terms = [
            (self.count[row], self.frequency[self.left[row]] * self.frequency[self.right[row]])
            for row in rows
        ]
        top, bottom = max(set(terms), key=lambda term: Fraction(*term))
        return [
            row for row, (count, product) in zip(rows, terms, strict=True) if count * bottom == top * product
        ]
