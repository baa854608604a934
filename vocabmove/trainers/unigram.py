"""Learning a Unigram model: merges propose tokens, and the best segmentations score and prune them.

This is Kudo's Unigram training with hard counts. Unlike the library's trainer, it is repeatable to the
byte and stops at an exact size.
"""

import math
from collections.abc import Sequence

import numpy as np

from vocabmove.tokenizer.spec import MIN_TOKEN_SCORE
from vocabmove.trainers.viterbi import Viterbi
from vocabmove.trainers.word_counts import WordCounts

CANDIDATES_PER_TOKEN = 1.25
_ROUNDS = 3
_SMOOTHING = 0.5  # so that a token no best path uses keeps a finite score


def learn_unigram(
    counts: WordCounts, alphabet: Sequence[str], candidates: Sequence[str], slots: int
) -> dict[str, float]:
    """The log probability of each letter and of the `slots` most used candidates, most probable first."""
    tokens = list(dict.fromkeys([*alphabet, *candidates]))
    reader, scores = Viterbi(counts, tokens), np.full(len(tokens), MIN_TOKEN_SCORE)
    letters, learned = np.arange(len(alphabet)), np.arange(len(alphabet), len(tokens))
    for rounds_left in range(_ROUNDS, -1, -1):
        uses = reader.uses(scores)
        learned = learned[np.argsort(-uses[learned], kind="stable")]
        if rounds_left:
            learned = learned[: slots + max(len(learned) - slots, 0) * (rounds_left - 1) // rounds_left]
        kept, total = np.append(letters, learned), int(uses.sum())
        distinct, which = np.unique(uses[kept], return_inverse=True)
        scores = np.full(len(tokens), -np.inf)
        scores[kept] = np.array([log_share(count, total) for count in distinct.tolist()])[which]
    return dict(zip(map(tokens.__getitem__, kept.tolist()), scores[kept].tolist(), strict=True))


def log_share(count: int, total: int) -> float:
    # Rounded, so that the last bits of one machine's logarithm do not reach the saved file.
    return round(math.log((count + _SMOOTHING) / (total + 1)), 6)
