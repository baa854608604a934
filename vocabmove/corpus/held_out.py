"""Holding some of a corpus out, to measure on."""

from __future__ import annotations

from numbers import Real

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import Texts, as_texts, is_counts


def split_corpus(texts: Texts, *, held_out: float = 0.1) -> tuple[list[str], list[str]]:
    """The texts to fit on, and the last ones to measure on: as near `held_out` of the characters as can be.

    No text is cut or shuffled, so neighbouring lines of one document stay on one side.

    Args:
        texts: Strings, such as a list or the result of `read_corpus`.
        held_out: The share of the characters to hold out, between 0 and 1.

    >>> vm.split_corpus(["one", "two", "six", "ten"], held_out=0.25)
    (['one', 'two', 'six'], ['ten'])
    """
    if isinstance(held_out, bool) or not isinstance(held_out, Real) or not 0 < held_out < 1:
        raise VocabMoveError(f"held_out is a share between 0 and 1, such as 0.1, not {held_out!r}.")
    if is_counts(texts):
        raise VocabMoveError("Word counts have no last part to hold out. Pass the texts themselves.")
    everything = list(as_texts(texts))
    filled = [index for index, text in enumerate(everything) if text and not text.isspace()]
    if len(filled) < 2:
        raise VocabMoveError(
            f"Holding text out takes at least two texts, and this corpus has {len(filled)}. "
            "Cut it into lines or paragraphs first."
        )
    cut = filled[-1]
    missing = held_out * sum(map(len, everything)) - sum(map(len, everything[cut:]))
    while cut > filled[0] + 1 and missing > len(everything[cut - 1]) / 2:
        cut -= 1
        missing -= len(everything[cut])
    return everything[:cut], everything[cut:]
