"""Choosing evenly among items, and setting some aside to validate on."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

VALIDATION_STEP = 10


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced and in order."""
    count = min(count, len(items))
    return [items[(2 * place + 1) * len(items) // (2 * count)] for place in range(count)]


def set_aside(items: Sequence[T]) -> tuple[list[T], list[T]]:
    """The items to learn from, and every tenth item to validate on."""
    first = min(VALIDATION_STEP, len(items)) - 1
    learn = [item for index, item in enumerate(items) if index % VALIDATION_STEP != first]
    return learn, list(items[first::VALIDATION_STEP])
