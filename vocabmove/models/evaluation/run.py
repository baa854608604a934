"""One evaluation, and the run of each model through it. Only one model is in memory at a time."""

from __future__ import annotations

import gc
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation import copying, cost
from vocabmove.models.evaluation.continuations import Speller, continuation_loss, splits
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.kinds import ModelKind, model_kind
from vocabmove.models.evaluation.losses import Loss
from vocabmove.models.evaluation.task import Answers
from vocabmove.models.evaluation.task_table import Question
from vocabmove.models.runtime.coverage import uncovered_bytes
from vocabmove.models.runtime.generate import continuations
from vocabmove.models.runtime.load import can_run, within_memory
from vocabmove.models.runtime.runner import Runner

SAMPLE_TOKENS = 48


@dataclass
class Run:
    """What was measured of one model. All else stays empty."""

    source: Checkpoint
    device: str | None = None  # None if the model was not run, for want of torch
    loss: Loss | None = None
    general_loss: Loss | None = None
    predictions: Any = None
    samples: list[str] = field(default_factory=list)
    read_speeds: list[float] = field(default_factory=list)  # bytes a second
    write_speed: float | None = None
    cache_bytes: float | None = None  # of keys and values, for each token read
    repeats: list[copying.Repeat] = field(default_factory=list)
    answers: Answers | None = None


