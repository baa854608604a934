"""How often each token is used."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice

import numpy as np

from vocabmove._support.progress import track
from vocabmove._support.texts import Texts, as_counts, as_texts, is_counts
from vocabmove.tokenizer.engine import Engine

TEXTS_PER_BATCH = 4096


def count_ids(
    readings: Collection[Collection[int]], size: int, repeats: Iterable[int] | None = None
) -> np.ndarray:
    """How often each of `size` ids occurs. `repeats` says how many times each reading counts."""
    ids = np.fromiter(chain.from_iterable(readings), np.int64)
    if repeats is None:
        return np.bincount(ids, minlength=size)
    uses = np.zeros(size, np.int64)  # bincount would add weights as floats, which lose large counts
    np.add.at(uses, ids, np.repeat(np.fromiter(repeats, np.int64), np.fromiter(map(len, readings), np.int64)))
    return uses


def uses_in_words(engine: Engine, counts: Mapping[str, int]) -> np.ndarray:
    """How often each id occurs when the model reads these counted words."""
    return count_ids(engine.segment(list(counts)), len(engine), counts.values())


def uses_in_texts(engine: Engine, texts: Texts) -> np.ndarray:
    """How often each id occurs when the texts are encoded, added tokens included."""
    if is_counts(texts):
        counts = as_counts(texts)
        return count_ids(engine.encode_all(list(counts)), len(engine), counts.values())
    uses, stream = np.zeros(len(engine), np.int64), iter(track(as_texts(texts), "Encoding", unit="text"))
    while batch := list(islice(stream, TEXTS_PER_BATCH)):
        uses += count_ids(engine.encode_all(batch), len(uses))
    return uses
