"""Learning a Unigram model: merges propose tokens, and the best segmentations score and prune them.

This is Kudo's Unigram training with hard counts. Unlike the library's trainer, it is repeatable to the
byte and stops at an exact size.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from vocabmove.formats.spec import MIN_TOKEN_SCORE
from vocabmove.learning.viterbi import Viterbi

CANDIDATES_PER_ROW = 1.25
_ROUNDS = 3
_SMOOTHING = 0.5  # so that a token no best path uses keeps a finite score


def learn_unigram(
    counts: Mapping[str, int], alphabet: Sequence[str], candidates: Sequence[str], slots: int
) -> dict[str, float]:
    """The log probability of each letter and of the `slots` most used candidates, most probable first."""
    scores = dict.fromkeys([*alphabet, *candidates], MIN_TOKEN_SCORE)
    learned, tokens = list(candidates), list(scores)
    reader = Viterbi(counts, tokens)
    for rounds_left in range(_ROUNDS, -1, -1):
        used = reader.uses(np.array([scores.get(token, -np.inf) for token in tokens]))
        uses = dict(zip(tokens, used.tolist(), strict=True))
        learned.sort(key=lambda token: -uses[token])
        if rounds_left:
            del learned[slots + max(len(learned) - slots, 0) * (rounds_left - 1) // rounds_left :]
        total = sum(uses.values())
        scores = {token: log_share(uses[token], total) for token in (*alphabet, *learned)}
    return scores


def log_share(count: int, total: int) -> float:
    # Rounded, so that the last bits of one machine's logarithm do not reach the saved file.
    return round(math.log((count + _SMOOTHING) / (total + 1)), 6)
