"""The embedding methods. A new one is a function here, and an entry in `METHODS`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove._support.texts import as_texts
from vocabmove.core.move import Move, Via
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.tensors import PADDING_BIAS
from vocabmove.models.embeddings import blends
from vocabmove.models.embeddings.change import Change, each_matrix, head_of, with_rows_from
from vocabmove.models.embeddings.first_piece import first_piece_embeddings, late_weighted
from vocabmove.models.embeddings.same_model import same_models_embeddings
from vocabmove.models.embeddings.trainable import require_trainable
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.distillation import distil
from vocabmove.models.embeddings.training.head.stage import has_linear_head
from vocabmove.models.embeddings.training.loop import Trained
from vocabmove.models.embeddings.training.resources import passes_a_minute, require_resources, require_time
from vocabmove.models.embeddings.training.schedule import SYNTHETIC_CORPUS, Schedule, schedule_for
from vocabmove.models.runtime.passages import sample
from vocabmove.models.runtime.runner import Runner, runtime_kind
from vocabmove.trainers.token_counts import count_ids

# A head is fitted on at least this many tokens of corpus: in all, and for each new token.
LEAST_TOKENS, LEAST_TOKENS_EACH = 4_096, 4
# With more of the old tokens dropped than this allows, prompts alone cannot stand in for a corpus.
LEAST_KEPT_WITHOUT_CORPUS = 0.9


@dataclass
class Inputs:
    """What a method may draw on. The corpus is read only if the method asks for it."""

    checkpoint: Checkpoint
    move: Move
    corpus: Iterable[str] | None
    donor: ModelSource | None
    config: TrainingConfig

    @cached_property
    def old(self) -> Embeddings:
        return self.checkpoint.embeddings()

    @cached_property
    def mean(self) -> Embeddings:
        return each_matrix(self.old, self.move.apply)

    @cached_property
    def change(self) -> Change:
        return Change(self.move)

    @cached_property
    def passages(self) -> list[str]:
        if self.corpus is None:
            raise VocabMoveError('This method needs corpus=, the texts to count. Without any, use "auto".')
        return sample(self.corpus)

    @cached_property
    def counts(self) -> np.ndarray:
        return count_ids(self.move.new.encode_batch(self.passages), len(self.move.new))


@dataclass(frozen=True)
class Built:
    """New embeddings, and the method's decisions in plain sentences."""

    embeddings: Embeddings
    notes: tuple[str, ...] = ()
    training: Trained | None = None
    method: str = ""


@dataclass(frozen=True)
class Method:
    """How to build embeddings, and what the rest of the package may assume of the result."""

    build: Callable[[Inputs], Built]
    via: Via | None = None  # how the move must tokenize new tokens again, if it matters
    keeps_old: bool = True  # a copied token keeps its input embedding
    is_mean: bool = False  # the embeddings follow from the move alone
    first_piece_head: bool = False  # an untied head starts from each token's first piece
    trains: bool = False


def build_embeddings(
    checkpoint: Checkpoint,
    move: Move,
    method: str,
    corpus: Iterable[str] | None = None,
    donor: ModelSource | None = None,
    config: TrainingConfig | None = None,
) -> Built:
    """The embeddings of `move.new`, by the named method."""
    require_choice("method", method, ["auto", *METHODS])
    if donor is not None and method not in ("auto", "distilled", "donor"):
        raise VocabMoveError(f'method={method!r} would ignore donor=. Use method="donor".')
    config = config or TrainingConfig()
    inputs = Inputs(checkpoint, move, None if corpus is None else as_texts(corpus), donor, config)
    change = inputs.change
    if method == "auto":
        method = "distilled" if change.needs_training else "mean"
    built = METHODS[method].build(inputs)

    embeddings = built.embeddings
    if embeddings is not inputs.mean:
        frozen = change.frozen(freeze_old=config.freeze_old)
        if not (METHODS[method].keeps_old or config.freeze_old):  # then only the user's own choices stay
            frozen = frozen[np.isin(frozen, change.built)]
        embeddings = with_rows_from(embeddings, inputs.mean, frozen)
    if config.read_only and len(change.trainable) and not why_no_untied_head(checkpoint, config):
        embeddings = _never_written(embeddings, change.trainable)
    return Built(embeddings, (*built.notes, *notes_on(checkpoint, embeddings)), built.training, method)


def _never_written(embeddings: Embeddings, ids: np.ndarray) -> Embeddings:
    """For runtimes that ignore `suppress_tokens`. The mean row gives the mean logit, which is never the top.

    A tied head is untied for this. Even after training, its new rows win on some text unlike the corpus.
    """
    output = head_of(embeddings).copy()
    output[ids] = np.delete(output, ids, axis=0).mean(axis=0, dtype=np.float32)
    if embeddings.bias is not None:
        embeddings.bias[ids] = PADDING_BIAS
    return replace(embeddings, output=output)


