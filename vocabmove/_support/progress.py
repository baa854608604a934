"""The package's one progress bar."""

import math
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

T = TypeVar("T")

QUIET_SECONDS = 3.0


def is_off() -> bool:
    return os.environ.get("TQDM_DISABLE", "") not in ("", "0")


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def bar_class() -> type:
    from tqdm import tqdm

    from vocabmove._support.bars import NotebookBar

    return NotebookBar if in_notebook() else tqdm


@contextmanager
def status(text: str) -> Iterator[None]:
    """In a notebook, a line that says what is being waited for, and goes away afterwards."""
    if is_off() or not in_notebook():
        yield
        return
    with bar_class()(desc=text, bar_format="{desc}"):
        yield


class Progress:
    """A bar that appears once the job has run for a few seconds, and goes away when it ends.

    Until then tqdm is not even imported, so a short job leaves no trace in a notebook. As with any
    tqdm bar, the environment variable TQDM_DISABLE=1 turns it off. A job that `is_long` shows its bar
    at the first update, with the time left in place of the counts.
    """

    def __init__(
        self, description: str, *, total: int | None = None, unit: str = "it", is_long: bool = False
    ) -> None:
        self._options: dict[str, Any] = {"desc": description, "total": total, "unit": unit}
        if is_long:
            self._options |= {"bar_format": "{l_bar}{bar}| {elapsed} spent, {remaining} left", "smoothing": 0}
        self._due = math.inf if is_off() else time.monotonic() + (0 if is_long else QUIET_SECONDS)
        self._done = 0
        self._bar: Any = None

    def update(self, amount: int = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due:
            options = {"initial": self._done, "unit_scale": self._done >= 1000, **self._options}
            self._bar = bar_class()(leave=False, disable=False, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


def track(items: Iterable[T], description: str, *, total: int | None = None, unit: str = "it") -> Iterator[T]:
    """The items, with a bar that counts them."""
    if total is None and hasattr(items, "__len__"):
        total = items.__len__()
    with Progress(description, total=total, unit=unit) as progress:
        for item in items:
            yield item
            progress.update()