@dataclass(frozen=True)
class Evaluation:
    """What every model is given.

    To add a measure, give it its input here, its result in `Run`, and a step in `_measure`.
    """

    kind: ModelKind
    examples: Examples
    device: str | None = None
    dtype: str | None = None
    seed: int = 0
    window: int | None = None
    loss_only: bool = True  # if not, all that the kind allows is measured
    general: Sequence[str] = ()
    prompts: Sequence[str] = ()
    continuations: bool = False  # whether the loss is on what follows prompts, and not on whole texts
    timed: str = ""  # a prompt, on which a causal model's prefill is timed
    to_copy: Sequence[str] = ()
    questions: Sequence[Question] = ()

    def __post_init__(self) -> None:
        """Refuse examples that do not suit the kind of model, before any is loaded."""
        require_count("seed", self.seed)
        kind, has_pairs, queries = self.kind, bool(self.examples.second_texts), self.examples.queries
        if self.loss_only and not kind.reads_text:
            raise VocabMoveError("A speech model has no loss without recordings. Use models.verdict.")
        if self.loss_only and kind.loss is None:
            raise VocabMoveError(
                "A classifier has no loss without labels. Use models.verdict, for its agreement."
            )
        if self.loss_only and kind.second_text == "target" and not has_pairs:
            raise VocabMoveError(
                "A seq2seq model is scored on (text, target) pairs. With no targets, use models.verdict."
            )
        if self.continuations and kind.name != "causal":
            raise VocabMoveError(
                f"Continuations are scored for causal models, and this is a {kind.name} one."
            )
        for texts in filter(None, [self.examples.texts, self.general] * self.continuations):
            if not any(map(splits, texts)):
                raise VocabMoveError(
                    "A read-only model is scored on what follows a prompt, so pass texts of two words or "
                    f"more, and not only such as {texts[0]!r:.40}."
                )
        if has_pairs and not kind.second_text:
            raise VocabMoveError(
                "Pairs of texts are for sequence classifiers, cross-encoders, question answering and "
                "encoder-decoders. This model reads one text at a time, so pass plain strings."
            )
        if queries and not kind.queries:
            raise VocabMoveError(
                "queries= is for sentence encoders and for models that read pairs, such as cross-encoders. "
                "For this model, put the queries among the texts."
            )
        if queries and has_pairs:
            raise VocabMoveError("Each query is paired with every text, so pass queries= or pairs, not both.")
        if queries and kind.queries == "searched" and len(set(self.examples.texts)) < 2:
            raise VocabMoveError("The queries search the texts, so pass at least two different texts.")

    def run_all(self, original: Checkpoint, *others: Checkpoint) -> list[Run]:
        """A run of each model. The first is the baseline of the rest."""
        for kind in map(model_kind, (original, *others)):
            if kind != self.kind:
                raise VocabMoveError(f"A {kind.name} model cannot be compared with a {self.kind.name} one.")
        baseline = self.run(original)
        return [baseline, *(self.run(source, baseline) for source in others)]

    def run(self, source: Checkpoint, baseline: Run | None = None) -> Run:
        if not (can_run() and self.kind.reads_text):
            return Run(source)
        runner = Runner(source, self.device, self.dtype)
        with within_memory():
            run = self._measure(runner, baseline)
        network = weakref.ref(runner.network)
        del runner
        if network() is not None:
            gc.collect()  # it refers to itself, and would still be in memory when the next one loads
        return run

    def _measure(self, runner: Runner, baseline: Run | None) -> Run:
        if self.window is not None:
            runner.set_window(int(self.window))
        run, kind, examples, seed = (
            Run(runner.source, str(runner.device)),
            self.kind,
            self.examples,
            int(self.seed),
        )
        baseline, loss = baseline or run, continuation_loss if self.continuations else kind.loss
        if kind.answer and self.questions:
            run.answers = kind.answer(runner, self.questions)
        if kind.predict and not self.loss_only:
            run.predictions = kind.predict(runner, examples)
        if kind.second_text == "target" and not examples.second_texts:
            examples = examples._replace(second_texts=baseline.predictions)
        if loss:
            run.loss = loss(runner, examples, seed, baseline.loss)
        if loss and self.general and kind.second_text != "target":  # general text has no targets
            run.general_loss = loss(runner, Examples(list(self.general)), seed, baseline.general_loss)
        if self.to_copy:
            run.repeats = copying.repeats(runner, self.to_copy)
        if self.timed:
            run.read_speeds, run.cache_bytes = cost.prefill_cost(runner, self.timed)
        elif not self.loss_only:
            run.read_speeds = cost.read_speeds(runner, self.examples.all_texts)
        if self.prompts:
            elapsed, tokens = cost.stopwatch(runner), min(SAMPLE_TOKENS, runner.positions // 2)
            run.samples = continuations(runner, self.prompts, tokens, seed)
            run.write_speed = len("".join(run.samples).encode()) / elapsed()
        return run

    def metrics(self, run: Run, baseline: Run | None = None) -> dict[str, Any]:
        """The result of `evaluate`, or with a baseline a row of `compare`."""
        vocabulary, texts, loss = run.source.vocabulary, self.examples.all_texts, run.loss
        metrics: dict[str, Any] = {}
        if loss:
            metrics = dict(zip([self.kind.metric, "low", "high"], loss.mean(self.seed), strict=True))
            metrics |= loss.metrics
        lost = loss.lost_bytes if loss else None
        metrics |= {
            "tokens": self._tokens(run),
            "bytes": len("".join(texts).encode()),
            "lost_bytes": uncovered_bytes(vocabulary, texts) if lost is None else lost,
            "texts": len(self.examples.texts),
        }
        if baseline:
            metrics["tokens_saved"] = 1 - metrics["tokens"] / max(self._tokens(baseline), 1)
            change = loss.change(baseline.loss, self.seed) if loss and baseline.loss else [math.nan] * 3
            metrics |= zip(["loss_change", "change_low", "change_high"], change, strict=True)
        return metrics

    def _tokens(self, run: Run) -> int:
        return sum(map(len, run.source.vocabulary.encode_batch(self.examples.all_texts)))


def any_read_only(sources: Sequence[Checkpoint], texts: Sequence[str]) -> bool:
    """Whether the loss must be on continuations, since one of the models cannot write all that it reads."""
    spellers = [Speller(source) for source in sources if source.kind == "causal"]
    for speller in spellers:
        speller.require_record(texts)
    return any(speller.read_only for speller in spellers)
