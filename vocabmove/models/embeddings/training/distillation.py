"""Distillation: the original model, reading the old tokens, is the teacher of the new tokens' embeddings."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change
from vocabmove.models.embeddings.training import losses, validation
from vocabmove.models.embeddings.training.alignment import Aligner, Pair
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import PairData, WindowData, gather_pairs
from vocabmove.models.embeddings.training.head.stage import HeadStage
from vocabmove.models.embeddings.training.loop import GradientStage, Stage, Trained, train
from vocabmove.models.embeddings.training.prompts import TextGenerator
from vocabmove.models.embeddings.training.schedule import Schedule
from vocabmove.models.embeddings.training.student import LearningRates, Student, standardised
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import batches, special_ids_around, start_id

HIDDEN_STATE_RATES = LearningRates(0.06, 0.012)
NEXT_TOKEN_RATES = LearningRates(0.025, 0.003)
FEW_TOKENS_RATES = LearningRates(0.025)  # a few have nothing to pool, and each is met far more often
ANCHOR_TOKENS = 4_096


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
    aligner = Aligner(change, old, around, runner.context, knows_dropped=not resumed)
    with Budget(schedule.costs(), config.minutes) as budget:
        generator = TextGenerator(runner, budget, config.seed)
        if schedule.synthetic_corpus:
            passages = [*passages, *generator.general_text(schedule.synthetic_corpus, "synthetic corpus")]
        data = gather_pairs(aligner, passages, generator, schedule, draw)
        if not data.training and not schedule.head:
            raise VocabMoveError("No text was found that holds a new token. Pass a corpus that uses them.")
        replay = generator.general_text(schedule.replay, "replay")
        decoded = generator.outputs(aligner, data, schedule.next_token) if runner.kind == "seq2seq" else data

        stages: list[Stage] = []
        if data.training:
            runner.use(aligner.join(start))
            replayed = list(aligner.pairs(replay)) if schedule.next_token else []
            stages += _gradient_stages(runner, aligner, data, decoded, replayed, schedule, draw)
        if schedule.head:
            windows = WindowData(change.move.new, passages, runner.context, schedule.head)
            chosen, origin = windows.sample(schedule.head, draw), old if reset_head else None
            stages.append(
                HeadStage(runner, change, windows, chosen, config, replay=replay, reset_from=origin)
            )
            validate = validation.mean_loss(runner, losses.cross_entropy, batches(windows.validation))
        else:
            pairs = [pair.source or pair for pair in decoded.validation]
            validate = validation.against_the_teacher(runner, aligner, pairs)
        return train(stages, start, baseline, validate, budget)


def _gradient_stages(
    runner: Runner,
    aligner: Aligner,
    data: PairData,
    decoded: PairData,
    replay: Sequence[Pair],
    schedule: Schedule,
    draw: random.Random,
) -> Iterator[Stage]:
    """Hidden states are a cheap start, since they need a third of the layers. The next token needs all."""
    change, ids = aligner.change, aligner.change.trainable
    first_and_last = (aligner.old.input[change.pieces_at(place)[ids]] for place in (0, -1))
    features = np.column_stack([*map(standardised, first_and_last), np.ones(len(ids))])

    def student(rates: LearningRates, trains_head: bool = False) -> partial[Student]:
        own, shared = (
            rate * schedule.learning_rate for rate in (FEW_TOKENS_RATES if change.is_small else rates)[:2]
        )
        rates = LearningRates(own, shared)
        return partial(
            Student,
            runner,
            ids=ids,
            features=features,
            rates=rates,
            aligner=aligner,
            trains_untied_head=trains_head,
        )

    repeats = data.tokens < schedule.hidden_states
    hidden: dict[str, losses.Loss] = {
        "hidden states": losses.HiddenStateLoss(runner, data.validation, cache=repeats)
    }
    guards: dict[str, losses.Loss] = {}
    if replay:
        guards["suppression"] = losses.SuppressionLoss(runner, aligner, replay)
    is_tied = runner.head is not None and aligner.old.output is None  # then it moves with the embeddings
    if is_tied and runner.kind != "causal" and decoded.training:
        guards["anchor"] = losses.AnchorLoss(runner, aligner, decoded.sample(ANCHOR_TOKENS, draw))
    first = hidden | guards if is_tied else hidden
    steps = data.steps(schedule.hidden_states, draw)
    yield GradientStage("hidden states", first, steps, student(HIDDEN_STATE_RATES))

    if schedule.next_token and decoded.training:
        second: dict[str, losses.Loss] = {
            "next-token KL": losses.NextTokenKL(runner, aligner),
            **hidden,
            **guards,
        }
        steps = decoded.steps(schedule.next_token, draw)
        yield GradientStage("next token", second, steps, student(NEXT_TOKEN_RATES, trains_head=True))
