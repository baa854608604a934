"""Running a moved model and its original on the same things, one model at a time."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation import agreement
from vocabmove.models.evaluation import predictions as predicting
from vocabmove.models.evaluation import scores as scoring
from vocabmove.models.evaluation.agreement import Agreement
from vocabmove.models.evaluation.evaluation import Measurement, measure
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.speed import reading_speeds, stopwatch
from vocabmove.models.runtime import generate as continuing
from vocabmove.models.runtime.load import can_run, task_of
from vocabmove.models.runtime.runner import Runner, kind_of

SAMPLE_TOKENS = 48


@dataclass
class Run:
    """What one model did. Whatever was not measured stays empty."""

    loss: Measurement | None = None
    general_loss: Measurement | None = None
    predictions: Any = None  # logits, tags, answers, outputs, or the cosines of queries with texts
    samples: list[str] = field(default_factory=list)
    reading_speeds: list[float] = field(default_factory=list)
    writing_speed: float | None = None
    device: str = ""


class Trial:
    """What both models are given. Anything that does not suit them is refused before either is run."""

    def __init__(
        self,
        original: Checkpoint,
        examples: Examples,
        queries: list[str],
        general: list[str],
        samples: int,
        seed: int,
    ) -> None:
        self.kind, self.task, self.config = kind_of(original), task_of(original), original.config
        self.examples, self.queries, self.general, self.seed = examples, queries, general, seed
        self.prompts = continuing.prompts_from(examples.texts, samples) if self.kind == "causal" else []
        self._require_suitable()
        self.inputs = examples.parts  # what a classifier reads
        if self.task and queries:
            self.inputs = [(query, text) for query in queries for text in examples.texts]

    def _require_suitable(self) -> None:
        reads_pairs = self.task in ("sequence", "span")
        has_pairs = self.examples.seconds is not None
        if has_pairs and not (reads_pairs or self.kind == "seq2seq"):
            raise VocabMoveError(
                "Pairs of texts are for sequence classifiers, cross-encoders, question answering and "
                "encoder-decoders. This model reads one text at a time, so pass plain strings."
            )
        if self.queries and not (reads_pairs or self.kind == "sentence"):
            raise VocabMoveError(
                "queries= is for sentence encoders and for models that read pairs, such as cross-encoders. "
                "For this model, put the queries among the texts."
            )
        if self.queries and has_pairs:
            raise VocabMoveError("Each query is paired with every text, so pass queries= or pairs, not both.")
        if self.queries and self.kind == "sentence" and len(set(self.examples.texts)) < 2:
            raise VocabMoveError("The queries search the texts, so pass at least two different texts.")

    def require_alike(self, moved: Checkpoint) -> None:
        mine, other = (
            f"{task} {kind}" if task else kind
            for kind, task in ((self.kind, self.task), (kind_of(moved), task_of(moved)))
        )
        if mine != other:
            raise VocabMoveError(f"A {other} model cannot be compared with a {mine} one.")

    def gaps(self) -> list[str]:
        """What a reader would expect of this model's verdict and will not get, each with the reason."""
        if not can_run():
            return ['the model\'s quality and speed, which need torch (pip install "vocabmove[models]")']
        if self.kind == "causal" and not self.prompts:
            return ["what it writes, since samples=0"]
        if self.kind == "sentence" and not self.queries:
            return ["search. A high mean cosine does not show that top hits stay, so pass queries="]
        if self.task == "span" and len(self.inputs[0]) == 1:
            return ["its answers. Pass (question, passage) pairs, or the questions as queries="]
        if self.kind == "seq2seq" and self.examples.seconds is None:
            return [
                "the loss on real targets. The original's outputs favour it, so pass (text, target) pairs"
            ]
        if self.task == "choice":
            return ["its choices, since a multiple-choice model must be run on its own task"]
        return []

    def run(self, source: Checkpoint, device: str | None, original: Run | None = None) -> Run:
        """Run the original, or the moved model after it."""
        if not can_run():
            return Run()
        runner, base = Runner(source, device), original or Run()
        run = Run(predictions=self._predict(runner), device=str(runner.device))
        if self.kind == "seq2seq":
            targets = self.examples.seconds or (original or run).predictions
            run.loss = measure(runner, self.examples.texts, self.seed, targets=targets)
        elif self.kind != "classification":
            run.loss = measure(runner, self.examples.texts, self.seed, base.loss)
            run.general_loss = measure(runner, self.general, self.seed, base.general_loss)
            if self.queries:
                run.predictions = scoring.embeddings(runner, self.queries) @ run.loss.vectors.T
        run.reading_speeds = reading_speeds(runner, self.examples.every_text)
        if self.prompts:
            elapsed, tokens = stopwatch(runner), min(SAMPLE_TOKENS, runner.positions // 2)
            run.samples = continuing.continuations(runner, self.prompts, tokens, self.seed)
            run.writing_speed = len("".join(run.samples).encode()) / elapsed()
        return run

    def _predict(self, runner: Runner) -> Any:
        if self.kind == "seq2seq":
            return predicting.greedy_outputs(runner, self.examples.texts)
        if self.task == "sequence":
            return predicting.label_logits(runner, self.inputs)
        if self.task == "token":
            return predicting.word_tags(runner, self.examples.texts)
        if self.task == "span" and len(self.inputs[0]) == 2:
            return predicting.answers(runner, self.inputs)
        return None

    def agreement(self, original: Run, moved: Run) -> Agreement | None:
        before, after, texts = original.predictions, moved.predictions, self.examples.texts
        if before is None:
            return None
        if self.kind == "sentence":
            return agreement.of_searches(before, after, self.queries, texts)
        if self.kind == "seq2seq":
            return agreement.of_outputs(before, after, "writes the original's greedy output for", "texts")
        if self.task == "token":
            return agreement.of_tags(before, after, texts, self.config)
        if self.task == "span":
            found = agreement.of_outputs(before, after, "gives the original's answer to", "questions")
        else:
            found = agreement.of_sequences(before, after, self.inputs, self.config)
        if self.queries and found.changes is not None:  # each text was read once for each query
            return replace(found, changes=found.changes.reshape(-1, len(texts)).mean(0), before=(), after=())
        return found
