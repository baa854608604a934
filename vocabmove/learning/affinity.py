"""Choose the tokens together, from all frequent substrings, by passing messages between words and tokens.

Pruning judges each token with the others held fixed, and can only keep what BPE proposed. Here each word
offers a token what it would save by using it. The tokens with the largest totals get the slots, and the
lowest such total is the going price. A token that the other words' offers leave short of that price charges
this word the difference, and the words think again. This is max-sum belief propagation, as in affinity
propagation.
"""

from collections.abc import Mapping

import numpy as np

from vocabmove.learning.candidates import BYTES, Pool, require_factor, times
from vocabmove.learning.lattice import Lattice
from vocabmove.learning.merging import Join
from vocabmove.pieces import name_bytes
from vocabmove.progress import track

# Rounds of messages, and how many candidates for each slot go on to the next stage.
STAGES = ((8, 4), (40, 1))
# Of two tokens that save equally on the training text, the one that saves more on new text tends to start a
# word, to be common as a substring, and to be short. Fitted on validation text at a price of about 10.
STARTS_WORD, PER_LOG_COUNT, PER_BYTE, FITTED_PRICE = 1.6, 0.65, -0.11, 10


def affinity(counts: Mapping[str, int], slots: int, join: Join, *, ratio: float = 0.4) -> list[str]:
    """The candidates are BPE's tokens and the substrings at least `ratio` times as frequent as its last."""
    require_factor("ratio", ratio, 0)
    pool = Pool(counts, join)
    plain = pool.tokens(slots)
    if not slots or len(plain) < slots:
        return plain
    boundary = pool.frequency(slots)
    tokens = list(dict.fromkeys([*plain, *pool.substrings(max(times(ratio, boundary), 2))]))
    for rounds, kept in STAGES:
        lattice = pool.lattice(tokens)
        prior = _prior(lattice, tokens) * min(boundary / FITTED_PRICE, 1)
        totals = _negotiate(lattice, prior, slots, rounds)
        tokens = [tokens[index] for index in np.argsort(-totals, kind="stable")[: kept * slots]]
    # The messages need not settle: interchangeable tokens can rise and fall together.
    return min(tokens, plain, key=lambda chosen: _length(pool.lattice(chosen)))


def _negotiate(lattice: Lattice, prior: np.ndarray, slots: int, rounds: int) -> np.ndarray:
    """Each candidate's total of offers. Messages move halfway each round, which keeps them from swinging."""
    weight = lattice.counts[lattice.word].astype(np.float32)
    free = lattice.token < BYTES
    offer, charge = np.zeros_like(weight), np.zeros_like(weight)
    for round in track(range(rounds), "Choosing tokens", unit="round"):
        costs = 1 + charge / weight
        worth = np.maximum(lattice.savings(costs, lattice.cheapest_paths(costs)) * weight + charge, 0)
        worth[free] = 0
        offer = (offer + worth) / 2 if round else worth
        totals = np.bincount(lattice.token, offer, lattice.token_count)[BYTES:] + prior
        price = np.partition(totals, -slots)[-slots]
        short = np.concatenate([np.zeros(BYTES), price - totals]).astype(np.float32)
        charge = (charge + np.maximum(short[lattice.token] + offer, 0)) / 2
    return totals


def _prior(lattice: Lattice, tokens: list[str]) -> np.ndarray:
    occurrences = np.bincount(lattice.token, lattice.counts[lattice.word], lattice.token_count)[BYTES:]
    space = name_bytes(b" ")
    spelling = [STARTS_WORD * token.startswith(space) + PER_BYTE * len(token) for token in tokens]
    tie_breaks = 0.3 * np.random.RandomState(0).random(len(tokens))  # a stream that NumPy keeps stable
    # Rounded, because the last bit of a logarithm varies between machines.
    return PER_LOG_COUNT * np.round(np.log1p(occurrences), 3) + spelling + tie_breaks


def _length(lattice: Lattice) -> float:
    return lattice.exposure(lattice.cheapest_paths(np.ones(len(lattice.token), np.float32))).sum()
