"""The loss of each kind of model, in units that do not depend on its vocabulary."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.runtime.coverage import uncovered_bytes, undecodable_bytes
from vocabmove.models.runtime.encoder_inputs import (
    MASKED_PASSAGE,
    mask_words,
    scored_ids,
    truncated_windows,
)
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import Window, batches, causal_windows, special_ids_around, start_id

RAW_BITS = 8.0  # the least that a lost byte costs
LN_2 = math.log(2)
RESAMPLES = 1000
NEIGHBOURS = 5
TEXTS_AT_ONCE = 32


class Score(NamedTuple):
    """The loss on one text, or on one window of it, and its size in bytes, words or texts."""

    text: int
    loss: float
    size: float


class Word(NamedTuple):
    ids: list[int]
    bits: float


@dataclass(frozen=True)
class Loss:
    """One model's loss on some examples."""

    scores: list[Score]
    lost_bytes: int | None = None  # where that is not just the bytes that the vocabulary cannot read
    metrics: dict[str, Any] = field(default_factory=dict)  # reported beside the loss
    words: Sequence[Word] = ()  # a language model's, which are the same for every vocabulary
    embeddings: Any = None  # a sentence encoder's
    is_aligned: bool = False  # whether every vocabulary has the same scores' places, even inside a text

    def by_text(self) -> tuple[np.ndarray, np.ndarray]:
        """Each text's loss and size."""
        text, loss, size = np.array(self.scores).T
        return np.bincount(text.astype(int), loss), np.bincount(text.astype(int), size)

    def mean(self, seed: int) -> tuple[float, float, float]:
        """The loss per unit of size, and its 95% interval."""
        _, loss, size = np.array(self.scores).T
        return bootstrap(loss[size > 0], size[size > 0], seed)

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """The losses and sizes that pair with another model's."""
        _, loss, size = np.array(self.scores).T
        return (loss, size) if self.is_aligned else self.by_text()

    def change(self, baseline: Loss, seed: int) -> tuple[float, float, float]:
        """The rise as a share of the baseline's loss, and its paired 95% interval."""
        if self.embeddings is not None:  # the baseline is at distance 0
            return self.mean(seed)
        (loss, size), (before, _) = self.units(), baseline.units()
        return bootstrap((loss - before)[size > 0], before[size > 0], seed)


def causal_loss(runner: Runner, examples: Examples, seed: int, baseline: Loss | None) -> Loss:
    """Bits and bytes for each window, so that one long text still has an interval."""
    vocabulary, start = runner.vocabulary, start_id(runner.vocabulary)
    encoded = [vocabulary.backend.engine.locate(text) for text in examples.texts]
    windows = [_scoring_windows(runner, ids, start) for ids, _ in encoded]
    all_bits = iter(token_bits(runner, list(chain(*windows))))
    scores, words, all_lost = [], [], 0
    for index, (text, (ids, offsets), group) in enumerate(zip(examples.texts, encoded, windows, strict=True)):
        bits = [next(all_bits) for _ in group] or [np.zeros(0)]
        words += _words(text, ids, offsets, np.concatenate(bits))
        size, lost = len(text.encode()), undecodable_bytes(vocabulary, text, ids)
        totals = np.array([part.sum() for part in bits])
        widths = [sum(len(vocabulary.pieces[id].spaced) or 1 for id in scored_ids(each)) for each in group]
        shares = np.array(widths or [1]) / (sum(widths) or 1)
        totals = totals + shares * lost_bits(lost, size, totals.sum())
        scores += [Score(index, *pair) for pair in zip(totals, size * shares, strict=True)]
        all_lost += lost
    return Loss(scores, all_lost, words=words)


def masked_loss(runner: Runner, examples: Examples, seed: int, baseline: Loss | None) -> Loss:
    """Bits and masked words for each text."""
    windows, masked = [], []
    for index, text in enumerate(examples.texts):
        for passage in passages([text], length=MASKED_PASSAGE):
            more_windows, more_words = mask_words(runner, passage, seed)
            windows += more_windows
            masked += [(index, word) for word in more_words]
    if not masked:
        raise VocabMoveError("The texts hold no words to mask.")
    bits = chain(*token_bits(runner, windows))
    # A lost byte costs a blind guess at a whole token, which is more than a model would spend on it.
    price = max(RAW_BITS, math.log2(len(runner.vocabulary)))
    words = [Word(ids, sum(next(bits) for _ in ids) + price * lost) for _, (ids, lost) in masked]
    texts, count = [index for index, _ in masked], len(examples.texts)
    totals, sizes = np.bincount(texts, [word.bits for word in words], count), np.bincount(texts, None, count)
    return Loss(list(map(Score, range(count), totals, sizes)), metrics={"words": len(words)}, words=words)


def seq2seq_loss(runner: Runner, examples: Examples, seed: int, baseline: Loss | None) -> Loss:
    """Bits and bytes for each text's target."""
    vocabulary, targets = runner.vocabulary, examples.second_texts or []
    (before, after), encoded, groups = special_ids_around(vocabulary), vocabulary.encode_batch(targets), []
    for source, ids in zip(truncated_windows(runner, examples.texts), encoded, strict=True):
        windows = _scoring_windows(runner, before + ids + after, runner.decoder_start)
        groups.append([window._replace(encoder_ids=source.ids) for window in windows])
    all_bits = iter(token_bits(runner, list(chain(*groups))))
    scores, all_lost = [], uncovered_bytes(vocabulary, examples.texts)
    for index, (target, ids, group) in enumerate(zip(targets, encoded, groups, strict=True)):
        bits, size = sum(next(all_bits).sum() for _ in group), len(target.encode())
        lost = undecodable_bytes(vocabulary, target, ids)
        scores.append(Score(index, bits + lost_bits(lost, size, bits), max(size, 1)))
        all_lost += lost
    return Loss(scores, all_lost)


