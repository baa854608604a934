"""Moved models beside their original, on the same texts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.evaluation.evaluation import measure, require_scorable
from vocabmove.models.evaluation.examples import TextsOrPairs, as_examples, general_texts, listed_texts
from vocabmove.models.evaluation.findings import Findings
from vocabmove.models.evaluation.report import Verdict, report
from vocabmove.models.evaluation.trial import Trial
from vocabmove.models.runtime.runner import open_runner, require_alike

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Verdict", "compare", "verdict"]


def compare(
    original: ModelSource,
    moved: Mapping[str, ModelSource],
    texts: TextsOrPairs,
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
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus. An
            encoder-decoder takes (text, target) pairs.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the choice of masked words, and for the bootstrap.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> models.compare(name, {"mean": moved}, ["Eat the croissant."])["tokens"].tolist()
    [6, 4]
    """
    import pandas as pd

    if not isinstance(moved, Mapping) or "original" in moved:
        raise VocabMoveError('Name the moved models, as in {"mean": folder}. The name "original" is taken.')
    require_count("seed", seed)
    examples = as_examples(texts)
    runner = open_runner(original, device=device)
    require_scorable(runner, examples)
    base = measure(runner, examples.texts, seed, targets=examples.seconds)
    found = {"original": base}
    for name, model in moved.items():
        del runner  # so that only one model is in memory
        runner = open_runner(model, device=device)
        require_alike(base.kind, runner)
        found[name] = measure(runner, examples.texts, seed, base, examples.seconds)
    rows = {}
    for name, one in found.items():
        saved = 1 - one.facts["tokens"] / max(base.facts["tokens"], 1)
        rows[name] = pd.Series(
            {**one.summary(seed), "tokens_saved": saved, **one.against(base, seed)}, dtype=object
        )
    return pd.DataFrame(rows).T.infer_objects().rename_axis("model")


def verdict(
    original: ModelSource,
    moved: ModelSource,
    texts: TextsOrPairs,
    *,
    queries: Iterable[str] | None = None,
    general: Iterable[str] | None = None,
    samples: int = 64,
    device: str | None = None,
    seed: int = 0,
) -> Verdict:
    """What a move gained, what it changed, and what to try next, in plain sentences and as attributes.

    Sizes and the cutting of texts need no torch. With torch, both models are also run and timed. The result
    says what it could not measure.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: The model after the move.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus. They may be
            pairs: (query, passage) for a cross-encoder or for question answering, and (text, target) for an
            encoder-decoder.
        queries: Searches of the texts, for a sentence encoder. A model that reads pairs gets each query
            with every text.
        general: Texts of the kind that the original was made for. By default, a small sample of English.
        samples: How many continuations of the texts a causal model writes. 0 skips that check.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the samples, the choice of masked words and the bootstrap.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> result = models.verdict(name, moved, ["Eat the croissant."], general=["It rained."], samples=0)
    >>> round(result.tokens_saved, 2), result.unchanged, result.job
    (0.33, 0.0, 'extend')
    """
    require_count("samples", samples)
    require_count("seed", seed)
    examples = as_examples(texts)
    searches = [] if queries is None else listed_texts(queries, "queries")
    other_texts = general_texts() if general is None else listed_texts(general, "general")
    old, new = open_checkpoint(original), open_checkpoint(moved)
    trial = Trial(old, examples, searches, other_texts, int(samples), int(seed))
    trial.require_alike(new)
    before = trial.run(old, device)
    return report(Findings(trial, old, new, before, trial.run(new, device, before)))