def notes_on(checkpoint: Checkpoint, embeddings: Embeddings) -> list[str]:
    """What has changed besides the embeddings' values."""
    notes = []
    if embeddings.body:
        notes.append(
            f"A low-rank change was merged into {len(embeddings.body):,} weights of the layers. "
            "freeze_old=True avoids that, at some cost in loss."
        )
    if checkpoint.tied and embeddings.output is not None:
        notes.append(
            f"The head is no longer tied to the embedding matrix, which adds {embeddings.output.size:,} "
            "parameters. keep_tied=True avoids that, at some cost in loss."
        )
    return notes


def why_no_untied_head(checkpoint: Checkpoint, config: TrainingConfig) -> str | None:
    if checkpoint.kind != "causal":
        return f"this is a {checkpoint.kind} model, not a causal one"
    if checkpoint.tied and config.keep_tied:
        return "keep_tied=True forbids output embeddings of their own"
    if checkpoint.tied and not checkpoint.can_untie:
        return "this model's head must stay tied"
    if checkpoint.layout.per_layer:
        return "this model has a second embedding matrix"
    return None


def _mean(inputs: Inputs) -> Built:
    return Built(inputs.mean)


def _noise(inputs: Inputs) -> Built:
    random = np.random.default_rng(inputs.config.seed)

    def draw(matrix: np.ndarray) -> np.ndarray:
        values = matrix.astype(np.float32)
        noise = random.standard_normal((len(inputs.move.new), *matrix.shape[1:]), np.float32)
        return values.mean(axis=0) + noise * values.std(axis=0)

    return Built(each_matrix(inputs.old, draw), ("Every embedding is random, so the model needs training.",))


def _first_piece(inputs: Inputs) -> Built:
    if reason := why_no_untied_head(inputs.checkpoint, inputs.config):
        raise VocabMoveError(f'This method cannot be used, because {reason}. Use "auto" or "mean".')
    return Built(first_piece_embeddings(inputs.old, inputs.move, inputs.counts))


def _similar(inputs: Inputs) -> Built:
    new = inputs.move.new
    vectors, known = blends.co_occurrence(new.encode_batch(inputs.passages), len(new))
    blend = blends.Blend(inputs.move, vectors, known, blends.sparsemax_of_cosines)
    note = f"{len(blend.built):,} embeddings blend those of tokens in like contexts. Rarer ones are means."
    return Built(each_matrix(inputs.mean, blend.apply), (note,))


def _donor(inputs: Inputs) -> Built:
    if inputs.donor is None:
        raise VocabMoveError('method="donor" needs donor=, a model that has the new vocabulary.')
    donor, tokens, mean = open_checkpoint(inputs.donor), inputs.move.new.tokens, inputs.mean
    ids, theirs = donor.vocabulary.ids, donor.embeddings()
    known = np.flatnonzero([token in ids for token in tokens])
    if 2 * len(known) < len(tokens):
        raise VocabMoveError(
            f"The donor has only {len(known):,} of the {len(tokens):,} new tokens. "
            "Move onto the donor's own vocabulary, or leave donor= out."
        )

    if same := same_models_embeddings(inputs.checkpoint, inputs.move, mean, donor):
        return Built(*same)

    def blend(matrix: np.ndarray) -> blends.Blend:
        vectors = matrix[[ids[tokens[id]] for id in known]].astype(np.float32)
        return blends.Blend(inputs.move, vectors, known, blends.matching_pursuit)

    for_input = blend(theirs.input)
    for_output = for_input if theirs.output is None or mean.output is None else blend(theirs.output)
    output, bias = (
        None if matrix is None else for_output.apply(matrix) for matrix in (mean.output, mean.bias)
    )
    note = f"{len(for_input.built):,} embeddings are blends of copied ones, mixed as they are in the donor."
    return Built(Embeddings(for_input.apply(mean.input), output, bias), (note,))


class TrainingPlan(NamedTuple):
    schedule: Schedule
    tied_schedule: Schedule  # in its place, if the head turns out not to be linear
    passages: list[str]
    counts: np.ndarray
    minutes: float
    untied_head: bool


