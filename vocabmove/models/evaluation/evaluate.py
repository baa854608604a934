"""A model's loss on held-out text: alone, beside its original's, and word by word."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError, require_count, require_flag
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.evaluation.examples import Examples, TextsOrPairs, as_examples, non_empty
from vocabmove.models.evaluation.kinds import model_kind
from vocabmove.models.evaluation.run import Evaluation, any_read_only
from vocabmove.models.runtime.load import require_torch
from vocabmove.models.runtime.runner import original_of
from vocabmove.notebook.move_stats import outcomes_of

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    model: ModelSource,
    texts: TextsOrPairs,
    *,
    original: ModelSource | None = None,
    tokenizer: VocabularySource | None = None,
    window: int | None = None,
    continuations: bool = False,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
) -> pd.Series:
    """Score a model on texts that it was not fitted to. The first entry is the loss: lower is better.

    A causal model gets `bits_per_byte`, a masked model `bits_per_word` on masked whole words, and a sentence
    encoder the `cosine_distance` from its original's embeddings and the share of nearest `neighbours` kept.
    An encoder-decoder gets the `bits_per_byte` of its targets.
    `low` and `high` are a 95% bootstrap interval. `lost_bytes` were dropped or became the unknown token;
    each is charged at least 8 bits.

    A read-only model cannot write all of a text's tokens, so only continuations are scored: 30 words after
    each prompt of 80. Its result has `scored="continuations"`, and compares only with another that has.

    Args:
        model: A hub name, a folder, a result of `move_model` or `calibrate`, or a model in memory.
        texts: Each is scored on its own. `passages` makes a sample of a corpus. An encoder-decoder takes
            (text, target) pairs.
        original: The encoder to agree with. By default, the hub model that this one was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        window: The most tokens that the model reads at once. By default its context, up to 1,024; an
            encoder reads up to its own limit.
        continuations: Score any causal model as a read-only one is scored.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.
        seed: For the choice of masked words, and for the bootstrap.

    >>> models.evaluate("distilbert/distilgpt2", ["The bread is ready."])[["tokens", "bytes"]].tolist()
    [5, 19]
    """
    import pandas as pd

    require_torch()
    if window is not None:
        require_count("window", window, minimum=4)
    examples, source = as_examples(texts), open_checkpoint(model, tokenizer=tokenizer)
    require_flag("continuations", continuations)
    follows = any_read_only([source], examples.texts) or bool(continuations)
    evaluation = Evaluation(model_kind(source), examples, device, dtype, seed, window, continuations=follows)
    if evaluation.kind.metric == "cosine_distance":
        _, run = evaluation.run_all(original_of(source, original), source)
    elif original is None:
        run = evaluation.run(source)
    else:
        raise VocabMoveError("original= is for sentence encoders. For other models, use models.compare.")
    return pd.Series(evaluation.metrics(run), dtype=object)


def compare(
    original: ModelSource,
    moved: Mapping[str, ModelSource],
    texts: TextsOrPairs,
    *,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`evaluate`'s result for the original and for each named model, a row each.

    `tokens_saved` and `loss_change` are fractions of the original's figures. `change_low` and `change_high`
    are a 95% interval from resampling the same texts for both, so that a hard text cancels out.
    For a sentence encoder, whose original is at distance 0, the change is the cosine distance itself.
    If any of the models is read-only, all are scored on the same continuations.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: The models to compare with it, each under a name of your choice.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus. An
            encoder-decoder takes (text, target) pairs.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.
        seed: For the choice of masked words, and for the bootstrap.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> models.compare(name, {"mean": moved}, ["Eat the croissant."])["tokens"].tolist()
    [6, 4]
    """
    import pandas as pd

    require_torch()
    if not isinstance(moved, Mapping) or "original" in moved:
        raise VocabMoveError('Name the moved models, as in {"mean": folder}. The name "original" is taken.')
    examples, sources = as_examples(texts), [open_checkpoint(model) for model in (original, *moved.values())]
    follows = any_read_only(sources, examples.texts)
    evaluation = Evaluation(model_kind(sources[0]), examples, device, dtype, seed, continuations=follows)
    runs = evaluation.run_all(*sources)
    rows = [evaluation.metrics(run, baseline=runs[0]) for run in runs]
    return pd.DataFrame(rows, index=["original", *moved]).rename_axis("model")


def damage(
    original: ModelSource,
    moved: ModelSource,
    texts: Iterable[str],
    *,
    device: str | None = None,
    dtype: str | None = None,
) -> pd.DataFrame:
    """The bits per word before and after a move, with words grouped by the worst row among their new tokens.

    A bad row also misleads the model about the words near it, so this says where the loss lands, which is
    not quite what causes it. A read-only model writes no new token, so there the words of each continuation
    are grouped by the row of the token that ends its prompt.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: A folder that `move_model` wrote, since it holds the move.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> models.damage(name, moved, ["Eat the croissant."])["words"].to_dict()
    {'copied': 2, 'read again intact': 1}
    """
    import pandas as pd

    require_torch()
    examples, source = Examples(non_empty(texts, "texts")), open_checkpoint(moved)
    kind, move = model_kind(source), record.saved_move(source.files)
    if kind.name not in ("causal", "masked"):
        raise VocabMoveError(f"damage needs a causal or masked model, and this is a {kind.name} one.")
    if move is None:
        raise VocabMoveError("This model holds no record of a move. Pass a folder written by move_model.")
    sources = [open_checkpoint(original), source]
    follows = any_read_only(sources, examples.texts)
    old, new = Evaluation(kind, examples, device, dtype, continuations=follows).run_all(*sources)
    assert old.loss and new.loss
    outcomes = outcomes_of(move)
    ranks, names = outcomes.cat.codes.to_numpy(), outcomes.cat.categories
    words = [
        (ranks[after.ids].max() if after.ids else len(names) - 1, before.bits, after.bits)
        for before, after in zip(old.loss.words, new.loss.words, strict=True)
    ]
    groups = pd.DataFrame(words, columns=["rank", "original", "moved"]).groupby("rank")
    frame = groups.mean()
    frame.insert(0, "words", groups.size())
    frame["extra"] = frame["moved"] - frame["original"]
    return frame.set_axis(pd.Index(names[frame.index], name="worst row"))
