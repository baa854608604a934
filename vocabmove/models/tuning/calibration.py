"""A short training run on the vocabulary tensors alone."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count, require_flag
from vocabmove._support.outputs import PathLike
from vocabmove.core.move import move
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.destination import (
    announce_interrupted,
    check_destination,
    interrupted_destination,
)
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource
from vocabmove.models.checkpoint.write import write_model
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.embeddings.change import Change
from vocabmove.models.embeddings.rows import untying_notes
from vocabmove.models.embeddings.teaching.budget import Budget, require_minutes
from vocabmove.models.embeddings.teaching.course import Course
from vocabmove.models.embeddings.teaching.head import has_linear_head
from vocabmove.models.runtime.load import require_torch
from vocabmove.models.runtime.passages import passages, sample
from vocabmove.models.runtime.runner import open_original, open_runner
from vocabmove.models.runtime.sampling import VALIDATION_STEP
from vocabmove.models.tuning.further import further_course
from vocabmove.models.tuning.keeping import Keeper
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
    freeze_old: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> CalibratedModel:
    """Train the vocabulary tensors with the rest of the model frozen, and write the result to `output`.

    After an extension only the new tokens are trained, and in a causal model's head their first pieces.
    A tenth of the corpus is set aside, and the state that does best on it is written: the starting one,
    if no other is better. An interrupt writes that state beside `output`, under another name.

    Args:
        model: A hub name, a folder, a result of `move_model`, or a model in memory. It is never changed.
        corpus: The texts to learn from.
        output: The folder to write.
        tokens: The most tokens to learn from.
        original: For a sentence encoder, the one to agree with. By default, the hub model it was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        keep_tied: Never untie a causal model's head from its input table, which would add parameters.
        freeze_old: Change only the rows of the tokens that the last move built.
        minutes: The most time to train for. Loading, validating and writing add a little.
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
    require_minutes(minutes)
    for name, flag in {"keep_tied": keep_tied, "freeze_old": freeze_old, "overwrite": overwrite}.items():
        require_flag(name, flag)
    with Budget("Calibrating", minutes) as budget:
        runner = open_runner(model, tokenizer=tokenizer, device=device)
        runner.require_kind("causal", "masked", "sentence", job="Calibrating")
        source = runner.source
        folder = check_destination(source, output, overwrite=overwrite)
        if original is not None and runner.kind != "sentence":
            raise VocabMoveError(
                f"original= is for sentence encoders. A {runner.kind} model learns from the text."
            )
        teacher = open_original(runner, original) if runner.kind == "sentence" else None
        found = _passages(corpus, passage_length(runner))
        objective = Objective(runner, teacher, found, int(tokens), int(seed))
        if not objective.validation or not objective.counts.any():
            raise VocabMoveError(
                "The corpus has too few words to both learn from and validate on. Pass more text."
            )
        keeper = Keeper(objective)
        spent = _train(
            keeper, found, int(tokens), budget, int(seed), keep_tied=keep_tied, freeze_old=freeze_old
        )

    interrupted = budget.interrupted
    notes = [_describe(keeper, spent, budget), *untying_notes(source, keeper.best)]
    facts = {
        "tokens": spent,
        "seed": int(seed),
        "interrupted": interrupted,
        "history": keeper.history,
    }
    if interrupted:
        folder = interrupted_destination(folder, spent)
    written = write_model(
        source,
        source.vocabulary,
        keeper.best,
        folder,
        record={"calibration": facts, "notes": notes},
        overwrite=overwrite,
    )
    if interrupted:
        announce_interrupted(folder, spent)
    return CalibratedModel(folder, tuple(keeper.history), interrupted, tuple(written["notes"]))


def _train(
    keeper: Keeper,
    found: list[str],
    tokens: int,
    budget: Budget,
    seed: int,
    *,
    keep_tied: bool,
    freeze_old: bool,
) -> int:
    """Train in the way that suits the model's last move, and return the number of tokens learned from."""
    runner, counts = keeper.objective.runner, keeper.objective.counts
    source, change = runner.source, _last_change(runner.source)
    extends = bool(len(change.taught)) and not change.replaces
    own_head = (
        runner.kind == "causal"
        and (not source.tied or (source.can_untie and not keep_tied))
        and not (extends and change.is_small and record.method(source.files) != "first-piece")
        and has_linear_head(runner)
    )
    run: Course | Training
    if extends and runner.kind == "causal":
        run = further_course(runner, change, tokens, budget, seed, own_head=own_head, freeze_old=freeze_old)
        start = partial(run.run, found)
    else:
        active = np.setdiff1d(np.flatnonzero(counts), change.fixed(freeze_old=freeze_old or extends))
        if not len(active):
            raise VocabMoveError(
                "The corpus holds no new token, and the old rows stay, so nothing can be trained."
            )
        run = Training(keeper, change, active, tokens, own_head=own_head, freeze_old=freeze_old)
        start = partial(run.run, budget)
    try:
        start()
        keeper.check(run.tables, run.spent)
    except KeyboardInterrupt:
        budget.interrupted = True
        with suppress(KeyboardInterrupt):  # a second interrupt skips this last check
            keeper.check(run.tables, run.spent)
    return run.spent


def _last_change(source: Checkpoint) -> Change:
    """The move that the folder records, or else one that changes nothing. After `noise` no row is old."""
    saved, vocabulary = record.saved_move(source.files), source.vocabulary
    if saved and saved.new.tokens == vocabulary.tokens and record.method(source.files) != "noise":
        return Change(saved)
    return Change(move(vocabulary, vocabulary))


def _passages(corpus: Iterable[str], length: int) -> list[str]:
    """Shorter passages for a corpus so small that a tenth of it could not otherwise be set aside."""
    found = sample(corpus, length=length)
    tenth = sum(map(len, found)) // VALIDATION_STEP
    return found if tenth >= length else passages(found, length=max(tenth, SHORTEST_PASSAGE))


def _describe(keeper: Keeper, spent: int, budget: Budget) -> str:
    before = keeper.history[0][1]
    kept, after = min(keeper.history, key=lambda check: check[1])
    ending = "Interrupted" if budget.interrupted else "Out of time" if budget.cut_short else "Finished"
    opening = f"{ending} after {spent:,} tokens."
    if after >= before:
        return f"{opening} No state was better on validation text than the start, so the rows are unchanged."
    return f"{opening} Validation loss went from {before:.3f} to {after:.3f}, kept at {kept:,} tokens."
