"""DH-BPE and Pruned BPE: keep, in merge order, the tokens that the encoded text uses often enough.

Both follow the descriptions in Shao, "Dynamic-Programming-Guided Hierarchical BPE and Empirical Analysis of
Vocabulary Pruning" (arXiv:2609.06898). They differ in the encoder under which uses are counted.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_flag
from vocabmove.core.pieces import name_bytes
from vocabmove.trainers.bpe import Join, Merge, to_symbols
from vocabmove.trainers.pruning.candidates import BYTES, Pool, require_factor, times

OVERSHOOTS = [hundredths / 100 for hundredths in range(100, 301)]  # searched for the smallest that suffices
_TWO_SPACES = name_bytes(b"  ")

# Given a pool and some of its first tokens: a function from n to the exposures of the first n among them.
Meter = Callable[[Pool, list[str]], Callable[[int], np.ndarray]]


class Shortfall(VocabMoveError):
    """The overshoot that was asked for leaves slots unfilled."""


def dh_bpe(
    counts: Mapping[str, int],
    slots: int,
    join: Join,
    *,
    overshoot: float | None = None,
    ratio: float = 0.7,
    protect_spaces: bool = True,
) -> list[str]:
    """Exposure is counted under minimum-token segmentation."""
    return _select(Pool(counts, join), slots, _under_fewest_tokens, overshoot, ratio, protect_spaces)


def pruned_bpe(
    counts: Mapping[str, int],
    slots: int,
    join: Join,
    *,
    overshoot: float | None = None,
    ratio: float = 0.7,
    protect_spaces: bool = False,
) -> list[str]:
    """Exposure is counted under ordinary BPE encoding."""
    return _select(Pool(counts, join), slots, _under_merges, overshoot, ratio, protect_spaces)


def _select(
    pool: Pool, slots: int, meter: Meter, overshoot: float | None, ratio: float, protect_spaces: bool
) -> list[str]:
    if overshoot is not None:
        require_factor("overshoot", overshoot, 1)
    require_factor("ratio", ratio, 0)
    require_flag("protect_spaces", protect_spaces)
    if not slots or len(pool.tokens(slots)) < slots:
        return pool.tokens(slots)
    threshold = times(ratio, pool.frequency(slots))

    def first_to_fill(needed: float) -> tuple[float, np.ndarray]:
        """The smallest overshoot that fills the slots, or else the largest, and its candidates' standing."""
        # A larger pool can lower exposures, so bisection could miss the smallest that suffices.
        for found in _standings(pool, slots, meter, overshoot, protect_spaces):
            if np.count_nonzero(found[1] >= needed) >= slots:
                break
        return found

    factor, standing = first_to_fill(threshold)
    if (shortfall := slots - np.count_nonzero(standing >= threshold)) > 0:
        problem = (
            f"With overshoot={factor} and ratio={ratio}, {slots - shortfall:,} candidates are eligible for "
            f"{slots:,} slots: {shortfall:,} short."
        )
        if overshoot is not None:
            exhausted = len(standing) < times(factor, slots)
            advice = (
                "The corpus has no more merges, so lower" if exhausted else "Try another overshoot, or lower"
            )
            raise Shortfall(f"{problem} {advice} ratio; overshoot=None finds the smallest that suffices.")
        asked, threshold = threshold, int(np.sort(standing)[-slots])
        lowered = (
            f"No overshoot suffices, so the uses that a token needs were lowered from {asked} to {threshold}."
        )
        warnings.warn(
            f"{problem} {lowered} More text or a smaller size avoids this.", VocabMoveWarning, stacklevel=5
        )
        _, standing = first_to_fill(threshold)
    eligible, tokens = np.flatnonzero(standing >= threshold), pool.tokens(len(standing))
    protected_first = eligible[np.argsort(np.isfinite(standing[eligible]), kind="stable")]
    return [tokens[index] for index in np.sort(protected_first[:slots])]


def _standings(
    pool: Pool, slots: int, meter: Meter, overshoot: float | None, protect_spaces: bool
) -> Iterator[tuple[float, np.ndarray]]:
    """Each overshoot to try, with its candidates' exposures. A protected token's counts as infinite."""
    prepared = tried = 0
    for factor in OVERSHOOTS if overshoot is None else [overshoot]:
        wanted = times(factor, slots)
        if wanted > prepared:
            prepared = wanted + (slots // 5 if overshoot is None else 0)
            tokens = pool.tokens(prepared)
            exposure_among = meter(pool, tokens)
            protected = np.array([protect_spaces and token.startswith(_TWO_SPACES) for token in tokens])
        if min(wanted, len(tokens)) > tried:
            tried = min(wanted, len(tokens))
            yield factor, np.where(protected[:wanted], np.inf, exposure_among(wanted))
        if len(tokens) < wanted:
            return


def _under_fewest_tokens(pool: Pool, tokens: list[str]) -> Callable[[int], np.ndarray]:
    lattice = pool.lattice(tokens)

    def exposure_among(first: int) -> np.ndarray:
        costs = lattice.unit_costs(np.arange(lattice.token_count) < BYTES + first)
        return lattice.exposure(lattice.cheapest_paths(costs))[BYTES : BYTES + first]

    return exposure_among


def _under_merges(pool: Pool, tokens: list[str]) -> Callable[[int], np.ndarray]:
    """A token's exposure is how often merges make it, less how often later merges use it up."""
    index = {token: place for place, token in enumerate(tokens)}
    bins = len(tokens) + 1  # the last one takes the bytes
    left, right, made = np.array(
        [[index.get(part, bins - 1) for part in merge[:3]] for merge in pool.merges]
    ).T
    applied, reached = _times_applied(pool.counts, pool.merges), np.maximum.accumulate(made)

    def exposure_among(first: int) -> np.ndarray:
        uses = np.where(reached < first, applied, 0)
        net = np.bincount(made, uses, bins) - np.bincount(left, uses, bins) - np.bincount(right, uses, bins)
        return net[:-1][:first]

    return exposure_among


def _times_applied(counts: Mapping[str, int], merges: list[Merge]) -> np.ndarray:
    """Encode all words at once. A training count will not do: `aaa` holds two pairs but merges once."""
    symbols, lengths, weights, names = to_symbols(counts)
    ids = {name: id for id, name in enumerate(dict.fromkeys([*names, *(merge.token for merge in merges)]))}
    keys = np.array([ids[merge.left] * len(ids) + ids[merge.right] for merge in merges])
    keys, rank_of_key = np.unique(keys, return_index=True)
    results = np.array([ids[merge.token] for merge in merges])
    symbols, word = symbols.astype(np.int64), np.repeat(np.arange(len(lengths)), lengths)
    applied = np.zeros(len(merges))
    while len(symbols):
        pairs = symbols[:-1] * len(ids) + symbols[1:]
        found = np.searchsorted(keys, pairs) % len(keys)
        places = np.flatnonzero((keys[found] == pairs) & (word[:-1] == word[1:]))
        # Each word takes its earliest-learned pair, at the leftmost place, and leaves once it has none.
        none = len(merges) * len(symbols)
        best = np.full(len(lengths), none)
        np.minimum.at(best, word[places], rank_of_key[found[places]] * len(symbols) + places)
        rank, place = np.divmod(best[best < none], len(symbols))
        np.add.at(applied, rank, weights[word[place]])
        symbols[place] = results[rank]
        stays = (best < none)[word]
        stays[place + 1] = False
        symbols, word = symbols[stays], word[stays]
    return applied
