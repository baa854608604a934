"""Cutting text into passages, and ids into the windows that a model reads."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from vocabmove.corpora import as_texts
from vocabmove.errors import VocabMoveError, require_count
from vocabmove.vocabulary import Vocabulary

T = TypeVar("T")

UNSCORED = -1
SAMPLE_CHARACTERS = 8_000_000  # of a corpus, for counts and training; memory stays flat past this
PASSAGE_LENGTH = 1000
TRAINING_WINDOW = 128
VALIDATION_STEP = 10


class Window(NamedTuple):
    """What a model reads, and the id that it should predict at each position."""

    ids: list[int]
    targets: list[int]


def passages(texts: Iterable[str], *, total: int | None = None, length: int = PASSAGE_LENGTH) -> list[str]:
    """The texts run together, then cut between words into passages of up to `length` characters.

    With `total`, only about that many characters, from evenly spaced places.
    """
    require_count("length", length, minimum=1)
    if total is None:
        return list(_cut(texts, length))
    require_count("total", total, minimum=1)
    kept: list[str] = []
    step = 1
    for index, passage in enumerate(_cut(texts, length)):
        if index % step == 0:
            kept.append(passage)
            if len(kept) > 8 * (total // length + 1):
                kept, step = kept[::2], step * 2
    return spread(kept, -(-total * len(kept) // max(sum(map(len, kept)), 1)))


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced and in order."""
    count = min(count, len(items))
    return [items[(2 * place + 1) * len(items) // (2 * count)] for place in range(count)]


def sample(corpus: Iterable[str], *, length: int = PASSAGE_LENGTH) -> list[str]:
    """The passages that rows are fitted to."""
    found = passages(corpus, total=SAMPLE_CHARACTERS, length=length)
    if not found:
        raise VocabMoveError("The corpus is empty. Pass some text like that which the model will read.")
    return found


def set_aside(items: Sequence[T]) -> tuple[list[T], list[T]]:
    """Those to learn from, and every tenth to validate on. Moving and calibrating set the same ones aside."""
    first = min(VALIDATION_STEP, len(items)) - 1
    learn = [item for index, item in enumerate(items) if index % VALIDATION_STEP != first]
    return learn, list(items[first::VALIDATION_STEP])


def causal_windows(ids: Sequence[int], start: int, size: int, *, overlap: int = 0) -> list[Window]:
    """Windows that score each id once. Each opens with `start`, then up to `overlap` ids already scored."""
    windows, done = [], 0
    while done < len(ids):
        context = min(overlap, done)
        span = list(ids[done - context : done - context + size])
        windows.append(Window([start, *span[:-1]], [UNSCORED] * context + span[context:]))
        done += len(span) - context
    return windows


def training_windows(readings: Iterable[Sequence[int]], start: int, context: int) -> list[Window]:
    """The readings end to end, in windows of one size, so that batches need no padding."""
    return causal_windows(list(chain.from_iterable(readings)), start, min(TRAINING_WINDOW, context))


def count_tokens(readings: Iterable[Sequence[int]], size: int) -> np.ndarray:
    return np.bincount(np.fromiter(chain.from_iterable(readings), np.int64), minlength=size)


def ordinary_counts(vocabulary: Vocabulary, readings: Iterable[Sequence[int]]) -> np.ndarray:
    """The counts, with none for special tokens, whose rows are never learned."""
    return count_tokens(readings, len(vocabulary)) * [piece.role is None for piece in vocabulary.pieces]


def _cut(texts: Iterable[str], length: int) -> Iterator[str]:
    rest = ""
    for text in as_texts(texts):
        needs_break = rest and text and not rest[-1].isspace() and not text[0].isspace()
        rest += "\n" + text if needs_break else text
        at = 0
        while len(rest) - at > length:
            end = _last_gap(rest, at + length // 2, at + length)
            yield rest[at:end]
            at = end
        rest = rest[at:]
    if rest.strip():
        yield rest


def _last_gap(text: str, earliest: int, latest: int) -> int:
    """Just before a space, since most vocabularies attach a space to the next word."""
    gaps = (at for at in range(latest, earliest, -1) if text[at].isspace() and not text[at - 1].isspace())
    return next(gaps, latest)
