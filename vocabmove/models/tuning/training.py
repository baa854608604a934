"""Calibrating on a model's own task: Adam on the input rows, and lessons for an untied head in between."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.teaching.budget import Budget
from vocabmove.models.embeddings.teaching.descent import Descent
from vocabmove.models.embeddings.teaching.groups import find_groups
from vocabmove.models.embeddings.teaching.head import Observed, joined, observe, teach_head
from vocabmove.models.embeddings.teaching.trained_rows import TrainedRows, standardised
from vocabmove.models.runtime.windows import Window
from vocabmove.models.tuning.further import was_taught
from vocabmove.models.tuning.keeping import Keeper

if TYPE_CHECKING:
    from torch import Tensor

STEP_TOKENS = 256
STAGE_TOKENS = 16_384  # between checks, at most
HEAD_COST = 0.4  # of the head's lesson, against the stage that it follows
# Adam's step sizes. Those for rows are in units of the table's own spread.
ROW_RATE = 0.03
MAP_RATE = 0.01
BIAS_RATE = 0.02
# In a tied head every row gets a tiny gradient at every step, which Adam must not blow up to a full step.
TIED_ROWS = {"lr": 0.01, "eps": 1e-4}


class Training:
    """Only the input rows in `active` change. With `own_head`, a causal model's head is untied and taught."""

    def __init__(
        self,
        keeper: Keeper,
        change: Change,
        active: np.ndarray,
        tokens: int,
        *,
        own_head: bool,
        freeze_old: bool,
    ) -> None:
        self.keeper, self.objective, self.runner = keeper, keeper.objective, keeper.objective.runner
        self.change, self.active, self.tokens = change, active, tokens
        self.own_head, self.freeze_old, self.spent = own_head, freeze_old, 0
        start = keeper.best
        self.start = replace(start, output=head_of(start)) if own_head else start
        self.is_tied = self.runner.head is not None and self.start.output is None
        # A tied head needs every row at every step, which the shared map would make slow.
        traits = np.zeros((len(active), 0)) if self.is_tied else _traits(self.start, active, change.built)
        self.rows = TrainedRows(self.runner, start.input, active, traits)
        self.bias = self.runner.tensor(np.zeros(len(active))).requires_grad_()
        self.windows = self.objective.training()

    def run(self, budget: Budget) -> None:
        own, shared = self.rows.rates(ROW_RATE, MAP_RATE)
        descent = Descent(
            [own | TIED_ROWS if self.is_tied else own, shared, {"params": [self.bias], "lr": BIAS_RATE}]
        )
        # Left as it is, an untaught head's errors would be trained into the input rows.
        first = min(self.tokens // 4, STAGE_TOKENS) * (self.own_head and not was_taught(self.runner.source))
        ends = np.linspace(first, self.tokens, math.ceil((self.tokens - first) / STAGE_TOKENS) + 1)
        costs = {"rows 0": first / 2, "head 0": first * HEAD_COST}
        for stage, size in enumerate(np.diff(ends), 1):
            costs |= {f"rows {stage}": size, f"head {stage}": size * HEAD_COST * self.own_head}
        budget.plan(costs)
        for stage, end in enumerate(ends):
            seen: list[Observed] = []
            with self._training():
                for done in budget.steps(f"rows {stage}", math.ceil((end - self.spent) / STEP_TOKENS)):
                    if (batch := self._take(STEP_TOKENS)) and stage:
                        descent.step(partial(self._loss, batch, seen), (stage - 1 + done) / (len(ends) - 1))
                    elif batch:
                        seen.append(observe(self.runner, batch))
            if seen:
                self._teach_head(joined(seen), budget, stage)
            if stage == len(ends) - 1 or budget.interrupted or (stage and budget.is_over):
                budget.cut_short |= stage < len(ends) - 1
                return
            if self.spent:
                self.keeper.check(self.tables, self.spent)

    @property
    def tables(self) -> Embeddings:
        bias = None if self.start.bias is None else self.start.bias.astype(np.float32)
        if bias is not None:
            bias[self.active] += self.bias.detach().cpu().numpy()
        return Embeddings(self.rows.rows().detach().cpu().numpy(), self.start.output, bias)

    @contextmanager
    def _training(self) -> Iterator[None]:
        def add_to_logits(_: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
            extra = inputs[0] @ self.rows.changes().T
            return logits.index_add(
                -1, self.rows.active, extra if self.start.bias is None else extra + self.bias
            )

        self.runner.use(self.start)
        with self.rows.read_by(self.runner.embedding), ExitStack() as hooks:
            if self.is_tied and self.runner.head is not None:
                hooks.enter_context(self.runner.head.register_forward_hook(add_to_logits))
            yield

    def _loss(self, batch: list[Window], seen: list[Observed]) -> Tensor:
        def keep(states: Tensor) -> Tensor:
            targets = np.concatenate([window.targets for window in batch])
            seen.append(Observed(states.detach().cpu().numpy(), targets))
            return states

        return (self.runner.losses(batch, keep) if self.own_head else self.objective.losses(batch)).mean()

    def _teach_head(self, learn: Observed, budget: Budget, stage: int) -> None:
        """The states that training has already computed serve a second time here."""
        tables, counts = self.tables, self.objective.counts
        self.runner.use(tables)
        checked = observe(self.runner, self.objective.validation)
        groups = find_groups(self.change, tables, counts, counts, is_fresh=False, freeze_old=self.freeze_old)
        if np.isfinite(learn.states).all() and np.isfinite(checked.states).all():
            self.start = teach_head(
                self.runner, tables, groups, learn, checked, None, budget, f"head {stage}"
            )

    def _take(self, tokens: int) -> list[Window]:
        """The next windows, with about that many tokens, and never past the total."""
        batch, until = [], self.spent + tokens
        while self.spent < until and (window := next(self.windows, None)):
            room = self.tokens - self.spent
            if len(window.ids) > room and self.runner.kind == "causal" and room:
                window = Window(window.ids[:room], window.targets[:room])
            if len(window.ids) > room:
                break
            batch.append(window)
            self.spent += len(window.ids)
        return batch


def _traits(start: Embeddings, active: np.ndarray, built: np.ndarray) -> np.ndarray:
    """Each input row; for a built token, also that row again and its output row (its first piece's)."""
    is_built = np.isin(active, built)[:, None]
    tables = [standardised(table[active]) for table in (start.input, start.output) if table is not None]
    return np.column_stack([tables[0], *(table * is_built for table in tables if is_built.any())])
