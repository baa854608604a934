"""Progress bars. They are tqdm's, so the environment variable TQDM_DISABLE=1 turns them off."""

from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

QUIET_SECONDS = 3.0


class TextBar(tqdm):
    """A bar that appears once its job has run for a few seconds, and is erased when the job ends.

    It is text in a notebook too, since a widget would be dead once the notebook is saved and opened again.
    Nested bars share one line, since a notebook cannot move its cursor up.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options = {"delay": QUIET_SECONDS, **options, "leave": False, "position": 0}
        super().__init__(*arguments, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        # tqdm's `set_postfix` and `set_description` would draw before the delay, and leave that behind.
        return self.format_dict["elapsed"] >= self.delay and super().display(msg, pos)


def progress_bar(description: str, total: float | None = None, *, unit: str = "it", **options: Any) -> tqdm:
    """A bar to `update` in a `with` block. The options are tqdm's: `delay=0` shows it at once."""
    return TextBar(desc=description, total=total, unit=unit, **{"unit_scale": total is None} | options)


def track(items: Iterable[T], description: str, *, total: int | None = None, unit: str = "it") -> Iterator[T]:
    """The items, with a bar that counts them."""
    yield from progress_bar(description, total or length_hint(items) or None, unit=unit, iterable=items)
