"""Forecasting which of the tokens that a corpus has not used will turn up in more text like it.

Some of the corpus's rare words are hidden, and a logistic regression learns to tell the tokens that only
those words use from the tokens that no word uses. It then scores each token against the whole corpus.
The idea is Good and Turing's: what was seen once is the best guide to what has not been seen.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from vocabmove.edit.usage import EncodedWords
from vocabmove.trainers.token_counts import count_ids

_HIDDEN = 0.4  # the chance that a word seen once is hidden; a word seen n times has an nth of it
_MOST_CHARACTERS = 2**20  # of distinct words that are studied, commonest first
_LONGEST_WORD = 1000  # characters of a word that are studied
_ORDER = 4  # of the character models
_LONGEST = 10  # characters of a token that are looked up in words
_SMOOTHING = 3
# Where a corpus is too small to learn from, the weights stay near these, which French and Russian news gave.
_PRIOR_WEIGHTS = {
    "rank": -0.38,
    "in corpus": 0.2,
    "in vocabulary": -0.18,
    "letters": 0.2,
    "known start": 2.9,
    "in words": 0.18,
    "in words, bare": 0.02,
    "starts a word": 0.0,
    "capitalised": 0.8,
    "upper case": -0.2,
}
_PRIOR_PRECISION = 10.0
_MOST_NEGATIVES = 20_000  # unused tokens in the regression


def forecast(texts: Sequence[str], ids: np.ndarray, words: EncodedWords, size: int) -> np.ndarray:
    """For the tokens with these texts and ids, of `size` in all, a chance that more text will use each."""
    hidden = np.random.RandomState(0).random(len(words.counts)) * words.counts < _HIDDEN
    used_in_shown, used_in_hidden = (
        count_ids(list(compress(words.ids, part)), size)[ids] > 0 for part in (~hidden, hidden)
    )
    found = used_in_hidden & ~used_in_shown
    unused = np.flatnonzero(~used_in_hidden & ~used_in_shown)
    step = len(unused) // _MOST_NEGATIVES + 1
    examples = np.concatenate([np.flatnonzero(found), unused[::step]])

    features = _Features(texts, ids)
    weights, bias = _regress(features.under(_commonest(words, ~hidden))[examples], found[examples])
    odds = features.under(_commonest(words, np.ones_like(hidden))) @ weights + bias - np.log(step)
    return _logistic(odds.round(3))  # rounded, because the last bits vary between machines


def _commonest(words: EncodedWords, among: np.ndarray) -> list[str]:
    shuffled = np.random.RandomState(0).permutation(np.flatnonzero(among))
    order = shuffled[np.argsort(-words.counts[shuffled], kind="stable")]
    lengths = np.minimum(np.fromiter(map(len, words.texts), np.int64)[order], _LONGEST_WORD)
    studied = order[: np.searchsorted(lengths.cumsum(), _MOST_CHARACTERS)].tolist()
    return [words.texts[at][:_LONGEST_WORD] for at in studied]


class _NGrams:
    """The substrings of some texts, as hashes. `ending[n]` has those of n + 1 characters, by their last."""

    def __init__(self, texts: Sequence[str], longest: int) -> None:
        self.lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.starts = np.cumsum(self.lengths) - self.lengths
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.uint64) + 1
        self.place = np.arange(len(codes)) - np.repeat(self.starts, self.lengths)
        self.ending = [codes]
        for n in range(1, longest):
            longer = np.zeros_like(codes)
            np.multiply(self.ending[-1][:-1], np.uint64(0x9E3779B97F4A7C15), out=longer[1:])
            longer += codes
            longer *= self.place >= n  # 0 where the text is too short
            self.ending.append(longer)


class _Lookups:
    """Hashes that are counted in several corpora. Sorted, they are found many times faster."""

    def __init__(self, hashes: np.ndarray) -> None:
        self.distinct, self.index, self.counts = np.unique(hashes, return_inverse=True, return_counts=True)

    def in_sorted(self, hashes: np.ndarray) -> np.ndarray:
        counts = np.searchsorted(hashes, self.distinct, "right") - np.searchsorted(hashes, self.distinct)
        return counts[self.index]


class _Features:
    """The regression's features for some tokens, under any list of words."""

    def __init__(self, texts: Sequence[str], ids: np.ndarray) -> None:
        self.lower = _NGrams([text.lower() for text in texts], _ORDER)
        self.grams = [_Lookups(hashes) for hashes in self.lower.ending]
        self.cased = _Prefixes(texts)
        self.bare = _Prefixes([text.lower().strip() or text for text in texts])
        among_others = [grams.counts[grams.index] - 1 for grams in self.grams]
        self.constant = {
            "rank": np.log(ids + 100),  # most vocabularies list their commonest tokens first
            "in vocabulary": self._likelihoods(among_others, len(self.lower.place))[-1],
            "starts a word": [text[0] == " " for text in texts],
            "capitalised": [text.lstrip()[:1].isupper() for text in texts],
            "upper case": [text.isupper() for text in texts],
        }

    def under(self, words: Sequence[str]) -> np.ndarray:
        cased, lower = (_NGrams(texts, _LONGEST).ending for texts in (words, list(map(str.lower, words))))
        for hashes in (*cased, *lower):
            hashes.sort()
        counts = [grams.in_sorted(hashes) for grams, hashes in zip(self.grams, lower, strict=False)]
        likelihoods = self._likelihoods(counts, len(lower[0]))
        occurrences, known_start = self.cased.among(cased)
        columns = self.constant | {
            "in corpus": likelihoods[-1],
            "letters": likelihoods[0] / self.lower.lengths,
            "known start": known_start,
            "in words": np.log1p(occurrences),
            "in words, bare": np.log1p(self.bare.among(lower)[0]),
        }
        return np.column_stack([columns[name] for name in _PRIOR_WEIGHTS])

    def _likelihoods(self, counts: Sequence[np.ndarray], total: int) -> list[np.ndarray]:
        """Each token's log probability under character models of each order, each smoothed by the last."""
        chances = [(counts[0] + 0.05) / (total + 1)]
        for n in range(1, len(counts)):
            smoothed = (counts[n] + _SMOOTHING * n * chances[-1]) / (
                np.roll(counts[n - 1], 1) + _SMOOTHING * n
            )
            chances.append(np.where(self.lower.place >= n, smoothed, chances[-1]))
        return [np.add.reduceat(np.log(chance), self.lower.starts) for chance in chances]


