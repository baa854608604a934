"""Distillation: the original model, reading the old tokens, is the teacher of the new tokens' embeddings."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change
from vocabmove.models.embeddings.training import losses, validation
from vocabmove.models.embeddings.training.alignment import LONGEST_PAIR, Aligner
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import (
    STEP_TOKENS,
    PairData,
    WindowData,
    first_tokens,
    gather_pairs,
)
from vocabmove.models.embeddings.training.head.stage import HeadStage
from vocabmove.models.embeddings.training.loop import GradientStage, Stage, Trained, train
from vocabmove.models.embeddings.training.prompts import TextGenerator
from vocabmove.models.embeddings.training.reading import ReadingData
from vocabmove.models.embeddings.training.schedule import Schedule
from vocabmove.models.embeddings.training.student import Damping, LearningRates, Student, standardised
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import batches, special_ids_around, start_id

HIDDEN_STATE_RATES = LearningRates(0.06, 0.012)
NEXT_TOKEN_RATES = LearningRates(0.025, 0.003)
READING_RATES = LearningRates(0.045, 0.004)
FEW_TOKENS_RATES = LearningRates(0.025)  # a few have nothing to pool, and each is met far more often
DAMPED_FEW_TOKENS_RATES = LearningRates(0.08)
PHRASE_FIRST_SHARE = 0.4  # of a read-only phrase's hidden state
ANCHOR_TOKENS = 4_096
SMALL_STEP_TOKENS = 80  # for a large model on a CPU, where a step's activations set the peak memory
LONGEST_READ_ONLY = 320  # tokens in a pair, so that some echoes reach far back
MOST_CACHED = 32_768  # tokens whose teacher's states are kept, where pairs come round again


def distil(
    runner: Runner,
    change: Change,
    passages: Sequence[str],
    schedule: Schedule,
    config: TrainingConfig,
    *,
    old: Embeddings,
    start: Embeddings,
    baseline: Embeddings,
    resumed: bool = False,
    reset_head: bool = True,
) -> Trained:
    """The teacher is the runner's network on the `old` embeddings, and the student the same from `start`.

    A `resumed` run has an earlier move's folder, and so no embeddings for the tokens that it dropped.
    An untied head starts again from `old` if `reset_head`, and otherwise goes on from `start`.
    """
    old_vocabulary, draw = change.move.old, random.Random(config.seed)
    around = (
        ([start_id(old_vocabulary)], []) if runner.kind == "causal" else special_ids_around(old_vocabulary)
    )
    longest = LONGEST_READ_ONLY if config.read_only else LONGEST_PAIR
    aligner = Aligner(change, old, around, runner.context, knows_dropped=not resumed, longest=longest)
    with Budget(schedule.costs(), config.minutes) as budget:
        generator = TextGenerator(runner, budget, config.seed)
        if schedule.synthetic_corpus:
            passages = [*passages, *generator.general_text(schedule.synthetic_corpus, "synthetic corpus")]
        data = gather_pairs(aligner, passages, generator, schedule, draw)
        if not data.training and not schedule.head:
            raise VocabMoveError("No text was found that holds a new token. Pass a corpus that uses them.")
        replay = generator.general_text(schedule.replay, "replay")
        predicted = data  # the texts whose next tokens are matched
        if runner.kind == "seq2seq":
            predicted = generator.outputs(aligner, data, schedule.next_token)
        elif config.read_only:
            predicted = ReadingData(aligner, generator.chat, draw).gather(passages, replay, data, schedule)

        stages: list[Stage] = []
        if data.training:
            runner.use(aligner.join(start))
            stages += _GradientStages(runner, aligner, schedule, config, draw).of(data, predicted, replay)
        if schedule.head:
            windows = WindowData(change.move.new, passages, runner.context, schedule.head)
            chosen = windows.sample(schedule.head * (4 if schedule.is_timed else 1), draw)
            planned = len(first_tokens(chosen, schedule.head))
            head = HeadStage(
                runner,
                change,
                windows,
                chosen[:planned],
                config,
                replay=replay,
                reset_from=old if reset_head else None,
                spare=chosen[planned:],
            )
            stages.append(head)
            validate = validation.mean_loss(runner, losses.cross_entropy, batches(windows.validation, 256))
        else:
            pairs = [pair.source or pair for pair in predicted.validation]
            validate = validation.against_the_teacher(runner, aligner, pairs, schedule)
        return train(stages, start, baseline, validate, budget)


@dataclass
class _GradientStages:
    runner: Runner
    aligner: Aligner
    schedule: Schedule
    config: TrainingConfig
    draw: random.Random

    def of(self, data: PairData, predicted: PairData, replay: Sequence[str]) -> Iterator[Stage]:
        """Hidden states are a cheap start: they need a third of the layers, and the next token all."""
        runner, aligner, schedule = self.runner, self.aligner, self.schedule
        repeats = data.tokens < min(schedule.hidden_states, MOST_CACHED)
        share = PHRASE_FIRST_SHARE * bool(schedule.reading and aligner.move.new.has_phrases)
        hidden: dict[str, losses.Loss] = {
            "hidden states": losses.HiddenStateLoss(runner, data.validation, cache=repeats, first_share=share)
        }
        guards, damping = self._guards(predicted, replay)
        stage = partial(self._stage, damping=damping)
        first = {**hidden, **guards} if self._is_tied else hidden
        yield stage("hidden states", first, data, schedule.hidden_states, HIDDEN_STATE_RATES)

        if (tokens := schedule.reading or schedule.next_token) and predicted.training:
            repeats = predicted.tokens < min(tokens, MOST_CACHED)
            divergence = losses.NextTokenKL(
                runner, aligner, writes=not schedule.reading, cache=repeats, suppresses=schedule.suppresses
            )
            last: dict[str, losses.Loss] = {"next-token KL": divergence, **guards}
            if schedule.reading:
                rates = READING_RATES._replace(body=schedule.trains_body)
                yield stage("reading", last, predicted, tokens, rates)
            else:
                yield stage("next token", {**last, **hidden}, predicted, tokens, NEXT_TOKEN_RATES)

    @property
    def _is_tied(self) -> bool:
        """Then the head moves with the embeddings."""
        return self.runner.head is not None and self.aligner.old.output is None

    def _guards(
        self, predicted: PairData, replay: Sequence[str]
    ) -> tuple[dict[str, losses.Loss], Damping | None]:
        """What keeps the new tokens from being written where they should not be."""
        runner, aligner = self.runner, self.aligner
        if self.schedule.next_token and (pairs := list(aligner.pairs(replay))):
            suppression = losses.SuppressionLoss(runner, aligner, pairs)
            return {"suppression": suppression}, Damping(suppression.states)
        if self._is_tied and runner.kind != "causal" and predicted.training:
            anchored = predicted.sample(ANCHOR_TOKENS, self.draw)
            return {"anchor": losses.AnchorLoss(runner, aligner, anchored)}, None
        return {}, None

    def _stage(
        self,
        name: str,
        named: Mapping[str, losses.Loss],
        data: PairData,
        tokens: int,
        rates: LearningRates,
        damping: Damping | None,
    ) -> Stage:
        aligner, scale = self.aligner, self.schedule.learning_rate
        change, ids = aligner.change, aligner.change.trainable
        pieces = [standardised(aligner.old.input[change.pieces_at(place)[ids]]) for place in (0, -1)]
        if self.config.read_only:  # to copy a token, the model must find its middle pieces in it too
            spellings = [change.move.sources[id][1:-1] for id in ids]
            for place in (0, 1):
                rows = aligner.old.input[[(*middle, 0, 0)[place] for middle in spellings]]
                pieces.append(standardised(rows) * np.array([[len(middle) > place] for middle in spellings]))
        few = DAMPED_FEW_TOKENS_RATES if damping else FEW_TOKENS_RATES
        own, shared = (few if change.is_small and not self.schedule.trains_body else rates)[:2]
        student = partial(
            Student,
            self.runner,
            ids=ids,
            features=np.column_stack([*pieces, np.ones(len(ids))]),
            rates=LearningRates(scale * own, scale * shared, body=scale * rates.body),
            aligner=aligner,
            trains_untied_head=name == "next token",
            damping=damping,
            seed=self.config.seed,
        )
        largest = SMALL_STEP_TOKENS if self.runner.saves_memory else STEP_TOKENS
        steps = data.steps(tokens, self.draw, is_timed=self.schedule.is_timed, largest=largest)
        return GradientStage(name, named, steps, student)
