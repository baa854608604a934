"""The calibration loop: Adam on the input rows and, between stages, a closed-form fit of an untied head."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import Progress
from vocabmove.models.checkpoints import record
from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.methods.fitted import has_linear_head, observe
from vocabmove.models.methods.head_fit import Observed, fit_head
from vocabmove.models.running.windows import Window
from vocabmove.models.tuning.adjusting import Adjustment
from vocabmove.models.tuning.objectives import Objective

STEP_TOKENS = 256
STAGE_TOKENS = 16_384  # between checks, at most
WARM_UP_STEPS = 4


class Training:
    """`best` holds the tables with the lowest validation loss so far, in the dtypes that are stored."""

    def __init__(self, objective: Objective, budget: int, *, keep_tied: bool) -> None:
        self.objective, self.runner, self.budget = objective, objective.runner, budget
        source = self.runner.source
        self.best = self.stored = start = source.tables()
        self.runner.use(start)
        self.spent, self.history = 0, [(0, objective.validate())]
        if not math.isfinite(self.history[0][1]):
            raise VocabMoveError("The model's loss is not a finite number. Check its weights for NaN.")

        self.fits_head = (
            self.runner.kind == "causal"
            and (not source.tied or (source.can_untie and not keep_tied))
            and has_linear_head(self.runner, objective.validation[0])
        )
        if self.fits_head and source.tied:
            start = replace(start, output=start.input)
        move = record.saved_move(source.files)
        routes = move.routes if move else ["copied"] * len(start.input)
        built = np.isin(routes, ("reread", "nothing"))
        self.adjustment = Adjustment(self.runner, start, np.flatnonzero(objective.counts), built)
        self.windows = objective.training()

    def run(self) -> None:
        import torch

        optimiser = torch.optim.Adam(self.adjustment.groups, betas=(0.9, 0.99))
        rates = [group["lr"] for group in optimiser.param_groups]
        with Progress("Calibrating", total=self.budget, unit="token") as progress, _flushing_subnormals():
            files = self.runner.source.files
            is_fitted = record.method(files) == "fitted" or record.is_calibrated(files)
            if (
                self.fits_head
                and not is_fitted
                and (first := self._take(min(self.budget // 4, STAGE_TOKENS)))
            ):
                # Left as it is, the head's errors would be trained into the input rows.
                self._fit_head(observe(self.runner, first))
                self.check()
                progress.update(self.spent)
            begun, stages = self.spent, math.ceil((self.budget - self.spent) / STAGE_TOKENS)
            for end in np.linspace(begun, self.budget, stages + 1)[1:]:
                seen: list[Observed] = []
                with self.adjustment:
                    while self.spent < end and (batch := self._take(STEP_TOKENS)):
                        left = (self.budget - self.spent + STEP_TOKENS) / (self.budget - begun)
                        pace = min(1, (self.spent - begun) / (WARM_UP_STEPS * STEP_TOKENS), 1.5 * left)
                        for group, rate in zip(optimiser.param_groups, rates, strict=True):
                            group["lr"] = rate * pace
                        self._step(optimiser, batch, seen)
                        progress.update(sum(len(window.ids) for window in batch))
                if seen:
                    self._fit_head(Observed(*map(np.concatenate, zip(*seen, strict=True))))
                self.check()

    def check(self) -> None:
        """Validate the present state, rounded as it would be written, and keep it if it is the best."""
        tables, stored = self.adjustment.tables(), self.stored
        head = stored.input if stored.output is None else stored.output
        with np.errstate(over="ignore"):  # an overflow makes the loss infinite
            rounded = Tables(
                tables.input.astype(stored.input.dtype),
                None if tables.output is None else tables.output.astype(head.dtype),
                None if tables.bias is None or stored.bias is None else tables.bias.astype(stored.bias.dtype),
            )
        self.runner.use(rounded)
        loss = self.objective.validate()
        if loss < min(earlier for _, earlier in self.history):
            self.best = rounded
        if math.isfinite(loss):
            self.history.append((self.spent, loss))

    def _step(self, optimiser: Any, batch: list[Window], seen: list[Observed]) -> None:
        import torch

        targets = np.concatenate([window.targets for window in batch])

        def keep(states: torch.Tensor) -> torch.Tensor:
            seen.append(Observed(states.detach().cpu().numpy(), targets))
            return states

        with torch.enable_grad():
            losses = self.runner.losses(batch, keep) if self.fits_head else self.objective.losses(batch)
            optimiser.zero_grad()
            losses.mean().backward()
        torch.nn.utils.clip_grad_norm_([group["params"][0] for group in optimiser.param_groups], 1.0)
        optimiser.step()

    def _fit_head(self, learn: Observed) -> None:
        """The states that training has already computed serve a second time here."""
        tables = self.adjustment.tables()
        self.runner.use(tables)
        checked = observe(self.runner, self.objective.validation)
        if np.isfinite(learn.states).all() and np.isfinite(checked.states).all():
            fitted = fit_head(tables, learn, checked, self.objective.counts)
            self.adjustment.start = replace(fitted, input=self.adjustment.start.input)

    def _take(self, tokens: int) -> list[Window]:
        """The next windows, with about that many tokens, and never past the budget."""
        batch, until = [], self.spent + tokens
        while self.spent < until and (window := next(self.windows, None)):
            room = self.budget - self.spent
            if len(window.ids) > room and self.runner.kind == "causal" and room:
                window = Window(window.ids[:room], window.targets[:room])
            if len(window.ids) > room:
                break
            batch.append(window)
            self.spent += len(window.ids)
        return batch


@contextmanager
def _flushing_subnormals() -> Iterator[None]:
    """A softmax's gradient is full of subnormal numbers, which make a CPU many times slower."""
    import torch

    was_flushing = (torch.tensor(1e-40) * 1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
