"""How well a model predicts held-out text, in units that can be compared across vocabularies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import as_texts
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoints.source import ModelSource
from vocabmove.models.running import scoring
from vocabmove.models.running.runner import Runner, open_original, open_runner
from vocabmove.models.running.scoring import Score

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {"causal": "bits_per_byte", "masked": "bits_per_word", "sentence": "cosine_distance"}
RESAMPLES = 1000
NEIGHBOURS = 5


def evaluate(
    model: ModelSource,
    texts: Iterable[str],
    *,
    original: ModelSource | None = None,
    tokenizer: VocabularySource | None = None,
    window: int | None = None,
    device: str | None = None,
    seed: int = 0,
) -> pd.Series:
    """Score a model on texts that it was not fitted to. The first entry is the loss: lower is better.

    A causal model gets `bits_per_byte`, a masked model `bits_per_word` on masked whole words, and a sentence
    encoder the `cosine_distance` from its original's embeddings and the share of nearest `neighbours` kept.
    `low` and `high` are a 95% bootstrap interval. `lost_bytes` were dropped or became the unknown token;
    each is charged at least 8 bits.

    Args:
        model: A hub name, a folder, a result of `move_model` or `calibrate`, or a model in memory.
        texts: Each is scored on its own. `passages` makes a sample of a corpus.
        original: The encoder to agree with. By default, the hub model that this one was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        window: The most tokens that the model reads at once. By default its context, up to 1,024.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the choice of masked words, and for the bootstrap.

    >>> models.evaluate("distilbert/distilgpt2", ["The bread is ready."])[["tokens", "bytes"]].tolist()
    [5, 19]
    """
    listed = listed_texts(texts)
    require_count("seed", seed)
    if window is not None:
        require_count("window", window, minimum=4)
    runner = open_runner(model, tokenizer=tokenizer, device=device)
    if window is not None:
        if window > runner.positions:
            raise VocabMoveError(f"window={window} is more than this model's {runner.positions} positions.")
        runner.context = int(window)
    reference = None
    if runner.kind == "sentence":
        reference = scoring.embeddings(open_original(runner, original), listed)
    elif original is not None:
        raise VocabMoveError("original= is for sentence encoders. For other models, use models.compare.")
    return measure(runner, listed, reference, seed).summary(seed)


@dataclass(frozen=True)
class Measurement:
    kind: str
    scores: list[Score]
    facts: dict[str, float]

    def by_text(self) -> tuple[np.ndarray, np.ndarray]:
        """Each text's loss and size."""
        text, loss, size = np.array(self.scores).T
        return np.bincount(text.astype(int), loss), np.bincount(text.astype(int), size)

    def summary(self, seed: int) -> pd.Series:
        import pandas as pd

        # A long text counts as its windows, so that one text alone still has an interval.
        loss, size = np.array(self.scores).T[1:] if self.kind == "causal" else self.by_text()
        low, high = interval(loss[size > 0], size[size > 0], seed)
        values = {MEASURES[self.kind]: float(loss.sum() / size.sum()), "low": low, "high": high}
        return pd.Series(values | self.facts, dtype=object)


def measure(runner: Runner, texts: Sequence[str], reference: np.ndarray | None, seed: int) -> Measurement:
    """`reference` has the original's embeddings of the texts, for a sentence encoder."""
    runner.require_kind(*MEASURES, job="Scoring texts")
    vocabulary = runner.vocabulary
    extra: dict[str, float] = {}
    if runner.kind == "causal":
        scores, lost = scoring.score_causal(runner, texts)
    else:
        unread = (text[at] for text in texts for at in scoring.unread_characters(vocabulary, text))
        lost = len("".join(unread).encode())
        if reference is None:
            scores = [Score(text, bits, 1) for text, _, bits in scoring.masked_word_bits(runner, texts, seed)]
            extra = {"words": len(scores)}
        else:
            vectors = scoring.embeddings(runner, texts)
            distances = np.maximum(1 - scoring.cosines(vectors, reference).astype(float), 0)
            scores = [Score(text, distance, 1) for text, distance in enumerate(distances)]
            extra = {"neighbours": _shared_neighbours(vectors, reference)}
    tokens, size = sum(map(len, vocabulary.encode_batch(texts))), sum(len(text.encode()) for text in texts)
    facts = {"tokens": tokens, "bytes": size, "lost_bytes": lost, "texts": len(texts)}
    return Measurement(runner.kind, scores, extra | facts)


def interval(above: np.ndarray, below: np.ndarray, seed: int) -> tuple[float, float]:
    """The 95% bootstrap interval of sum(above) / sum(below). One observation has none."""
    if len(above) < 2:
        return np.nan, np.nan
    random = np.random.default_rng(seed)
    draws = (random.integers(len(above), size=len(above)) for _ in range(RESAMPLES))
    low, high = np.percentile([above[draw].sum() / below[draw].sum() for draw in draws], [2.5, 97.5])
    return float(low), float(high)


def listed_texts(texts: Iterable[str]) -> list[str]:
    listed = [text for text in as_texts(texts) if text]
    if not listed:
        raise VocabMoveError("There is no text to score. Pass some held-out texts.")
    return listed


def _shared_neighbours(vectors: np.ndarray, reference: np.ndarray) -> float:
    count = min(NEIGHBOURS, (len(vectors) - 1) // 2)  # all the others would agree whatever the model did
    if not count:
        return np.nan

    def nearest(space: np.ndarray, text: int) -> set[int]:
        closeness = space @ space[text]
        closeness[text] = -np.inf
        return set(np.argsort(-closeness, kind="stable")[:count].tolist())

    shared = [len(nearest(vectors, text) & nearest(reference, text)) for text in range(len(vectors))]
    return float(np.mean(shared) / count)
