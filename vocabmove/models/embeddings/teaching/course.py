"""The lessons in order: find or write texts, learn to read the new tokens, then learn to write them."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.teaching.anchor import ANCHOR_TOKENS, Anchor
from vocabmove.models.embeddings.teaching.body import Body
from vocabmove.models.embeddings.teaching.budget import Budget
from vocabmove.models.embeddings.teaching.contexts import Author
from vocabmove.models.embeddings.teaching.descent import Rates, descend
from vocabmove.models.embeddings.teaching.groups import find_groups
from vocabmove.models.embeddings.teaching.head import Observed, joined, observe, teach_head
from vocabmove.models.embeddings.teaching.material import Material, gather
from vocabmove.models.embeddings.teaching.pairs import Pair, Pairing, in_batches
from vocabmove.models.embeddings.teaching.plan import Plan
from vocabmove.models.embeddings.teaching.reading import Reading
from vocabmove.models.embeddings.teaching.trained_rows import TrainedRows, standardised
from vocabmove.models.embeddings.teaching.writing import Guard, Output, Writing
from vocabmove.models.runtime import windows as scoring
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import set_aside, spread
from vocabmove.models.runtime.windows import TRAINING_WINDOW, Window, batches, start_id, training_windows
from vocabmove.trainers.token_counts import count_ids

if TYPE_CHECKING:
    from torch import Tensor

STEP_TOKENS = 256
CHECK_TOKENS = (512, 2_048)  # an eighth of the head's lesson, within these bounds
# Adam's steps for each row's own change and for the shared map, in units of the table's spread.
READING_RATES = (0.06, 0.012)
WRITING_RATES = (0.025, 0.003)
FEW_RATES = (0.025, 0.0)  # a few rows have nothing to pool, and each is met far more often


class Course:
    """The teacher is the runner's network on the `old` tables, and the student the same on `tables`.

    `tables` is at all times the best state so far, so that an interrupt loses only the step in hand.
    `distances` are the first lesson's validation loss, before and after.
    """

    def __init__(
        self,
        runner: Runner,
        change: Change,
        old: Embeddings,
        start: Embeddings,
        plan: Plan,
        budget: Budget,
        seed: int,
    ) -> None:
        self.runner, self.change, self.old, self.tables = runner, change, old, start
        self.plan, self.budget, self.seed = plan, budget, seed
        self.random = random.Random(seed)
        self.body = Body(runner)
        self.distances: tuple[float, float] | None = None
        self.reached = 0  # the taught tokens that some text held
        self.spent = 0  # the tokens learned from
        self.check: list[Pair] = []
        self.divergences: tuple[float, float] | None = (
            None  # the writing lesson's loss: last, and at the start
        )

    def run(self, passages: Sequence[str]) -> None:
        try:
            self._run(passages)
        except KeyboardInterrupt:
            self.budget.interrupted = True

    def _run(self, passages: Sequence[str]) -> None:
        runner, plan, move = self.runner, self.plan, self.change.move
        self.budget.plan(plan.costs(self.body.share))
        framing = ([start_id(move.old)], []) if runner.kind == "causal" else scoring.framing(move.old)
        pairing = Pairing(self.change, framing, runner.context, knows_lost=plan.knows_lost)
        author = Author(runner, self.budget, self.seed)
        material = gather(pairing, passages, author, plan, self.random)
        self.reached, self.check = material.reached, material.check
        if not material.learn and not plan.head_tokens:
            raise VocabMoveError(
                "No text was found in which a new token is read. Pass a corpus that uses them."
            )
        replay = author.replay(plan.replay_tokens)
        if material.learn:
            self._teach_rows(material, list(pairing.read(replay)) if plan.writing_tokens else [])
        if plan.head_tokens and not self.budget.interrupted:
            self._teach_head(passages, replay)

    def _teach_rows(self, material: Material, replay: Sequence[Pair]) -> None:
        runner, change, plan = self.runner, self.change, self.plan
        old_rows, start = len(self.old.input), self.tables
        slots = np.searchsorted(change.built, change.taught)
        ends = (self.old.input[change.pieces_at(place)[change.taught]] for place in (0, -1))
        traits = np.column_stack([*map(standardised, ends), np.ones(len(slots))])
        joint = np.concatenate(
            [table.astype(np.float32) for table in (self.old.input, start.input[change.built])]
        )
        rows = TrainedRows(runner, joint, old_rows + slots, traits)
        trained, output = [rows], None
        guard: Guard | Anchor | None = None
        bias = runner.tensor(np.zeros(len(change.built)) if start.bias is None else start.bias[change.built])
        read_at, write_at = (FEW_RATES, FEW_RATES) if change.is_small else (READING_RATES, WRITING_RATES)
        if plan.writing_tokens:
            runner.use(self.old)
            if start.output is not None:
                trained.append(TrainedRows(runner, start.output[change.built], slots, traits))
            output = Output(trained[-1], old_rows if start.output is None else 0, bias)
            guard = Guard(runner, output, replay, old_rows) if replay else None
        elif runner.kind != "causal" and runner.head is not None and start.output is None:
            guard = Anchor(runner, Output(rows, old_rows, bias), material.sample(ANCHOR_TOKENS, self.random))

        def lesson(
            name: str, loss: Callable[[Sequence[Pair]], Tensor], rates: Rates, tokens: int
        ) -> tuple[float, float]:
            def guarded(pairs: Sequence[Pair]) -> Tensor:
                return loss(pairs) + (guard.loss() if guard else 0)

            steps, checks = (
                material.batches(tokens, STEP_TOKENS, self.random),
                in_batches(material.check, 512),
            )
            waiting = iter(steps)

            def next_loss() -> Tensor:
                batch = next(waiting)
                self.spent += sum(len(pair.new) for pair in batch)
                return guarded(batch)

            found = descend(
                rates,
                next_loss,
                lambda: sum(float(guarded(batch)) for batch in checks) / len(checks),
                self.budget,
                name,
                len(steps),
            )
            if not rows.own.any():  # not one step was kept
                self.spent *= not self.budget.interrupted
            self.tables = replace(start, input=self._with_built(start.input, rows, old_rows))
            if output and start.output is not None:
                self.tables = replace(self.tables, output=self._with_built(start.output, output.rows, 0))
            return found

        def divergence() -> float:
            return sum(float(writing.loss(batch).detach()) for batch in in_batches(material.check, 512))

        with rows.read_by(runner.embedding):
            reading = Reading(self.body, material.check, remember=material.tokens < plan.reading_tokens)
            if output:
                first_pieces = change.pieces_at(0)[change.built]
                writing = Writing(runner, reading, output, first_pieces, change.copies >= 0)
                untaught = divergence()
            self.distances = lesson(
                "reading", reading.loss, rows.rates(*read_at, plan.pace), plan.reading_tokens
            )
            if output and not self.budget.interrupted:
                rates = [rate for each in trained for rate in each.rates(*write_at, plan.pace)]
                lesson("writing", writing.loss, rates, plan.writing_tokens)
                self.divergences = divergence(), untaught

    def _with_built(self, table: np.ndarray, rows: TrainedRows, first: int) -> np.ndarray:
        filled = table.astype(np.float32)
        filled[self.change.built] = rows.rows(first).detach().cpu().numpy()
        return filled

    def _teach_head(self, passages: Sequence[str], replay: Sequence[str]) -> None:
        runner, change, plan = self.runner, self.change, self.plan
        new, tables = change.move.new, self.tables
        learn, check = map(new.encode_batch, set_aside(passages))
        replayed = new.encode_batch(replay)
        counts, replay_counts = (count_ids(readings, len(new)) for readings in (learn, replayed))
        groups = find_groups(
            change, tables, counts, replay_counts, is_fresh=plan.is_fresh, freeze_old=plan.freeze_old
        )
        if plan.is_fresh:
            tables = self._undivided(groups.active)
        runner.use(tables)

        size, start = min(TRAINING_WINDOW, runner.context), start_id(new)
        learning, checking = (training_windows(part, start, runner.context) for part in (learn, check))
        learning = self.random.sample(learning, min(len(learning), max(plan.head_tokens // size, 1)))
        checking = spread(checking, int(np.clip(plan.head_tokens // 8, *CHECK_TOKENS)) // size)
        replaying = [window for ids in replayed for window in training_windows([ids], start, runner.context)]
        learned = self._observe("corpus states", learning)
        self.spent += len(learned.targets)
        self.tables = teach_head(
            runner,
            tables,
            groups,
            learned,
            self._observe("check states", checking),
            self._observe("replay states", replaying) if replaying else None,
            self.budget,
        )

    def _undivided(self, active: np.ndarray) -> Embeddings:
        """Each active token gets its first piece's output row, whose probability its group is to keep."""
        move, output = self.change.move, head_of(self.tables).astype(np.float32)
        output[active] = move.apply(head_of(self.old), combine="first")[active]
        bias = None if self.tables.bias is None else self.tables.bias.astype(np.float32)
        if bias is not None and self.old.bias is not None:
            bias[active] = move.apply(self.old.bias, combine="first")[active]
        return Embeddings(self.tables.input, output, bias)

    def _observe(self, stage: str, windows: Sequence[Window]) -> Observed:
        groups = batches(windows)
        steps = zip(self.budget.steps(stage, len(groups)), groups, strict=False)
        return joined(observe(self.runner, batch) for _, batch in steps)
