"""Train the embeddings of a model that is already written."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.outputs import PathLike
from vocabmove.core.move import move
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.destination import (
    check_destination,
)
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.write import write_folder
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.embeddings.change import Change, each_matrix, head_of
from vocabmove.models.embeddings.methods import notes_on, recorded_method, why_no_untied_head
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import MOST_EPOCHS
from vocabmove.models.embeddings.training.distillation import distil
from vocabmove.models.embeddings.training.finetuning import finetune
from vocabmove.models.embeddings.training.head.stage import has_linear_head
from vocabmove.models.embeddings.training.loop import Trained
from vocabmove.models.embeddings.training.resources import passes_a_minute
from vocabmove.models.embeddings.training.schedule import schedule_for
from vocabmove.models.runtime.encoder_inputs import MASKED_PASSAGE
from vocabmove.models.runtime.load import require_torch
from vocabmove.models.runtime.passages import PASSAGE_LENGTH, passages, sample
from vocabmove.models.runtime.runner import Runner, open_original
from vocabmove.models.runtime.sampling import VALIDATION_STEP

RESUMED_RATE = 0.6  # of the usual learning rate, for embeddings that have been trained before
USUAL_TOKENS, LEAST_TOKENS = 65_536, 128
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
    tokens: int | None = None,
    *,
    original: ModelSource | None = None,
    tokenizer: VocabularySource | None = None,
    keep_tied: bool = False,
    freeze_old: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> CalibratedModel:
    """Train the embeddings with the rest of the model frozen, and write the result to `output`.

    After an extension only the new tokens are trained, and in a causal model's head their first pieces.
    A tenth of the corpus is set aside, and the state that does best on it is written: the starting one,
    if no other is better. An interrupt writes that state beside `output`, under another name.

    Args:
        model: A hub name, a folder, a result of `move_model`, or a model in memory. It is never changed.
        corpus: The texts to learn from.
        output: The folder to write.
        tokens: The most tokens to learn from. By default 65,536, or as many as `minutes` allows.
        original: For a sentence encoder, the one to agree with. By default, the hub model it was moved from.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        keep_tied: Never untie a causal model's head from its embeddings, which would add parameters.
        freeze_old: Change only the embeddings of the tokens that the last move built.
        minutes: How long to train for, unless `tokens` ends the run first. Loading and writing come on top.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What the model runs in, such as "bfloat16". By default as it is stored, where that is faster.
        seed: For the order of the text, and the choice of masked words.
        overwrite: Replace an earlier output.

    >>> pastry = vm.read_corpus("pastry")
    >>> result = models.calibrate("distilbert/distilgpt2", pastry, "tuned", 128, keep_tied=True)
    >>> result.history[-1][0]
    128
    """
    if tokens is not None:
        require_count("tokens", tokens, minimum=LEAST_TOKENS)
    config = TrainingConfig(dtype, device, minutes, seed, keep_tied, freeze_old)
    require_torch()
    checkpoint = open_checkpoint(model, tokenizer=tokenizer)
    folder, plan = check_destination(checkpoint, output, overwrite=overwrite), plan_folder(checkpoint)
    runner = Runner(checkpoint, device, dtype)
    runner.require_kind("causal", "masked", "sentence", job="Calibrating")
    if original is not None and runner.kind != "sentence":
        raise VocabMoveError(
            f"original= is for sentence encoders. A {runner.kind} model learns from the text."
        )
    teacher = open_original(runner, original) if runner.kind == "sentence" else None

    passes = passes_a_minute(checkpoint, config) * minutes if minutes else 0
    texts = _passages(corpus, runner, tokens or passes)
    trained = _train(runner, texts, int(tokens or (0 if minutes else USUAL_TOKENS)), passes, config, teacher)

    notes = [trained.summary("the start"), *notes_on(checkpoint, trained.embeddings)]
    facts = {"calibration": trained.record() | {"seed": config.seed}, "notes": notes}
    folder, notes = write_folder(
        plan, trained.embeddings, folder, facts, overwrite=overwrite, interrupted=trained.interrupted
    )
    return CalibratedModel(folder, tuple(trained.history), trained.interrupted, tuple(notes))


def _train(
    runner: Runner,
    texts: list[str],
    tokens: int,
    passes: float,
    config: TrainingConfig,
    teacher: Runner | None,
) -> Trained:
    """An extended causal model still holds its original, and is distilled further. Others are fine-tuned.

    Without `tokens`, the run is planned to last for `passes`.
    """
    checkpoint, change = runner.source, _last_change(runner.source)
    if read_only := record.read_only_tokens(checkpoint.files):
        if not (change.extends and read_only.keys() >= set(change.trainable.tolist())):
            raise VocabMoveError(
                "A model with read-only tokens is calibrated right after the move that added them, and this "
                "one has been moved since. Calibrate that earlier folder, and then move the result."
            )
        config = replace(config, read_only=True)
    method = recorded_method(record.read_record(checkpoint.files))
    was_trained = bool(method and method.trains) or record.is_calibrated(checkpoint.files)
    # The untrained first-piece method has already shared out the head's old embeddings.
    is_shared_out = bool(method and method.first_piece_head and not method.trains)
    stays_small = change.extends and change.is_small and not is_shared_out
    is_fitted = not (why_no_untied_head(checkpoint, config) or stays_small or config.read_only)
    untied_head = is_fitted and has_linear_head(runner)
    stored = checkpoint.embeddings()
    start = replace(stored, output=head_of(stored)) if untied_head else stored
    if not (change.extends and runner.kind == "causal"):
        options = {"start": start, "baseline": stored}
        return finetune(
            runner,
            change,
            texts,
            tokens or max(min(int(passes), MOST_EPOCHS * sum(map(len, texts)) // 4), LEAST_TOKENS),
            config,
            fit_head=untied_head,
            head_is_fitted=was_trained,
            teacher=teacher,
            **options,
        )

    usual = schedule_for(change, "causal", untied_head=untied_head, read_only=config.read_only)
    schedule = usual.within(tokens) if tokens else usual.lasting(passes)
    return distil(
        runner,
        change,
        texts,
        replace(
            schedule,
            learning_rate=RESUMED_RATE if was_trained else 1,
            trains_body=config.read_only and not (config.freeze_old or checkpoint.is_quantised),
            suppresses=config.read_only and checkpoint.tied,
        ),
        replace(config, seed=config.seed + 1_000_003),  # so that it reads other text than the move did
        old=each_matrix(stored, lambda matrix: _old_rows(matrix, change)),
        start=start,
        baseline=stored,
        resumed=True,
        reset_head=checkpoint.tied or not (was_trained or is_shared_out),
    )


def _last_change(checkpoint: Checkpoint) -> Change:
    """The move that the folder records, or else one that changes nothing. After `noise` nothing is old."""
    saved, vocabulary = record.saved_move(checkpoint.files), checkpoint.vocabulary
    last = record.read_record(checkpoint.files)
    while last and "calibration" in last:
        last = last.get("earlier")
    method = recorded_method(last)
    if saved and saved.new.tokens == vocabulary.tokens and (method is None or method.keeps_old):
        return Change(saved)
    return Change(move(vocabulary, vocabulary))


def _old_rows(matrix: np.ndarray, change: Change) -> np.ndarray:
    """The old matrix, with the mean row for each token that was dropped."""
    rows = matrix[change.copies]
    rows[change.copies < 0] = matrix.mean(axis=0, dtype=np.float32)
    return rows


def _passages(corpus: Iterable[str], runner: Runner, tokens: float) -> list[str]:
    # An encoder and its original must both read a passage to its end, or they would embed different texts.
    length = PASSAGE_LENGTH if runner.kind == "causal" else min(MASKED_PASSAGE, 2 * runner.context)
    found = sample(corpus, length=length, tokens=tokens)
    tenth = sum(map(len, found)) // VALIDATION_STEP  # in a tiny corpus, passages must be this short
    found = found if tenth >= length else passages(found, length=max(tenth, SHORTEST_PASSAGE))
    if len(found) < 2:
        raise VocabMoveError(
            "The corpus has too few words to both learn from and validate on. Pass more text."
        )
    return found
