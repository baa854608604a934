"""The figures behind a verdict, from the runs of the original and of the moved model."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from vocabmove.models.evaluation import cost
from vocabmove.models.evaluation.agreement import Agreement
from vocabmove.models.evaluation.copying import compare_repeats
from vocabmove.models.evaluation.prompts import text_of
from vocabmove.models.evaluation.run import Evaluation, Run
from vocabmove.models.evaluation.strays import stray_characters, strays_more
from vocabmove.models.evaluation.task import mark
from vocabmove.models.evaluation.token_diff import VocabularyDiff
from vocabmove.models.runtime.coverage import uncovered_bytes

ROUNDING = 1e-5  # a change this small comes from float32, not from the move


class Comparison:
    """`before` and `after` hold the metrics of the original and of the moved model, under the same names."""

    def __init__(self, evaluation: Evaluation, vocabulary: VocabularyDiff, old: Run, new: Run) -> None:
        self.evaluation, self.old, self.new = evaluation, old, new
        self.kind, self.examples = kind, examples = evaluation.kind, evaluation.examples

        agreement = kind.agree(old, new, examples) if kind.agree and old.predictions is not None else None
        self.agreement = agreement if agreement and agreement.total else None
        self.unmeasured = self._unmeasured(agreement)
        self.hits = self.agreement.hits if self.agreement else ()
        self.queries = [hit.query for hit in self.hits] or list(examples.queries)
        # An encoder-decoder needs the tokens of what it writes, too.
        self.outputs: list[str] = (kind.generates == "outputs" and old.predictions) or []

        self.vocabulary = vocabulary
        self.job = self.vocabulary.job
        self.diffs = self.vocabulary.tokenize(examples.rows)
        self.query_diffs = self.vocabulary.tokenize(self.queries)
        self.general_diffs = self.vocabulary.tokenize(evaluation.general)
        self.task_diffs = self.vocabulary.tokenize([text_of(each.prompt) for each in evaluation.questions])
        gained = {id for diff in self.diffs + self.query_diffs + self.task_diffs for id in diff.gained}
        self.used = self.vocabulary.added & gained  # the new tokens that the texts, queries or prompts hold

        self.copying = compare_repeats(old.repeats, new.repeats, evaluation.seed)
        self.task = old.answers and new.answers and mark(evaluation.questions, old.answers, new.answers)

        self.old_strays = stray_characters(old.samples, examples.texts)
        self.new_strays = stray_characters(new.samples, examples.texts)
        self.strays_more = strays_more(self.new_strays, self.old_strays)
        self.before, self.after = self._metrics(old, self.old_strays), self._metrics(new, self.new_strays)

        self.changes = self._changes()
        order = np.argsort(-self.changes, kind="stable").tolist()
        self.worst: list[int] = [at for at in order if self.changes[at] > ROUNDING or not self.diffs[at].same]

    def _unmeasured(self, agreement: Agreement | None) -> list[str]:
        """What a reader would expect of this verdict and will not get, each with the reason."""
        if self.new.device is None and self.kind.reads_text:
            return ['the model\'s quality and speed, which need torch (pip install "vocabmove[models]")']
        if agreement and not agreement.total:
            return ["agreement, since there is too little text"]
        is_complete = self.evaluation.prompts or self.examples.queries or self.examples.second_texts
        return [self.kind.unmeasured] if self.kind.unmeasured and not is_complete else []

    def _metrics(self, run: Run, strays: list[str]) -> dict[str, Any]:
        metrics, source, seed = self.evaluation.metrics(run, self.old), run.source, self.evaluation.seed
        if self.kind.second_text == "target":  # its loss may also count the original's outputs
            metrics["lost_bytes"] = uncovered_bytes(source.vocabulary, self.examples.all_texts)
        if run.general_loss and self.old.general_loss:
            metrics["general_loss"] = run.general_loss.mean(seed)[0]
            change = run.general_loss.change(self.old.general_loss, seed)
            metrics |= zip(["general_change", "general_low", "general_high"], change, strict=True)
        metrics["vocabulary"] = len(source.vocabulary)
        metrics["parameters"], metrics["megabytes"] = cost.parameters(source), cost.megabytes(source)
        if run.read_speeds:
            metrics["bytes_per_second"] = statistics.median(run.read_speeds)
        if run.cache_bytes:
            metrics["cache_megabytes"] = run.cache_bytes * metrics["tokens"] / 1e6
        if run.samples:
            metrics["written_bytes_per_second"], metrics["strays"] = run.write_speed, sum(map(bool, strays))
        return metrics

    def _changes(self) -> np.ndarray:
        """How much each text changed: in its loss, or else its prediction, or else its tokens."""
        if self.old.loss and self.new.loss:
            (before, _), (after, size) = self.old.loss.by_text(), self.new.loss.by_text()
            return (after - before) / np.where(size > 0, size, 1)
        if self.agreement and self.agreement.changes is not None:
            return self.agreement.changes.reshape(-1, len(self.diffs)).mean(0)  # over any queries
        return np.array([len(diff.lost) / max(diff.before, 1) for diff in self.diffs])
