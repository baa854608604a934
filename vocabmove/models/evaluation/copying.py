"""Whether a model can repeat a passage of its prompt, which a low loss does not show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vocabmove.models.evaluation.continuations import WORD, Split, score
from vocabmove.models.evaluation.losses import bootstrap
from vocabmove.models.evaluation.token_diff import VocabularyDiff
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import spread

# Nothing may be trained in this format.
FRAME = "Passage: {}\nThe same passage, word for word:"
PASSAGES = 12
FEWEST = 3  # passages that can show harm
WORDS = 50
CHARACTERS = 400  # enough for those words
LIMIT = 0.05  # a larger fall in the share counts as harm


class Repeat(NamedTuple):
    """For each token of a repeated passage, its width in bytes and the bits spent on it."""

    widths: np.ndarray
    bits: np.ndarray


class Copying(NamedTuple):
    """The shares of the original's tokens that each model copies, and the 95% interval of the change."""

    before: float
    after: float
    low: float
    high: float
    passages: int

    @property
    def is_worse(self) -> bool:
        return self.passages >= FEWEST and self.before - self.after > LIMIT and self.high < 0


def passages_to_copy(texts: Sequence[str], vocabulary: VocabularyDiff) -> list[str]:
    """Evenly spaced ones, among those that the move tokenizes differently if there are any."""
    candidates = spread(passages(texts, length=CHARACTERS), 100 * PASSAGES)
    found = list(dict.fromkeys("".join(WORD.findall(each)[:WORDS]).strip() for each in candidates))
    found = [each for each in found if each]
    diffs = vocabulary.tokenize([f" {each}" for each in found])
    return spread([each for each, diff in zip(found, diffs, strict=True) if not diff.same] or found, PASSAGES)


def repeats(runner: Runner, texts: Sequence[str]) -> list[Repeat]:
    pieces = runner.vocabulary.pieces
    found = score(runner, [Split(FRAME.format(text), f" {text}") for text in texts])
    return [Repeat(np.array([len(pieces[id].spaced) or 1 for id in ids]), bits) for _, ids, bits in found]


def compare_repeats(old: Sequence[Repeat], new: Sequence[Repeat], seed: int) -> Copying | None:
    counts = [(*_copied(a, b), len(a.bits)) for a, b in zip(old, new, strict=True) if len(a.bits)]
    if not counts:
        return None
    before, after, sizes = np.array(counts).T
    _, low, high = bootstrap(after - before, sizes, seed)
    return Copying(float(before.sum() / sizes.sum()), float(after.sum() / sizes.sum()), low, high, len(sizes))


def _copied(original: Repeat, moved: Repeat) -> tuple[int, int]:
    """For each model, how many of the original's tokens lie in a span that gets over half the probability.

    Both are judged on the same spans. Token by token, the original would get a word's easy endings right
    even where it missed the word, and a model that writes the word at once would not.
    """
    if not len(moved.bits):
        return int((original.bits < 1).sum()), 0
    # Scaled to one length, in case either vocabulary drops some bytes.
    old = np.cumsum([0, *original.widths]) * moved.widths.sum()
    new = np.cumsum([0, *moved.widths]) * original.widths.sum()
    first, last, after = _covering(moved, new, old[:-1], old[1:])
    return _covering(original, old, new[first], new[last])[2], after


def _covering(
    repeat: Repeat, bounds: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The runs of its tokens that cover these spans, and how many of the runs are copied."""
    first, last = np.searchsorted(bounds, starts, "right") - 1, np.searchsorted(bounds, ends)
    spent = np.cumsum([0.0, *repeat.bits])
    return first, last, int((spent[last] - spent[first] < 1).sum())
