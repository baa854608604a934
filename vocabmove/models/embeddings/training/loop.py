"""The training loop: run the stages in turn, and keep the state that validates best."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.losses import Loss
from vocabmove.models.embeddings.training.student import Batch, Example, Student

WARM_UP_STEPS = 4
CLIP = 2.0  # times the median norm: a rare batch has a gradient thousands of times that

Validate = Callable[[Embeddings], float]


class Stage(Protocol):
    def run(self, start: Embeddings, budget: Budget) -> Iterator[int]:
        """Train from `start`, and after each step yield the number of new tokens that it learned from."""

    def embeddings(self) -> Embeddings:
        """The state after the last step."""


@dataclass
class Trained:
    """A run's best state. `history` pairs the tokens learned from with the validation loss, at each check."""

    embeddings: Embeddings
    history: list[tuple[int, float]] = field(default_factory=list)
    tokens: int = 0
    interrupted: bool = False
    out_of_time: bool = False

    @property
    def improved(self) -> bool:
        return any(loss <= self.history[0][1] for _, loss in self.history[1:])

    def summary(self, baseline: str) -> str:
        kept, lowest = min(reversed(self.history), key=lambda check: check[1])
        ending = "Interrupted" if self.interrupted else "Time was up" if self.out_of_time else "Finished"
        opening = f"{ending} after {self.tokens:,} tokens."
        if not self.improved:
            return f"{opening} No state did better on validation text than {baseline}, which was kept."
        losses = f"{self.history[0][1]:.3g} for {baseline} to {lowest:.3g}"
        advice = " More minutes would give a better model." * self.out_of_time
        return f"{opening} Validation loss went from {losses}, kept at {kept:,} tokens.{advice}"

    def record(self) -> dict[str, object]:
        return {
            name: getattr(self, name)
            for name in ("tokens", "improved", "interrupted", "out_of_time", "history")
        }


def train(
    stages: Iterable[Stage], start: Embeddings, baseline: Embeddings, validate: Validate, budget: Budget
) -> Trained:
    """Each stage goes on from the one before. The result is `baseline`, unless a stage ends no worse.

    An interrupt ends the run with what it has. If that is nothing, the interrupt is raised.
    """
    began = time.monotonic()
    result = Trained(baseline, [(0, validate(baseline))])
    budget.reserve(time.monotonic() - began)
    if not math.isfinite(result.history[0][1]):
        raise VocabMoveError("The model's loss is not a finite number. Check its weights for NaN.")

    def check(state: Embeddings) -> Embeddings:
        loss = validate(state)
        if loss <= min(earlier for _, earlier in result.history):
            result.embeddings = state
        if math.isfinite(loss):
            result.history.append((result.tokens, loss))
        return state if math.isfinite(loss) else result.embeddings

    unchecked = None
    try:
        with _flushing_subnormals():
            for stage in stages:
                for tokens in stage.run(start, budget):
                    result.tokens, unchecked = result.tokens + tokens, stage
                start, unchecked = check(stage.embeddings()), None
    except KeyboardInterrupt:
        result.interrupted = True
        with suppress(KeyboardInterrupt):  # a second interrupt skips this last check
            if unchecked:
                check(unchecked.embeddings())
        if not result.improved:
            raise
    result.out_of_time = budget.out_of_time
    return result


@dataclass
class GradientStage:
    """Adam on a sum of named losses. The step size rises briefly, then falls in a line to nothing."""

    name: str
    losses: Mapping[str, Loss]
    batches: Iterable[Sequence[Example]]
    make_student: Callable[[Embeddings], Student]
    steps: int = 0  # about how many batches there are, if they are made as they are needed

    def run(self, start: Embeddings, budget: Budget) -> Iterator[int]:
        import torch

        self._student = student = self.make_student(start)
        optimiser = torch.optim.Adam(student.parameter_groups(), betas=(0.9, 0.99), foreach=True)
        rates = [group["lr"] for group in optimiser.param_groups]
        parameters = [values for group in optimiser.param_groups for values in group["params"]]
        norms: list[float] = []
        for done, examples in budget.steps(self.name, self.batches, self.steps):
            optimiser.zero_grad()
            with student.installed(), torch.enable_grad():
                batch = Batch(student.runner, examples, student)
                torch.stack([loss(batch) for loss in self.losses.values()]).sum().backward()
                del batch
            limit = CLIP * statistics.median(norms[-100:]) if norms else math.inf
            norm = float(torch.nn.utils.clip_grad_norm_(parameters, limit))
            if 0 < norm < math.inf:
                norms.append(norm)
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * min(len(norms) / WARM_UP_STEPS, 1, 1.5 * (1 - done))
                optimiser.step()
            yield sum(len(example.ids) for example in examples)

    def embeddings(self) -> Embeddings:
        return self._student.embeddings()


@contextmanager
def _flushing_subnormals() -> Iterator[None]:
    """A softmax's gradient is full of subnormal numbers, which make a CPU many times slower."""
    import torch

    was_flushing = (torch.tensor(1e-40, dtype=torch.float32) * 1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