class _Prefixes:
    """The beginnings of some texts, of every length."""

    def __init__(self, texts: Sequence[str]) -> None:
        grams = _NGrams([text[:_LONGEST] for text in texts], _LONGEST)
        self.lengths = grams.lengths
        self.owners = [np.flatnonzero(self.lengths > n) for n in range(_LONGEST)]
        self.lookups = [_Lookups(grams.ending[n][grams.starts[at] + n]) for n, at in enumerate(self.owners)]

    def among(self, substrings: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """How often each text occurs, and the share of it that its longest occurring beginning has."""
        whole, known = np.zeros(len(self.lengths)), np.zeros(len(self.lengths))
        for owners, lookups, hashes in zip(self.owners, self.lookups, substrings, strict=True):
            whole[owners] = counts = lookups.in_sorted(hashes)
            known[owners] += counts > 0
        return whole, known / self.lengths


def _regress(features: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, float]:
    """Logistic regression by Newton's method, with a Gaussian prior on the weights."""
    usual = np.array(list(_PRIOR_WEIGHTS.values()))
    if outcomes.all() or not outcomes.any():
        return usual, 0.0
    mean, scale = features.mean(axis=0), np.maximum(features.std(axis=0), 0.1)
    standard = np.column_stack([(features - mean) / scale, np.ones(len(features))])
    prior = np.append(usual * scale, np.log(outcomes.mean()))
    precision, weights = np.append(np.full(len(usual), _PRIOR_PRECISION), 0.01), prior.copy()
    for _ in range(15):
        chances = _logistic(standard @ weights)
        gradient = standard.T @ (outcomes - chances) - precision * (weights - prior)
        step = np.linalg.solve(
            (standard.T * (chances * (1 - chances))) @ standard + np.diag(precision), gradient
        )
        weights += step / max(1, np.abs(step).max())  # a full step can overshoot
    return weights[:-1] / scale, weights[-1] - mean @ (weights[:-1] / scale)


def _logistic(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(odds, -700, 30)))
