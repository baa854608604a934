"""The held-out data of an evaluation: single texts or pairs, and any search queries."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import as_texts, is_counts

TextsOrPairs = Iterable[str] | Iterable[Sequence[str]]


class Examples(NamedTuple):
    texts: list[str]
    second_texts: list[str] | None = None  # the other half of each pair
    positions: Sequence[int] = ()  # of each example in the user's input, which may also hold empty ones
    queries: Sequence[str] = ()

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """Each example as a tuple of one text or two."""
        return list(zip(self.texts, *filter(None, [self.second_texts]), strict=True))

    @property
    def all_texts(self) -> list[str]:
        return [text for row in self.rows for text in row]

    @property
    def classifier_inputs(self) -> list[tuple[str, ...]]:
        """Each query with every text, or without queries the examples as they are."""
        return list(product(self.queries, self.texts)) or self.rows


def as_examples(given: TextsOrPairs, queries: Sequence[str] = ()) -> Examples:
    checked = as_texts(given)  # type: ignore[arg-type]  # refuses a bare string or a table, and reads nothing
    items: list = list(checked if is_counts(given) else given)
    are_pairs = [isinstance(item, tuple | list | np.ndarray) and len(item) == 2 for item in items]
    if any(are_pairs) and not all(are_pairs):
        at = are_pairs.index(False)
        raise VocabMoveError(
            f"Some texts are pairs, and the one at position {at} is not: {items[at]!r:.60}. "
            "Pass only single texts, or only pairs of two."
        )
    columns = [list(as_texts(column)) for column in (zip(*items, strict=True) if any(are_pairs) else [items])]
    positions = [at for at in range(len(items)) if any(column[at] for column in columns)]
    if not positions:
        raise VocabMoveError("There is no text to score. Pass some held-out texts.")
    texts, *rest = ([column[at] for at in positions] for column in columns)
    return Examples(texts, rest[0] if rest else None, positions, queries)


def non_empty(texts: Iterable[str], argument: str) -> list[str]:
    listed = [text for text in as_texts(texts) if text]
    if not listed:
        raise VocabMoveError(f"There is no text to score in {argument}=. Pass some that are not empty.")
    return listed


def general_texts() -> list[str]:
    """The bundled sample of everyday English. It is held out: nothing may be trained on it."""
    return (bundled_folder("data") / "general.txt").read_text(encoding="utf-8").strip().split("\n\n")
