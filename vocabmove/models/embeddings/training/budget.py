"""One clock and one progress bar for a run of several stages."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from operator import length_hint
from typing import Self, TypeVar

from vocabmove._support.progress import progress_bar

T = TypeVar("T")


class Budget:
    """Without `minutes`, each stage takes all its steps, and the run is repeatable.

    `costs` has the stages in order, with their costs in any one unit. They share the minutes by those, so
    that a short run still reaches the last stage. Give them more steps than they will have time for.
    """

    def __init__(self, costs: Mapping[str, float], minutes: float | None) -> None:
        self.is_timed, self.out_of_time = minutes is not None, False
        self._costs = dict(costs)
        self._began = time.monotonic()
        self._seconds = math.inf if minutes is None else 60 * float(minutes)
        self._reserved = self._done = 0.0
        style = "{l_bar}{bar}| {elapsed} spent, {remaining} left"
        self._bar = progress_bar("Training", 1, bar_format=style, smoothing=0, miniters=0, delay=0)

    def reserve(self, seconds: float) -> None:
        """Keep time back from the stages, for work that must follow the last one."""
        self._reserved = seconds

    def steps(self, stage: str, items: Iterable[T], count: int = 0) -> Iterator[tuple[float, T]]:
        """The items that time allows, and always the first, each with the share of the stage that is done.

        `count` is about how many there are, if they have no length.
        """
        names = list(self._costs)
        for skipped in names[: names.index(stage)]:
            del self._costs[skipped]
        cost = self._costs.pop(stage)
        share = cost / (cost + sum(self._costs.values())) if cost else 1e-9
        began, first, count = time.monotonic(), self._done, count or length_hint(items)
        seconds = max(share * (self._began + self._seconds - self._reserved - began), 1e-9)
        for step, item in enumerate(items):
            by_the_clock = (time.monotonic() - began) / seconds if step else 0
            done = max(min(step / count, 1), by_the_clock)
            if by_the_clock * (1 + 0.5 / max(step, 1)) >= 1:  # most of this step would come too late
                self.out_of_time = True
                break
            self._show(first + done * share * (1 - first))
            yield done, item
        self._show(first + share * (1 - first))

    def _show(self, done: float) -> None:
        self._done = done
        by_the_clock = (time.monotonic() - self._began) / self._seconds
        self._bar.update(min(by_the_clock if self.is_timed else done, 0.999) - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
