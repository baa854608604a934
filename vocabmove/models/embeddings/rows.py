"""The row methods: from a model's tables and a move to the tables of the new vocabulary."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_choice, require_flag
from vocabmove._support.texts import as_texts
from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.embeddings import neighbours
from vocabmove.models.embeddings.change import with_rows_from
from vocabmove.models.embeddings.distilled import distilled_rows
from vocabmove.models.embeddings.first_piece import first_piece_tables
from vocabmove.models.embeddings.job import Job, Rows, each_table
from vocabmove.models.embeddings.teaching.budget import require_minutes

Method = Literal[
    "auto", "noise", "text-mean", "mean", "first-piece", "distilled", "fitted", "similar", "donor"
]


def build_rows(
    source: Checkpoint,
    move: Move,
    *,
    method: str,
    corpus: Iterable[str] | None = None,
    donor: ModelSource | None = None,
    keep_tied: bool = False,
    freeze_old: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    seed: int = 0,
) -> Rows:
    require_choice("method", method, METHODS)
    require_flag("freeze_old", freeze_old)
    require_minutes(minutes)
    if donor is not None and method not in ("auto", "donor"):
        raise VocabMoveError(f'method={method!r} would ignore donor=. Use method="donor".')
    texts = None if corpus is None else as_texts(corpus)
    job = Job(source, move, texts, donor, keep_tied, freeze_old, minutes, device, seed)
    rows = _auto(job) if method == "auto" else _BUILDERS[method](job)
    tables = rows.tables
    if rows.method not in ("mean", "text-mean"):
        fixed = job.change.fixed(freeze_old=freeze_old)
        if rows.method == "noise" and not freeze_old:  # a special token's counterpart was no one's choice
            fixed = fixed[np.isin(fixed, job.change.built)]
        tables = with_rows_from(tables, job.mean, fixed)
    method = rows.method if method == "auto" else method
    return Rows(tables, method, (*rows.notes, *untying_notes(source, tables)), rows.training)


def untying_notes(source: Checkpoint, tables: Embeddings) -> list[str]:
    if not source.tied or tables.output is None:
        return []
    return [
        f"The head is no longer tied to the input table, which adds {tables.output.size:,} parameters. "
        "keep_tied=True avoids that, at some cost in loss."
    ]


def _auto(job: Job) -> Rows:
    if any(job.move.routes[id] == "reread" for id in job.change.taught):
        return _distilled(job)
    note = "auto chose `mean`, because no token is read again, so the old rows serve as they are."
    return Rows(job.mean, "mean", (note,))


def _distilled(job: Job) -> Rows:
    return distilled_rows(job, job.mean if job.donor is None else _donor(job).tables)


def _noise(job: Job) -> Rows:
    random = np.random.default_rng(job.seed)

    def draw(table: np.ndarray) -> np.ndarray:
        values = table.astype(np.float32)
        noise = random.standard_normal((len(job.move.new), *table.shape[1:]), np.float32)
        return values.mean(axis=0) + noise * values.std(axis=0)

    return Rows(each_table(job.old, draw), "noise", ("Every row is random, so the model needs training.",))


def _text_mean(job: Job) -> Rows:
    """`move_model` has already read the tokens as text, so that the saved move names the rows in use."""
    return Rows(job.mean, "text-mean")


def _mean(job: Job) -> Rows:
    return Rows(job.mean, "mean")


def _first_piece(job: Job) -> Rows:
    if job.why_no_own_head:
        raise VocabMoveError(f'This method cannot be used, because {job.why_no_own_head}. Use "mean".')
    return Rows(first_piece_tables(job.old, job.move, job.counts), "first-piece")


def _similar(job: Job) -> Rows:
    vectors, known = neighbours.company(job.readings, len(job.move.new))
    blend = neighbours.Blend(job.move, vectors, known, neighbours.sparsemax_of_cosines)
    note = f"{len(blend.built):,} rows blend those of tokens that keep like company. Rarer ones are means."
    return Rows(each_table(job.mean, blend.apply), "similar", (note,))


def _donor(job: Job) -> Rows:
    if job.donor is None:
        raise VocabMoveError('method="donor" needs donor=, a model that has rows for the new vocabulary.')
    donor = open_checkpoint(job.donor)
    ids, theirs, mean = donor.vocabulary.ids, donor.embeddings(), job.mean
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
    return Rows(Embeddings(reading.apply(mean.input), output, bias), "donor", (note,))


_BUILDERS: dict[str, Callable[[Job], Rows]] = {
    "noise": _noise,
    "text-mean": _text_mean,
    "mean": _mean,
    "first-piece": _first_piece,
    "distilled": _distilled,
    "fitted": _distilled,  # the released name of the best method
    "similar": _similar,
    "donor": _donor,
}
METHODS = ("auto", *_BUILDERS)
