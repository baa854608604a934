"""How much a corpus uses each token, with each use discounted by how unlikely it is to recur."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import NamedTuple

import numpy as np

from vocabmove._support.memory import collector_paused
from vocabmove._support.texts import Texts, as_texts, is_counts
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.trainers.count import count_for, words_of_each
from vocabmove.trainers.drop_list import DropList
from vocabmove.trainers.token_counts import count_ids

# Past this, the counts of the tokens that matter are too high for one text to sway them.
_SAMPLE_CHARACTERS = 2**21
_LONGEST_TEXT = 10_000  # a longer one, such as a whole file, counts as several
_CAPITALISED = 0.6  # what a use in a capitalised word counts for, since names recur less


class EncodedWords(NamedTuple):
    """A corpus's distinct words: the text of each, how often it occurs, and its ids."""

    texts: Sequence[str]
    counts: np.ndarray
    ids: Sequence[Sequence[int]]


class Usage(NamedTuple):
    """One corpus under one vocabulary."""

    counts: Mapping[str, int]  # of its words, in the model's own spelling
    words: EncodedWords
    uses: np.ndarray  # of each token, discounted
    scale: float  # its weight for each of its tokens, so that a weight is a share whatever the length


def count_usage(
    vocabulary: Vocabulary,
    texts: Texts,
    weight: float,
    executor: Executor | None,
    *,
    with_repeats: bool,
    drop: DropList,
) -> Usage:
    """Count a corpus in one pass. Repeats are counted in its first texts; a mapping of counts shows none."""
    sample: list[str] = []
    if with_repeats and not is_counts(texts) and not vocabulary.markers.whole_words:
        rest = as_texts(texts)
        sample = list(_head(rest))
        if isinstance(texts, Iterator):
            texts = chain(sample, rest)
    counts = count_for(drop.hidden_from(vocabulary.backend), texts, executor).as_dict()
    if any(token["content"] == "<|startoftranscript|>" for token in vocabulary.backend.added_tokens):
        space = vocabulary.markers.space  # Whisper writes one before its first word too
        counts = {space + word: count for word, count in counts.items() if word[0] != space} | counts
    parts = (text[at : at + _LONGEST_TEXT] for text in sample for at in range(0, len(text), _LONGEST_TEXT))
    with collector_paused():
        words = _encode_words(vocabulary, counts)
        uses = _discounted_uses(vocabulary, words, count_repeats(vocabulary, list(_head(parts))))
    length = words.counts.astype(float) @ list(map(len, words.ids))
    return Usage(counts, words, uses, weight / max(length, 1))


def count_repeats(vocabulary: Vocabulary, texts: list[str]) -> np.ndarray:
    """For each token, its uses in a text that had used it already."""
    if not texts:
        return np.zeros(len(vocabulary), np.int64)
    # Encoding each distinct word once is quicker than encoding the texts.
    by_text = words_of_each(texts, vocabulary.backend.counting_spec())
    distinct = list(set(chain.from_iterable(by_text)))
    ids_of = dict(zip(distinct, vocabulary.backend.engine.segment(distinct), strict=True))
    encoded = [[id for word in words for id in ids_of[word]] for words in by_text]
    return count_ids(encoded, len(vocabulary)) - count_ids(list(map(set, encoded)), len(vocabulary))


def _encode_words(vocabulary: Vocabulary, counts: Mapping[str, int]) -> EncodedWords:
    markers = vocabulary.markers
    if markers.whole_words:  # an unlisted word is no use of the unknown token, which a word list may lack
        ids = [[vocabulary.ids[word]] if word in vocabulary.ids else [] for word in counts]
    else:
        ids = vocabulary.backend.engine.segment(list(counts))
    lead = "" if markers.space else " "
    texts = [lead + markers.to_bytes(word).decode(errors="replace") for word in counts]
    return EncodedWords(texts, np.fromiter(counts.values(), np.int64, len(counts)), ids)


def _discounted_uses(vocabulary: Vocabulary, words: EncodedWords, repeats: np.ndarray) -> np.ndarray:
    """A use counts for less in a capitalised word, as a repeat within one text, and beside a rarer token.

    A token that one article uses ten times is needed less than one that ten articles use once. And a word
    that loses its rarest token changes anyway, whether or not its other tokens stay.
    """
    uses = count_ids(words.ids, len(vocabulary), words.counts)
    if vocabulary.markers.whole_words:
        return uses
    ids = np.fromiter(chain.from_iterable(words.ids), np.int64)
    word = np.repeat(np.arange(len(words.texts)), list(map(len, words.ids)))
    rarest = np.full(len(words.texts), uses.max())
    np.minimum.at(rarest, word, uses[ids])
    worth = words.counts * np.where([text.lstrip()[:1].isupper() for text in words.texts], _CAPITALISED, 1)
    first_uses = np.maximum(uses - repeats, 1) / np.maximum(uses, 1)
    return np.bincount(ids, worth[word] * np.sqrt(first_uses[ids] * rarest[word] / uses[ids]), len(uses))


def _head(texts: Iterable[str]) -> Iterator[str]:
    size = 0
    for text in texts:
        yield text
        size += len(text) + 1
        if size >= _SAMPLE_CHARACTERS:
            return
