"""What a pruner chooses from: BPE's merges past the target size, or the words' frequent substrings."""

import math
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import BYTE_NAMES
from vocabmove.trainers.bpe import Join, Merge, learn_merges, to_symbols
from vocabmove.trainers.pruning.lattice import Lattice, end_to_end

BYTES = len(BYTE_NAMES)  # a pool's lattice numbers the bytes first, then the candidates
LONGEST_WORD = 1024  # a search takes one NumPy step for each byte of the longest word
LONGEST_SUBSTRING = 32


class Pool:
    """The training words, and BPE's tokens for them, learned as far as they are asked for."""

    def __init__(self, counts: Mapping[str, int], join: Join) -> None:
        self.counts: dict[str, int] = {}
        for word in sorted(counts):  # so that sums of floats do not depend on the order of the texts
            for start in range(0, len(word), LONGEST_WORD):
                part = word[start : start + LONGEST_WORD]
                self.counts[part] = self.counts.get(part, 0) + counts[word]
        self.merges: list[Merge] = []
        self._frequency: dict[str, int] = {}  # two merges can spell one token; the first speaks for it
        self._learner = learn_merges(to_symbols(self.counts), join)

    def tokens(self, count: int) -> list[str]:
        """The first `count` tokens in merge order, or all of them if the corpus runs out sooner."""
        while len(self._frequency) < count and (merge := next(self._learner, None)):
            self.merges.append(merge)
            self._frequency.setdefault(merge.token, merge.count)
        return list(self._frequency)[:count]

    def frequency(self, rank: int) -> int:
        """How often the pair behind BPE's `rank`th token stood in the text when it was merged."""
        return self._frequency[self.tokens(rank)[-1]]

    def lattice(self, candidates: list[str]) -> Lattice:
        return Lattice(self.counts, [*BYTE_NAMES, *candidates])

    def substrings(self, min_count: int) -> list[str]:
        """Every run of 2 to LONGEST_SUBSTRING bytes that occurs `min_count` times inside words."""
        words = list(self.counts)
        joined = "\0".join(words)
        characters, lengths = end_to_end(words)
        weights = np.repeat(list(self.counts.values()), lengths + 1)
        places = np.flatnonzero(characters)
        prefix, width = characters[places], characters.max() + 1
        found: list[str] = []
        for length in range(2, LONGEST_SUBSTRING + 1):
            following = characters[places + length - 1]
            places, keys = places[following > 0], (prefix * width + following)[following > 0]
            _, example, prefix = np.unique(keys, return_index=True, return_inverse=True)
            frequent = np.bincount(prefix, weights[places]) >= min_count
            found += [joined[place : place + length] for place in places[example[frequent]].tolist()]
            places, prefix = places[frequent[prefix]], prefix[frequent[prefix]]
        return found


def times(factor: float, count: int) -> int:
    """The product rounded up, reading the factor as the decimal it was typed as: 1.1 times 50 is 55."""
    return math.ceil(Fraction(str(factor)) * count)


def require_factor(name: str, value: object, minimum: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not minimum <= float(value) < math.inf:
        raise VocabMoveError(f"{name} must be a number, {minimum} or more, not {value!r}.")
