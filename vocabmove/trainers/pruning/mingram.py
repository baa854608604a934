"""MinGram and MinGram-PP, as summarised in the DH-BPE paper (arXiv:2609.06898, section 2.2)."""

from collections.abc import Mapping

import numpy as np

from vocabmove._support.progress import progress_bar
from vocabmove.trainers.bpe import Join
from vocabmove.trainers.pruning.candidates import BYTES, Pool, require_factor, times
from vocabmove.trainers.pruning.lattice import Lattice

ESTIMATES = 3  # the first has no scores to go on
TOKEN_COST = 2.0**30  # above any word's sum of scores, so that they only choose among the shortest paths


def mingram(counts: Mapping[str, int], slots: int, join: Join, *, overshoot: float = 1.15) -> list[str]:
    """Re-estimate Unigram scores from minimum-token paths, then keep the best-scored tokens."""
    require_factor("overshoot", overshoot, 1)
    pool = Pool(counts, join)
    tokens = pool.tokens(times(overshoot, slots))
    if len(tokens) <= slots:
        return tokens
    lattice = pool.lattice(tokens)
    uses = np.ones(lattice.token_count)
    for _ in range(ESTIMATES):
        # In whole thousandths, sums are exact and ties fall the same way on every machine.
        surprise = np.round(1000 * np.log(uses.sum() / (uses + 0.5)))
        uses = lattice.exposure(lattice.cheapest_paths(TOKEN_COST + surprise[lattice.token]))
    return [tokens[index] for index in np.sort(np.argsort(-uses[BYTES:], kind="stable")[:slots])]


def mingram_pp(counts: Mapping[str, int], slots: int, join: Join, *, overshoot: float = 3.0) -> list[str]:
    """Drop the tokens whose removal lengthens the corpus least."""
    require_factor("overshoot", overshoot, 1)
    pool = Pool(counts, join)
    tokens = pool.tokens(times(overshoot, slots))
    if len(tokens) <= slots:
        return tokens
    return [tokens[index] for index in drop_cheapest(pool.lattice(tokens), slots, np.zeros(len(tokens)))]


def drop_cheapest(lattice: Lattice, slots: int, bonus: np.ndarray) -> np.ndarray:
    """The candidates that stay when those of least loss plus bonus go, a tenth of the surplus a step."""
    usable = np.ones(lattice.token_count, bool)
    with progress_bar("Pruning", len(bonus) - slots, unit="token") as progress:
        while surplus := int(usable[BYTES:].sum()) - slots:
            costs = lattice.unit_costs(usable)
            paths = lattice.cheapest_paths(costs)
            saved = np.maximum(lattice.savings(costs, paths), 0) * lattice.counts[lattice.word]
            loss = np.bincount(lattice.token, saved, lattice.token_count)
            left = BYTES + np.flatnonzero(usable[BYTES:])
            # Among equal losses the less used token goes first, and then the later merge.
            order = np.lexsort((-left, lattice.exposure(paths)[left], loss[left] + bonus[left - BYTES]))
            step = min(surplus, max(surplus // 10, slots // 200, 1))
            usable[left[order[:step]]] = False
            progress.update(step)
    return np.flatnonzero(usable[BYTES:])
