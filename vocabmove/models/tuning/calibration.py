"""A short training run on the vocabulary tensors alone."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove._support.outputs import PathLike
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoints.destination import check_destination
from vocabmove.models.checkpoints.source import ModelSource
from vocabmove.models.checkpoints.writing import write_model
from vocabmove.models.checkpoints.written import WrittenModel
from vocabmove.models.methods.rows import untying_notes
from vocabmove.models.running.loading import require_torch
from vocabmove.models.running.passages import passages, sample
from vocabmove.models.running.runner import open_original, open_runner
from vocabmove.models.running.sampling import VALIDATION_STEP
from vocabmove.models.tuning.objectives import Objective, passage_length
from vocabmove.models.tuning.training import Training

LEAST_TOKENS = 128
SHORTEST_PASSAGE = 20


@dataclass(frozen=True, repr=False)
class CalibratedModel(WrittenModel):
    """The result of `calibrate`. It can stand wherever a path can.

    `history` pairs the tokens learned from with the validation loss, at each check. The loss is in nats
    a token, or for a sentence encoder the cosine distance. The folder holds the state with the lowest.
    """

    history: tuple[tuple[int, float], ...]
    interrupted: bool
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n- ".join([f"CalibratedModel({self.folder.name!r})", *self.notes])


def calibrate(
    model: ModelSource,
    corpus: Iterable[str],
    output: PathLike,
    tokens: int = 65_536,
    *,
    original: ModelSource | None = None,
    tokenizer: VocabularySource | None = None,
    keep_tied: bool = False,
    device: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> CalibratedModel:
    """Train the vocabulary tensors with the rest of the model frozen, and write the result to `output`.

    A tenth of the corpus is set aside, and the state that does best on it is written: the starting one,
    if no other is better. An interrupt stops the training and still writes that state.

    Args:
        model: A hub name, a folder, a result of `move_model`, or a model in memory. It is never changed.
        corpus: The texts to learn from.
        output: The folder to write.
        tokens: The most tokens to learn from.
        original: For a sentence encoder, the one to agree with. By default, the hub model it was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        keep_tied: Never untie a causal model's head from its input table, which would add parameters.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the order of the text, and the choice of masked words.
        overwrite: Replace an earlier output.

    >>> pastry = vm.read_corpus("pastry")
    >>> result = models.calibrate("distilbert/distilgpt2", pastry, "tuned", 128, keep_tied=True)
    >>> result.history[-1][0]
    128
    """
    require_torch()
    require_count("tokens", tokens, minimum=LEAST_TOKENS)
    require_count("seed", seed)
    runner = open_runner(model, tokenizer=tokenizer, device=device)
    source = runner.source
    folder = check_destination(source, output, overwrite=overwrite)
    if original is not None and runner.kind != "sentence":
        raise VocabMoveError(
            f"original= is for sentence encoders. A {runner.kind} model learns from the text."
        )
    teacher = open_original(runner, original) if runner.kind == "sentence" else None
    objective = Objective(runner, teacher, _passages(corpus, passage_length(runner)), int(tokens), int(seed))
    if not objective.validation or not objective.counts.any():
        raise VocabMoveError(
            "The corpus has too few words to both learn from and validate on. Pass more text."
        )

    training = Training(objective, int(tokens), keep_tied=keep_tied)
    interrupted = False
    try:
        training.run()
    except KeyboardInterrupt:
        interrupted = True
        with suppress(KeyboardInterrupt):  # a second interrupt skips this last check
            training.check()

    notes = [_describe(training, interrupted), *untying_notes(source, training.best)]
    facts = {
        "tokens": int(tokens),
        "seed": int(seed),
        "interrupted": interrupted,
        "history": training.history,
    }
    record = write_model(
        source,
        source.vocabulary,
        training.best,
        folder,
        record={"calibration": facts, "notes": notes},
        overwrite=overwrite,
    )
    if interrupted:
        warnings.warn(notes[0], VocabMoveWarning, stacklevel=2)
    return CalibratedModel(folder, tuple(training.history), interrupted, tuple(record["notes"]))


def _passages(corpus: Iterable[str], length: int) -> list[str]:
    """Shorter passages for a corpus so small that a tenth of it could not otherwise be set aside."""
    found = sample(corpus, length=length)
    tenth = sum(map(len, found)) // VALIDATION_STEP
    return found if tenth >= length else passages(found, length=max(tenth, SHORTEST_PASSAGE))


def _describe(training: Training, interrupted: bool) -> str:
    before = training.history[0][1]
    spent, after = min(training.history, key=lambda check: check[1])
    opening = f"{'Interrupted' if interrupted else 'Finished'} after {training.spent:,} tokens."
    if after >= before:
        return f"{opening} No state was better on validation text than the start, so the rows are unchanged."
    return f"{opening} Validation loss went from {before:.3f} to {after:.3f}, kept at {spent:,} tokens."
