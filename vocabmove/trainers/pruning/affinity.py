"""Choose the tokens together, from all frequent substrings, by passing messages between words and tokens.

Pruning judges each token with the others held fixed, and can only keep what BPE proposed. Here each word
offers a token what it would save by using it. The tokens with the largest totals get the slots, and the
lowest such total is the going price. A token that the other words' offers leave short of that price charges
this word the difference, and the words think again. This is max-sum belief propagation, as in affinity
propagation.
"""

from collections.abc import Mapping

import numpy as np

from vocabmove._support.progress import track
from vocabmove.core.pieces import name_bytes
from vocabmove.trainers.bpe import Join
from vocabmove.trainers.pruning.candidates import BYTES, Pool, require_factor, times
from vocabmove.trainers.pruning.lattice import Lattice
from vocabmove.trainers.pruning.mingram import drop_cheapest

# Rounds of messages, and how many candidates for each slot go on to the next stage.
STAGES = ((8, 4), (40, 1))
STEP = 0.3  # how far a message moves towards its new value each round; larger steps swing to and fro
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
    frequent = pool.substrings(max(times(ratio, boundary), 2))
    tokens = list(dict.fromkeys([*plain, *(token for token in frequent if join(token[0], token[1:]))]))
    trust = min(boundary / FITTED_PRICE, 1)  # where counts are tiny, the full prior would outweigh them
    for rounds, kept in STAGES:
        lattice = pool.lattice(tokens)
        totals = _negotiate(lattice, trust * _prior(lattice, tokens), slots, rounds)
        tokens = [tokens[index] for index in np.argsort(-totals, kind="stable")[: kept * slots]]
    # Interchangeable tokens can all lose their slots in the same round, so BPE's get a chance to fill gaps.
    both = list(dict.fromkeys([*tokens, *plain]))
    lattice = pool.lattice(both)
    mended = [both[index] for index in drop_cheapest(lattice, slots, trust * _prior(lattice, both))]
    return min(tokens, mended, plain, key=lambda chosen: _length(pool.lattice(chosen)))


def _negotiate(lattice: Lattice, prior: np.ndarray, slots: int, rounds: int) -> np.ndarray:
    """Each candidate's total of offers."""
    weight = lattice.counts[lattice.word].astype(np.float32)
    free = lattice.token < BYTES
    places, uses = _repeats(lattice)
    share = uses / places
    offer, charge = np.zeros_like(weight), np.zeros_like(weight)
    for round in track(range(rounds), "Choosing tokens", unit="round"):
        costs = 1 + charge / weight
        worth = np.maximum(lattice.savings(costs, lattice.cheapest_paths(costs)) * weight + charge, 0)
        worth[free] = 0
        offer += (STEP if round else 1) * (worth - offer)
        totals = np.bincount(lattice.token, offer * share, lattice.token_count)[BYTES:] + prior
        price = np.partition(totals, -slots)[-slots]
        short = np.concatenate([np.zeros(BYTES), price - totals]).astype(np.float32)
        charge += STEP * (np.maximum(short[lattice.token] / uses + offer, 0) - charge)
    return totals


def _repeats(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, the places where its token fits in its word, and about how many can be used at once.

    `---` fits 78 times in a rule of 80 dashes. If each place made a full offer, rules would take the slots.
    """
    _, group, places = np.unique(
        lattice.word * lattice.token_count + lattice.token, return_inverse=True, return_counts=True
    )
    room = (lattice.last - lattice.first)[lattice.word] // (lattice.end - lattice.start)
    return places[group].astype(np.float32), np.minimum(places[group], room).astype(np.float32)


def _prior(lattice: Lattice, tokens: list[str]) -> np.ndarray:
    occurrences = np.bincount(lattice.token, lattice.counts[lattice.word], lattice.token_count)[BYTES:]
    space = name_bytes(b" ")
    spelling = [STARTS_WORD * token.startswith(space) + PER_BYTE * len(token) for token in tokens]
    tie_breaks = 0.3 * np.random.RandomState(0).random(len(tokens))  # a stream that NumPy keeps stable
    # Rounded, because the last bit of a logarithm varies between machines.
    return PER_LOG_COUNT * np.round(np.log1p(occurrences), 3) + spelling + tie_breaks


def _length(lattice: Lattice) -> float:
    return lattice.exposure(lattice.cheapest_paths(np.ones(len(lattice.token), np.float32))).sum()
