"""The row methods: from a model's tables and a move to the tables of the new vocabulary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove._support.texts import as_texts
from vocabmove.core import moving
from vocabmove.core.moving import Move
from vocabmove.learning.uses import count_ids
from vocabmove.models.checkpoints.source import ModelSource, Source, open_source
from vocabmove.models.checkpoints.tables import Rows, Tables
from vocabmove.models.methods import neighbours
from vocabmove.models.methods.first_piece import first_piece_tables
from vocabmove.models.methods.fitted import fitted_tables
from vocabmove.models.running.loading import can_run, require_torch
from vocabmove.models.running.passages import sample

Method = Literal["auto", "noise", "text-mean", "mean", "first-piece", "fitted", "similar", "donor"]

# What `auto` asks for. With fewer tokens, counts say less than the mean of a token's pieces does.
TOKENS_PER_BUILT_ROW = 4
LEAST_TOKENS_TO_FIT = 4_096
MOST_PARAMETERS_TO_RUN = 600_000_000


@dataclass
class Job:
    """What the methods draw on. The corpus is read only if one asks for it."""

    source: Source
    move: Move
    corpus: Iterable[str] | None
    donor: ModelSource | None
    keep_tied: bool
    seed: int

    @cached_property
    def old(self) -> Tables:
        return self.source.tables()

    @cached_property
    def readings(self) -> list[list[int]]:
        if self.corpus is None:
            raise VocabMoveError('This method needs corpus=, the texts to count. Without any, use "mean".')
        return self.move.new.encode_batch(sample(self.corpus))

    @cached_property
    def counts(self) -> np.ndarray:
        return count_ids(self.readings, len(self.move.new))

    @cached_property
    def why_no_own_head(self) -> str | None:
        if self.source.kind != "causal":
            return f"this is a {self.source.kind} model, not a causal one"
        if self.source.tied and self.keep_tied:
            return "keep_tied=True forbids output rows of their own"
        if self.source.tied and not self.source.can_untie:
            return "this model's head cannot be untied"
        return None


def build_rows(
    source: Source,
    move: Move,
    *,
    method: str,
    corpus: Iterable[str] | None = None,
    donor: ModelSource | None = None,
    keep_tied: bool = False,
    seed: int = 0,
) -> Rows:
    require_choice("method", method, METHODS)
    if donor is not None and method not in ("auto", "donor"):
        raise VocabMoveError(f'method={method!r} would ignore donor=. Use method="donor".')
    job = Job(source, move, None if corpus is None else as_texts(corpus), donor, keep_tied, seed)
    rows = _auto(job) if method == "auto" else _BUILDERS[method](job)
    return Rows(rows.tables, rows.method, (*rows.notes, *untying_notes(source, rows.tables)))


def untying_notes(source: Source, tables: Tables) -> list[str]:
    if not source.tied or tables.output is None:
        return []
    return [
        f"The head is no longer tied to the input table, which adds {tables.output.size:,} parameters. "
        "keep_tied=True avoids that, at some cost in loss."
    ]


def _auto(job: Job) -> Rows:
    method, reason = _choose(job)
    try:
        rows = _BUILDERS[method](job)
    except VocabMoveError as error:
        if method != "fitted":
            raise
        rows, reason = _first_piece(job), f"the head could not be fitted ({str(error).rstrip('.')})"
    return Rows(rows.tables, rows.method, (f"auto chose `{rows.method}`, because {reason}.", *rows.notes))


def _choose(job: Job) -> tuple[str, str]:
    built = job.move.routes.count("reread")
    if not built:
        return "mean", "no token is read again, so the old rows serve as they are"
    plain = "mean" if job.donor is None else "donor"
    if job.why_no_own_head:
        return plain, job.why_no_own_head
    if job.corpus is None:
        return plain, "there is no corpus; with corpus= it can do better"
    tokens = int(job.counts.sum())
    if tokens < TOKENS_PER_BUILT_ROW * built:
        return plain, f"a corpus of {tokens:,} tokens is too short to count {built:,} new ones in"
    if tokens < LEAST_TOKENS_TO_FIT:
        return "first-piece", f"a corpus of {tokens:,} tokens is too short to fit the head on"
    if not can_run():
        return "first-piece", "torch is not installed; with the `models` extra it can do better"
    if sum(math.prod(tensor.shape) for tensor in job.source.stored.values()) > MOST_PARAMETERS_TO_RUN:
        return "first-piece", 'the model is large; method="fitted" runs it anyway'
    return "fitted", "there is a corpus and the model can be run"


def _each(tables: Tables, build: Callable[[np.ndarray], np.ndarray]) -> Tables:
    output, bias = (None if table is None else build(table) for table in (tables.output, tables.bias))
    return Tables(build(tables.input), output, bias)


def _noise(job: Job) -> Rows:
    random = np.random.default_rng(job.seed)

    def draw(table: np.ndarray) -> np.ndarray:
        values = table.astype(np.float32)
        noise = random.standard_normal((len(job.move.new), *table.shape[1:]), np.float32)
        return values.mean(axis=0) + noise * values.std(axis=0)

    return Rows(_each(job.old, draw), "noise", ("Every row is random, so the model needs training.",))


def by_text(move: Move) -> Move:
    """The move that `text-mean` makes. The special tokens keep the rows that the model needs them to have."""
    if move.via == "text":
        return move
    kept: moving.Overrides = {
        index: move.sources[index] for index, route in enumerate(move.routes) if route == "special"
    }
    return moving.move(move.old, move.new, via="text", overrides=kept)


def _text_mean(job: Job) -> Rows:
    return Rows(_each(job.old, by_text(job.move).apply), "text-mean")


def _mean(job: Job) -> Rows:
    return Rows(_each(job.old, job.move.apply), "mean")


def _first_piece(job: Job) -> Rows:
    if job.why_no_own_head:
        raise VocabMoveError(f'This method cannot be used, because {job.why_no_own_head}. Use "mean".')
    return Rows(first_piece_tables(job.old, job.move, job.counts), "first-piece")


def _fitted(job: Job) -> Rows:
    require_torch()
    tables, read = fitted_tables(job.source, job.move.new, _first_piece(job).tables, job.readings)
    note = f"The head was fitted on {read:,} tokens of the corpus, so it leans towards such text."
    return Rows(tables, "fitted", (note,))


def _similar(job: Job) -> Rows:
    vectors, known = neighbours.company(job.readings, len(job.move.new))
    blend = neighbours.Blend(job.move, vectors, known, neighbours.sparsemax_of_cosines)
    note = f"{len(blend.built):,} rows blend those of tokens that keep like company. Rarer ones are means."
    return Rows(_each(_mean(job).tables, blend.apply), "similar", (note,))


def _donor(job: Job) -> Rows:
    if job.donor is None:
        raise VocabMoveError('method="donor" needs donor=, a model that has rows for the new vocabulary.')
    donor = open_source(job.donor)
    ids, theirs, mean = donor.vocabulary.ids, donor.tables(), _mean(job).tables
    known = np.flatnonzero([token in ids for token in job.move.new.tokens])
    if 2 * len(known) < len(job.move.new):
        raise VocabMoveError(
            f"The donor has only {len(known):,} of the {len(job.move.new):,} new tokens. "
            "Move onto the donor's own vocabulary, or leave donor= out."
        )

    def blend(table: np.ndarray) -> neighbours.Blend:
        vectors = table[[ids[job.move.new.tokens[index]] for index in known]].astype(np.float32)
        return neighbours.Blend(job.move, vectors, known, neighbours.matching_pursuit)

    reading = blend(theirs.input)
    writing = reading if theirs.output is None or mean.output is None else blend(theirs.output)
    note = f"{len(reading.built):,} rows are blends of copied rows, mixed as they are in the donor."
    output, bias = (None if table is None else writing.apply(table) for table in (mean.output, mean.bias))
    return Rows(Tables(reading.apply(mean.input), output, bias), "donor", (note,))


_BUILDERS: dict[str, Callable[[Job], Rows]] = {
    "noise": _noise,
    "text-mean": _text_mean,
    "mean": _mean,
    "first-piece": _first_piece,
    "fitted": _fitted,
    "similar": _similar,
    "donor": _donor,
}
METHODS = ("auto", *_BUILDERS)