def embedding_loss(runner: Runner, examples: Examples, seed: int, baseline: Loss | None) -> Loss:
    """Each text's cosine distance from the baseline's embedding of it."""
    vectors = embed(runner, examples.texts)
    reference = vectors if baseline is None else baseline.embeddings
    if vectors.shape != reference.shape:
        raise VocabMoveError("The embeddings differ in width, so one model was not moved from the other.")
    distances = np.maximum(1 - (vectors * reference).sum(1).astype(float), 0)
    scores = [Score(index, distance, 1) for index, distance in enumerate(distances)]
    return Loss(scores, metrics={"neighbours": _shared_neighbours(vectors, reference)}, embeddings=vectors)


def token_bits(runner: Runner, windows: Sequence[Window], masked: Sequence[int] = ()) -> list[np.ndarray]:
    """For each window, the bits spent on each of its scored tokens. The masked ids get no probability."""
    order = sorted(range(len(windows)), key=lambda index: len(windows[index].ids))  # for less padding
    groups = batches([windows[index] for index in order])
    parts = [np.zeros(0)]
    for batch in track(groups, "Scoring", unit="batch"):
        targets = chain(*map(scored_ids, batch))
        parts += [
            bits_of(each, list(islice(targets, len(each))), masked) for each in runner.logit_chunks(batch)
        ]
    bits = np.concatenate(parts)
    ends = np.cumsum([len(scored_ids(windows[index])) for index in order])
    by_window = dict(zip(order, np.split(bits, ends), strict=False))
    return [by_window[index] for index in range(len(windows))]


def bits_of(logits: Any, targets: Sequence[int], masked: Sequence[int]) -> np.ndarray:
    """The bits that each row of logits spends on its target."""
    import torch

    hidden, wanted = (torch.tensor(ids, dtype=torch.long, device=logits.device) for ids in (masked, targets))
    logits = logits.float().index_fill(1, hidden, -math.inf) if masked else logits.float()
    return to_numpy(torch.nn.functional.cross_entropy(logits, wanted, reduction="none")).astype(float) / LN_2


def embed(runner: Runner, texts: Sequence[str], method: str = "encode") -> np.ndarray:
    """A unit vector for each text: by that method of sentence-transformers, if it is one of its models."""
    if runner.sentence_transformer is None:
        groups = track(batches(truncated_windows(runner, texts)), "Embedding", unit="batch")
        return np.concatenate([to_numpy(runner.embed([window.ids for window in batch])) for batch in groups])
    encode = partial(getattr(runner.sentence_transformer, method), batch_size=4, show_progress_bar=False)
    starts = track(range(0, len(texts), TEXTS_AT_ONCE), "Embedding", unit="batch")
    parts = [to_numpy(encode(texts[at : at + TEXTS_AT_ONCE], convert_to_tensor=True)) for at in starts]
    vectors = np.concatenate(parts)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def to_numpy(output: Any) -> np.ndarray:
    """A model's output tensor in float32, whatever its dtype and device."""
    values = output.detach().float().cpu().numpy()
    if not np.isfinite(values).all():
        raise VocabMoveError(
            "The model's output is not a finite number. Try dtype='float32', or check its weights for NaN."
        )
    return values


def _scoring_windows(runner: Runner, ids: list[int], start: int) -> list[Window]:
    return causal_windows(ids, start, runner.context, overlap=runner.context // 4)


def _words(text: str, ids: list[int], offsets: Sequence[tuple[int, int]], bits: np.ndarray) -> list[Word]:
    """Each word takes the tokens that start in it, or in the white space before it."""
    starts = [word.start() for word in re.finditer(r"\s*\S+", text)]
    bounds = np.searchsorted([start for start, _ in offsets], [*starts, len(text)])
    return [Word(ids[a:b], float(bits[a:b].sum())) for a, b in pairwise(bounds)]


def lost_bits(lost: int, size: int, bits: float) -> float:
    """A lost byte costs no less than a kept one, so that losing text cannot look like predicting it."""
    return lost * max(RAW_BITS, bits / (size - lost) if lost < size else 0)


def bootstrap(above: np.ndarray, below: np.ndarray, seed: int) -> tuple[float, float, float]:
    """sum(above) / sum(below), and its 95% percentile interval. One observation has none."""
    ratio, random = float(above.sum() / below.sum()), np.random.default_rng(seed)
    if len(above) < 2:
        return ratio, np.nan, np.nan
    draws = (random.integers(len(above), size=len(above)) for _ in range(RESAMPLES))
    low, high = np.percentile([above[draw].sum() / below[draw].sum() for draw in draws], [2.5, 97.5])
    return ratio, float(low), float(high)


def _shared_neighbours(vectors: np.ndarray, reference: np.ndarray) -> float:
    count = min(NEIGHBOURS, (len(vectors) - 1) // 2)  # all the others would agree whatever the model did
    if not count:
        return np.nan

    def nearest(space: np.ndarray, text: int) -> set[int]:
        similarity = space @ space[text]
        similarity[text] = -np.inf
        return set(np.argsort(-similarity, kind="stable")[:count].tolist())

    shared = [len(nearest(vectors, text) & nearest(reference, text)) for text in range(len(vectors))]
    return float(np.mean(shared) / count)
