"""One bar and one clock for a job of several stages."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Self

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import Progress

TICKS = 1000


def require_minutes(minutes: object) -> None:
    if minutes is not None and (
        isinstance(minutes, bool) or not isinstance(minutes, Real) or not float(minutes) > 0
    ):
        raise VocabMoveError(f"minutes must be a number above 0, or None for no limit, not {minutes!r}.")


class Budget:
    """Each stage has a fixed number of steps, so a run is repeatable unless `minutes` cuts it short.

    The stages share the minutes by their costs, so that a short run still reaches the last one.
    """

    def __init__(self, description: str, minutes: float | None = None) -> None:
        self.interrupted = self.cut_short = False
        self._end = math.inf if minutes is None else time.monotonic() + 60 * float(minutes)
        self._progress = Progress(description, total=TICKS, is_long=True)
        self._costs: dict[str, float] = {}
        self._ticks = 0

    @property
    def is_over(self) -> bool:
        return self.interrupted or time.monotonic() >= self._end

    def plan(self, costs: Mapping[str, float]) -> None:
        """The stages to come, in order, and their costs in any one unit."""
        self._costs = dict(costs)

    def steps(self, stage: str, count: int) -> Iterator[float]:
        """Before each step, the share of the stage that is done: by steps or by time, whichever is further.

        The first step is always taken, unless the job was interrupted.
        """
        names = list(self._costs)
        for passed_over in names[: names.index(stage)] if stage in names else ():
            del self._costs[passed_over]
        cost = self._costs.pop(stage, 0)
        share = cost / (cost + sum(self._costs.values())) if cost else 1
        began, first = time.monotonic(), self._ticks
        seconds, ticks = max(share * (self._end - began), 1e-9), share * (TICKS - first) * bool(cost)
        for step in range(count):
            done = max(step / count, (time.monotonic() - began) / seconds) if step else 0
            self.cut_short |= done >= 1
            if done >= 1 or self.interrupted:
                break
            self._advance(first + done * ticks)
            yield done
        self._advance(first + ticks)

    def _advance(self, ticks: float) -> None:
        self._progress.update(int(ticks) - self._ticks)
        self._ticks = int(ticks)

    def __enter__(self) -> Self:
        self._progress.update(0)
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.__exit__()
