"""The training loop that every lesson uses: Adam, with clipped gradients, keeping the best state."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from vocabmove.models.embeddings.teaching.budget import Budget

if TYPE_CHECKING:
    from torch import Tensor

WARM_UP_STEPS = 4
CLIP = 2.0  # times the median norm: a rare batch has a gradient thousands of times that
CHECKS = 3

Rates = list[dict[str, Any]]  # tensors and their step sizes, as torch's optimisers take them


class Descent:
    """Steps of Adam whose size rises briefly, then falls in a line to nothing."""

    def __init__(self, rates: Rates) -> None:
        import torch

        self.values = [values for group in rates for values in group["params"]]
        self._rates = [group["lr"] for group in rates]
        self._optimiser = torch.optim.Adam([dict(group) for group in rates], betas=(0.9, 0.99))
        self._norms: list[float] = []

    def step(self, loss: Callable[[], Tensor], done: float) -> None:
        import torch

        self._optimiser.zero_grad()
        with torch.enable_grad(), flushing_subnormals():
            loss().backward()
        limit = CLIP * statistics.median(self._norms[-100:]) if self._norms else math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(self.values, limit))
        if 0 < norm < math.inf:
            self._norms.append(norm)
            pace = min(len(self._norms) / WARM_UP_STEPS, 1, 1.5 * (1 - done))
            for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                group["lr"] = rate * pace
            self._optimiser.step()


def descend(
    rates: Rates,
    loss: Callable[[], Tensor],
    validate: Callable[[], float],
    budget: Budget,
    stage: str,
    steps: int,
) -> tuple[float, float]:
    """Lower `loss`, which draws a batch each time, and leave the state that validates best.

    That may be the start, and it is left on an interrupt too. Returns its validation loss after the start's.
    """
    import torch

    descent = Descent(rates)
    best, first = [values.detach().clone() for values in descent.values], math.nan
    lowest = math.inf

    def check() -> float:
        nonlocal best, lowest
        with torch.no_grad(), flushing_subnormals():
            found = validate()
        if found < lowest:
            best, lowest = [values.detach().clone() for values in descent.values], found
        return found

    try:
        first, checks = check(), 1
        for done in budget.steps(stage, steps):
            if done * CHECKS >= checks:
                check()
                checks += 1
            descent.step(loss, done)
        check()
    except KeyboardInterrupt:
        budget.interrupted = True
        with suppress(KeyboardInterrupt):  # a second interrupt skips this last check
            check()
    for values, kept in zip(descent.values, best, strict=True):
        values.data = kept
    return first, lowest


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """A softmax's gradient is full of subnormal numbers, which make a CPU many times slower."""
    import torch

    was_flushing = (torch.tensor(1e-40) * 1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
