"""Moved models beside their original, on the same texts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.models.checkpoints import record
from vocabmove.models.checkpoints.source import ModelSource
from vocabmove.models.measuring.evaluation import Measurement, interval, listed_texts, measure
from vocabmove.models.running import scoring
from vocabmove.models.running.runner import Runner, open_runner, require_alike

if TYPE_CHECKING:
    import pandas as pd

SMALL_CHANGE = 0.05  # in the loss; for a sentence encoder, in the cosine


def compare(
    original: ModelSource,
    moved: Mapping[str, ModelSource],
    texts: Iterable[str],
    *,
    device: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`evaluate`'s result for the original and for each named model, a row each.

    `tokens_saved` and `loss_change` are fractions of the original's figures. `change_low` and `change_high`
    are a 95% interval from resampling the same texts for both, so that a hard text cancels out.
    For a sentence encoder, whose original is at distance 0, the change is the cosine distance itself.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: The models to compare with it, each under a name of your choice.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the choice of masked words, and for the bootstrap.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved")
    >>> models.compare(name, {"mean": moved}, ["Eat the croissant."])["tokens"].tolist()
    [6, 4]
    """
    import pandas as pd

    if not isinstance(moved, Mapping) or "original" in moved:
        raise VocabMoveError('Name the moved models, as in {"mean": folder}. The name "original" is taken.')
    comparison = _Comparison(original, texts, device, seed)
    rows = {"original": comparison.row(comparison.base)}
    for name, model in moved.items():
        rows[name] = comparison.row(comparison.measure(open_runner(model, device=device)))
    return pd.DataFrame(rows).T.infer_objects().rename_axis("model")


@dataclass(frozen=True, repr=False)
class Verdict:
    """Prints as a few plain sentences. `original` and `moved` are the two rows of `compare`."""

    original: pd.Series
    moved: pd.Series
    advice: str

    @property
    def tokens_saved(self) -> float:
        return float(self.moved["tokens_saved"])

    @property
    def loss_change(self) -> float:
        return float(self.moved["loss_change"])

    def __repr__(self) -> str:
        return "\n".join([self._length(), *self._loss(), f"Next: {self.advice}"])

    def _length(self) -> str:
        counts = f"{self.moved['tokens']:,} tokens against {self.original['tokens']:,}"
        if not self.tokens_saved:
            return f"The text is no shorter: {counts}."
        direction = "shorter" if self.tokens_saved > 0 else "longer"
        return f"The text is {abs(self.tokens_saved):.1%} {direction}: {counts}."

    def _loss(self) -> Iterable[str]:
        moved, change = self.moved, self.loss_change
        if "neighbours" in moved:
            yield f"Its embeddings have a mean cosine of {1 - change:.3f} with the original's."
            if not np.isnan(moved["neighbours"]):
                yield f"It finds {moved['neighbours']:.0%} of the same nearest neighbours."
        else:
            how = f"{abs(change):.1%} {'worse' if change > 0 else 'better'}" if change else "just as good"
            unit = str(moved.index[0]).replace("_", " ")
            yield f"The model is {how}: {moved.iloc[0]:.3f} {unit} against {self.original.iloc[0]:.3f}."
            if change and not moved["change_low"] * moved["change_high"] > 0:
                yield "These texts are too few to be sure of the direction."
        if moved["lost_bytes"] > self.original["lost_bytes"]:
            yield f"Its vocabulary loses {moved['lost_bytes']:,} of the {moved['bytes']:,} bytes."


def verdict(
    original: ModelSource, moved: ModelSource, texts: Iterable[str], *, device: str | None = None
) -> Verdict:
    """How much shorter the texts are, how much better or worse the model is, and what to try next.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: The model after the move.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved")
    >>> round(models.verdict(name, moved, ["Eat the croissant."]).tokens_saved, 2)
    0.33
    """
    comparison = _Comparison(original, texts, device, seed=0)
    runner = open_runner(moved, device=device)
    before, after = comparison.row(comparison.base), comparison.row(comparison.measure(runner))
    return Verdict(before, after, _advice(runner, before, after))


class _Comparison:
    def __init__(self, original: ModelSource, texts: Iterable[str], device: str | None, seed: int) -> None:
        require_count("seed", seed)
        self.texts, self.seed = listed_texts(texts), seed
        runner = open_runner(original, device=device)
        self.kind = runner.kind
        self.reference = scoring.embeddings(runner, self.texts) if runner.kind == "sentence" else None
        self.base = self.measure(runner)

    def measure(self, runner: Runner) -> Measurement:
        require_alike(self.kind, runner)
        return measure(runner, self.texts, self.reference, self.seed)

    def row(self, found: Measurement) -> pd.Series:
        (loss, size), base = found.by_text(), self.base.by_text()[0]
        above, below = (loss, size) if self.kind == "sentence" else (loss - base, base)
        row = found.summary(self.seed)
        row["tokens_saved"] = 1 - found.facts["tokens"] / max(self.base.facts["tokens"], 1)
        row["loss_change"] = float(above.sum() / below.sum())
        row["change_low"], row["change_high"] = interval(above[size > 0], below[size > 0], self.seed)
        return row


def _advice(moved: Runner, before: pd.Series, after: pd.Series) -> str:
    files = moved.source.files
    if after["lost_bytes"] - before["lost_bytes"] > after["bytes"] / 100:
        return "use a vocabulary that keeps all of this text, such as vm.fit(texts, like=original)."
    if after["tokens_saved"] <= 0:
        return "this vocabulary saves no tokens. If that was the aim, fit a larger one or use vm.extend."
    if after["loss_change"] <= SMALL_CHANGE:
        return "check it on your own task, and on the kind of text that the original was made for."
    if moved.kind == "causal" and record.method(files) not in (None, "fitted", "first-piece"):
        return 'move it again with method="auto" and a corpus of 50 KB or more, then run models.calibrate.'
    if not record.is_calibrated(files):
        return "run models.calibrate(moved, corpus, output), which trains only the vocabulary tensors."
    return "calibrate on more tokens, or stay nearer to the old vocabulary with vm.trim and vm.extend."