def plan_training(inputs: Inputs) -> TrainingPlan:
    """The table in `schedule.py` says which stages each move gets."""
    checkpoint, change, config, new = inputs.checkpoint, inputs.change, inputs.config, inputs.move.new
    require_trainable(checkpoint)
    require_resources(checkpoint, config)
    speed = passes_a_minute(checkpoint, config)
    passes = speed * (config.minutes or 0)
    passages = [] if inputs.corpus is None else sample(inputs.corpus, tokens=passes)
    counts = count_ids(new.encode_batch(passages), len(new))
    has_text = counts.sum() >= max(LEAST_TOKENS, LEAST_TOKENS_EACH * len(change.trainable))
    writes_text = (
        checkpoint.kind == "causal" and not has_text and change.kept_share < LEAST_KEPT_WITHOUT_CORPUS
    )

    can_untie = not why_no_untied_head(checkpoint, config)

    def schedule(untied_head: bool) -> Schedule:
        usual = replace(
            schedule_for(
                change, runtime_kind(checkpoint), untied_head=untied_head, read_only=config.read_only
            ),
            synthetic_corpus=SYNTHETIC_CORPUS * writes_text,
            trains_body=bool(config.read_only and has_text)
            and not (config.freeze_old or checkpoint.is_quantised),
            suppresses=config.read_only and not can_untie,
        )
        return usual.lasting(passes) if passes else usual

    # A small extension leaves every old embedding alone, and so a tied head stays tied.
    is_large = change.replaces or not change.is_small
    chosen = schedule(is_large and (has_text or writes_text) and can_untie and not config.read_only)
    minutes = config.minutes or sum(chosen.costs().values()) / speed
    return TrainingPlan(
        chosen,
        schedule(False),
        passages,
        counts,
        minutes,
        bool(chosen.head) or (config.read_only and can_untie),
    )


def _distilled(inputs: Inputs) -> Built:
    """Train with the original as the teacher."""
    checkpoint, change, config = inputs.checkpoint, inputs.change, inputs.config
    if not len(change.trainable):
        return Built(inputs.mean, ("No token is new, so there was nothing to train.",))
    plan = plan_training(inputs)
    require_time(plan.minutes, config)
    if np.array_equal(change.copies, range(len(change.copies))):  # one copy then serves as both
        inputs.old = each_matrix(inputs.mean, lambda matrix: matrix[: len(change.copies)])
    runner = Runner(checkpoint, config.device, config.dtype)
    runner.use(inputs.old)  # so that its own copy is never read from the disk
    untied_head = bool(plan.schedule.head) and has_linear_head(runner)

    start = inputs.mean if inputs.donor is None else _donor(inputs).embeddings
    if untied_head:
        first = first_piece_embeddings(inputs.old, inputs.move, plan.counts)
        start = first if inputs.donor is None else replace(first, input=start.input)
    elif config.read_only and inputs.donor is None:
        start = replace(start, input=late_weighted(inputs.old.input, inputs.move))
    start = with_rows_from(start, inputs.mean, change.frozen(freeze_old=config.freeze_old))
    trained = distil(
        runner,
        change,
        plan.passages,
        plan.schedule if untied_head else plan.tied_schedule,
        config,
        old=inputs.old,
        start=_stored_like(start, inputs.old),
        baseline=inputs.mean,
    )
    summary = trained.summary("the mean")
    notes = [f"Training of {len(change.trainable):,} new embeddings: {summary[0].lower()}{summary[1:]}"]
    if untied_head and trained.improved and change.replaces:
        notes.append("The head was fitted to the corpus, so it leans towards such text.")
    elif untied_head and trained.improved and not config.freeze_old:
        notes.append("Of the old embeddings, only the head's for the new tokens' first pieces changed.")
    return Built(trained.embeddings, tuple(notes), trained)


def _stored_like(embeddings: Embeddings, old: Embeddings) -> Embeddings:
    """Rounded to the checkpoint's dtypes, so that what is validated is what gets written."""
    return Embeddings(
        embeddings.input.astype(old.input.dtype, copy=False),
        None if embeddings.output is None else embeddings.output.astype(head_of(old).dtype, copy=False),
        None if embeddings.bias is None or old.bias is None else embeddings.bias.astype(old.bias.dtype),
    )


METHODS = {
    "noise": Method(_noise, keeps_old=False),
    "text-mean": Method(_mean, is_mean=True, via="text"),
    "mean": Method(_mean, is_mean=True),
    "first-piece": Method(_first_piece, first_piece_head=True),
    "similar": Method(_similar),
    "donor": Method(_donor),
    "distilled": Method(_distilled, first_piece_head=True, trains=True),
}


def recorded_method(record: Mapping[str, Any] | None) -> Method | None:
    """The method that a folder's record names, if the last thing done to the model was a move."""
    name = (record or {}).get("method")
    if (record or {}).get("training", {}).get("improved") is False:
        name = "mean"
    return METHODS.get("distilled" if name == "fitted" else name or "")  # as older records call it
