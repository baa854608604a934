"""A short training run on the vocabulary tensors alone."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vocabmove.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove.models.checkpoints.checking import check_destination
from vocabmove.models.checkpoints.writing import write_model
from vocabmove.models.measuring import windows
from vocabmove.models.measuring.evaluation import open_original
from vocabmove.models.measuring.running import open_runner, require_torch
from vocabmove.models.methods.rows import untying_notes
from vocabmove.models.tuning.objectives import Objective, passage_length
from vocabmove.models.tuning.training import Training
from vocabmove.outputs import PathLike

LEAST_TOKENS = 128
SHORTEST_PASSAGE = 20


@dataclass(frozen=True, repr=False)
class CalibratedModel:
    """A written model. It can stand wherever a path can.

    `history` pairs the tokens learned from with the validation loss, at each check. The loss is in nats
    a token, or for a sentence encoder the cosine distance. The folder holds the state with the lowest.
    """

    folder: Path
    history: tuple[tuple[int, float], ...]
    interrupted: bool
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)  # from_pretrained calls str() on its argument

    def __repr__(self) -> str:
        return "\n- ".join([f"CalibratedModel({self.folder.name!r})", *self.notes])


def calibrate(
    model: Any,
    corpus: Iterable[str],
    output: PathLike,
    tokens: int = 65_536,
    *,
    original: Any = None,
    tokenizer: Any = None,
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
    passages = _passages(corpus, passage_length(runner))
    objective = Objective(runner, teacher, passages, int(tokens), int(seed))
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
    found = windows.sample(corpus, length=length)
    tenth = sum(map(len, found)) // windows.VALIDATION_STEP
    return found if tenth >= length else windows.passages(found, length=max(tenth, SHORTEST_PASSAGE))


def _describe(training: Training, interrupted: bool) -> str:
    before = training.history[0][1]
    spent, after = min(training.history, key=lambda check: check[1])
    opening = f"{'Interrupted' if interrupted else 'Finished'} after {training.spent:,} tokens."
    if after >= before:
        return f"{opening} No state was better on validation text than the start, so the rows are unchanged."
    return f"{opening} Validation loss went from {before:.3f} to {after:.3f}, kept at {spent:,} tokens."
