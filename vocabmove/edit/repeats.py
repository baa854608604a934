"""Counting a corpus for a trim: its words, and how often each token comes again within one text.

A token that one article uses ten times is less likely to be needed than one that ten articles use once.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from itertools import chain

import numpy as np

from vocabmove._support.memory import collector_paused
from vocabmove._support.texts import Texts, as_texts, is_counts
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.stages import words_of_each
from vocabmove.trainers.count import count_for
from vocabmove.trainers.token_counts import count_ids

# Past this, the counts of the tokens that matter are too high for one text to sway them.
STUDIED_CHARACTERS = 2**21
LONGEST_TEXT = 10_000  # a longer one, such as a whole file, counts as several


def count_with_repeats(
    vocabulary: Vocabulary, texts: Texts, executor: Executor | None, *, needs_repeats: bool
) -> tuple[dict[str, int], np.ndarray]:
    """The word counts, and each token's repeats in the first texts. A mapping of counts shows none."""
    studied: list[str] = []
    if needs_repeats and not is_counts(texts) and not vocabulary.markers.whole_words:
        rest = as_texts(texts)
        studied = list(_first(rest))
        if isinstance(texts, Iterator):
            texts = chain(studied, rest)
    counts = count_for(vocabulary.backend, texts, executor).as_dict()
    starts = ((text, at) for text in studied for at in range(0, len(text), LONGEST_TEXT))
    pieces = list(_first(text[at : at + LONGEST_TEXT] for text, at in starts))
    return counts, _repeats(vocabulary, pieces)


@collector_paused()
def _repeats(vocabulary: Vocabulary, texts: list[str]) -> np.ndarray:
    """Reading each distinct word once is quicker than encoding the texts."""
    by_text = words_of_each(texts, vocabulary.backend.counting_spec())
    distinct = list(set(chain.from_iterable(by_text)))
    ids_of = dict(zip(distinct, vocabulary.backend.engine.segment(distinct), strict=True))
    readings = [[id for word in words for id in ids_of[word]] for words in by_text]
    return count_ids(readings, len(vocabulary)) - count_ids(list(map(set, readings)), len(vocabulary))


def _first(texts: Iterable[str]) -> Iterator[str]:
    size = 0
    for text in texts:
        yield text
        size += len(text) + 1
        if size >= STUDIED_CHARACTERS:
            return
