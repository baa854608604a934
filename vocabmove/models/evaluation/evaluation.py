"""How well a model predicts held-out text, in units that can be compared across vocabularies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.evaluation import scores as scoring
from vocabmove.models.evaluation.examples import Examples, TextsOrPairs, as_examples
from vocabmove.models.evaluation.scores import Score
from vocabmove.models.runtime.runner import Runner, open_original, open_runner

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {
    "causal": "bits_per_byte",
    "masked": "bits_per_word",
    "sentence": "cosine_distance",
    "seq2seq": "bits_per_byte",
}
RESAMPLES = 1000
NEIGHBOURS = 5


def evaluate(
    model: ModelSource,
    texts: TextsOrPairs,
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
    An encoder-decoder gets the `bits_per_byte` of its targets.
    `low` and `high` are a 95% bootstrap interval. `lost_bytes` were dropped or became the unknown token;
    each is charged at least 8 bits.

    Args:
        model: A hub name, a folder, a result of `move_model` or `calibrate`, or a model in memory.
        texts: Each is scored on its own. `passages` makes a sample of a corpus. An encoder-decoder takes
            (text, target) pairs.
        original: The encoder to agree with. By default, the hub model that this one was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        window: The most tokens that the model reads at once. By default its context, up to 1,024.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the choice of masked words, and for the bootstrap.

    >>> models.evaluate("distilbert/distilgpt2", ["The bread is ready."])[["tokens", "bytes"]].tolist()
    [5, 19]
    """
    examples = as_examples(texts)
    require_count("seed", seed)
    if window is not None:
        require_count("window", window, minimum=4)
    runner = open_runner(model, tokenizer=tokenizer, device=device)
    require_scorable(runner, examples)
    if window is not None:
        if window > runner.positions:
            raise VocabMoveError(f"window={window} is more than this model's {runner.positions} positions.")
        runner.context = int(window)
    reference = None
    if runner.kind == "sentence":
        reference = measure(open_original(runner, original), examples.texts, seed)
    elif original is not None:
        raise VocabMoveError("original= is for sentence encoders. For other models, use models.compare.")
    return measure(runner, examples.texts, seed, reference, examples.seconds).summary(seed)


def require_scorable(runner: Runner, examples: Examples) -> None:
    if runner.kind not in MEASURES:
        raise VocabMoveError(
            "A classifier has no loss without labels. Use models.verdict, for its agreement."
        )
    if runner.kind == "seq2seq" and examples.seconds is None:
        raise VocabMoveError(
            "A seq2seq model is scored on (text, target) pairs. With no targets, use models.verdict."
        )
    if runner.kind != "seq2seq" and examples.seconds is not None:
        raise VocabMoveError(f"A {runner.kind} model is scored on single texts, and these are pairs.")


@dataclass(frozen=True)
class Measurement:
    kind: str
    scores: list[Score]
    facts: dict[str, float]
    vectors: np.ndarray  # a sentence encoder's embeddings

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

    def against(self, original: Measurement, seed: int) -> dict[str, float]:
        """The change in loss, with an interval from resampling the same texts for both models."""
        (loss, size), base = self.by_text(), original.by_text()[0]
        above, below = (loss, size) if self.kind == "sentence" else (loss - base, base)
        low, high = interval(above[size > 0], below[size > 0], seed)
        return {"loss_change": float(above.sum() / below.sum()), "change_low": low, "change_high": high}


def measure(
    runner: Runner,
    texts: Sequence[str],
    seed: int,
    original: Measurement | None = None,
    targets: Sequence[str] | None = None,
) -> Measurement:
    """A sentence encoder is held to its `original`, or else to itself. An encoder-decoder needs `targets`."""
    vocabulary, vectors = runner.vocabulary, np.zeros(0)
    extra: dict[str, float] = {}
    lost = 0 if runner.kind == "causal" else scoring.unread_bytes(vocabulary, texts)
    if runner.kind == "causal":
        scores, lost = scoring.score_causal(runner, texts)
    elif runner.kind == "masked":
        scores = [Score(text, bits, 1) for text, _, bits in scoring.masked_word_bits(runner, texts, seed)]
        extra = {"words": len(scores)}
    elif targets is not None:
        scores, lost_in_targets = scoring.score_targets(runner, texts, targets)
        lost += lost_in_targets
    else:
        vectors = scoring.embeddings(runner, texts)
        reference = vectors if original is None else original.vectors
        distances = np.maximum(1 - scoring.cosines(vectors, reference).astype(float), 0)
        scores = [Score(text, distance, 1) for text, distance in enumerate(distances)]
        extra = {"neighbours": _shared_neighbours(vectors, reference)}
    read = [*texts, *(targets or ())]
    tokens, size = sum(map(len, vocabulary.encode_batch(read))), sum(len(text.encode()) for text in read)
    facts = {"tokens": tokens, "bytes": size, "lost_bytes": lost, "texts": len(texts)}
    return Measurement(runner.kind, scores, extra | facts, vectors)


def interval(above: np.ndarray, below: np.ndarray, seed: int) -> tuple[float, float]:
    """The 95% bootstrap interval of sum(above) / sum(below). One observation has none."""
    if len(above) < 2:
        return np.nan, np.nan
    random = np.random.default_rng(seed)
    draws = (random.integers(len(above), size=len(above)) for _ in range(RESAMPLES))
    low, high = np.percentile([above[draw].sum() / below[draw].sum() for draw in draws], [2.5, 97.5])
    return float(low), float(high)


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
