"""The figures of a verdict, from both models' files and runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation import sizes
from vocabmove.models.evaluation.cuts import Cut, Vocabularies
from vocabmove.models.evaluation.scores import unread_bytes
from vocabmove.models.evaluation.strays import stray_characters, strays_more
from vocabmove.models.evaluation.trial import Run, Trial

ROUNDING = 1e-5  # a change this small comes from float32, not from the move


class Findings:
    """`before` and `after` hold the figures of the original and of the moved model, under the same names."""

    def __init__(self, trial: Trial, old: Checkpoint, new: Checkpoint, old_run: Run, new_run: Run) -> None:
        self.trial, self.moved_files, self.old_run, self.new_run = trial, new.files, old_run, new_run
        self.vocabularies = Vocabularies(old.vocabulary, new.vocabulary)
        self.job = self.vocabularies.job
        self.cuts = self.vocabularies.cut(trial.examples.parts)
        self.general_cuts = self.vocabularies.cut([(text,) for text in trial.general])
        found = trial.agreement(old_run, new_run)
        self.agreement = found if found and found.total else None
        self.hits = self.agreement.hits if self.agreement else ()
        self.queries = [hit.query for hit in self.hits] or trial.queries
        self.query_cuts = self.vocabularies.cut([(query,) for query in self.queries])
        # An encoder-decoder needs the tokens of what it writes, too.
        self.outputs: list[str] = (trial.kind == "seq2seq" and old_run.predictions) or []
        self.gaps = trial.gaps() + ["agreement, since there is too little text"] * bool(
            found and not found.total
        )
        self.old_strays, self.new_strays = (
            stray_characters(run.samples, trial.examples.texts) for run in (old_run, new_run)
        )
        self.strays_more = strays_more(self.new_strays, self.old_strays)
        self.before, self.after = self._figures(old, old_run), self._figures(new, new_run)
        for figures, strays in ((self.before, self.old_strays), (self.after, self.new_strays)):
            figures["tokens_saved"] = 1 - figures["tokens"] / max(self.before["tokens"], 1)
            if strays:
                figures["strays"] = sum(map(bool, strays))
        self.changes = self._changes()
        order = np.argsort(-self.changes, kind="stable").tolist()
        self.worst: list[int] = [at for at in order if self.changes[at] > ROUNDING or not self.cuts[at].same]

    @property
    def used(self) -> set[int]:
        """The new tokens that the texts or the queries hold."""
        return self.vocabularies.added & {id for cut in [*self.cuts, *self.query_cuts] for id in cut.gained}

    def _figures(self, source: Checkpoint, run: Run) -> dict[str, Any]:
        texts, seed, base = self.trial.examples.every_text, self.trial.seed, self.old_run
        figures: dict[str, Any] = dict(run.loss.summary(seed)) if run.loss else {}
        if (
            not run.loss or self.trial.kind == "seq2seq"
        ):  # whose own counts may take in the original's outputs
            figures |= {
                "tokens": sum(map(len, source.vocabulary.encode_batch(texts))),
                "bytes": len("".join(texts).encode()),
                "lost_bytes": unread_bytes(source.vocabulary, texts),
                "texts": len(self.cuts),
            }
        unknown = dict.fromkeys(["loss_change", "change_low", "change_high"], math.nan)
        figures |= run.loss.against(base.loss, seed) if run.loss and base.loss else unknown
        if run.general_loss and base.general_loss:
            figures["general_loss"] = run.general_loss.summary(seed).iloc[0]
            change = run.general_loss.against(base.general_loss, seed).values()
            figures |= dict(zip(["general_change", "general_low", "general_high"], change, strict=True))
        figures["vocabulary"] = len(source.vocabulary)
        figures["parameters"], figures["megabytes"] = sizes.parameters(source), sizes.megabytes(source)
        if run.reading_speeds:
            figures["bytes_per_second"] = statistics.median(run.reading_speeds)
        if run.writing_speed is not None:
            figures["written_bytes_per_second"] = run.writing_speed
        return figures

    def _changes(self) -> np.ndarray:
        """How much each text changed: in its loss, or else its prediction, or else its tokens."""
        if self.old_run.loss and self.new_run.loss:
            (before, _), (after, size) = self.old_run.loss.by_text(), self.new_run.loss.by_text()
            changes = (after - before) / np.where(size > 0, size, 1)
            return np.pad(changes, (0, len(self.cuts) - len(changes)))  # last texts may have no word to mask
        if self.agreement and self.agreement.changes is not None:
            return self.agreement.changes
        return np.array([len(cut.lost) / max(cut.before, 1) for cut in self.cuts])


def share_unchanged(cuts: Sequence[Cut]) -> float:
    return sum(cut.same for cut in cuts) / len(cuts)
