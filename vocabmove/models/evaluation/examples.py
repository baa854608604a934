"""What a report is measured on: single texts, or pairs of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import as_texts, is_counts

TextsOrPairs = Iterable[str] | Iterable[Sequence[str]]


class Examples(NamedTuple):
    """The texts that are not empty, each pair's second text, and their places among those given."""

    texts: list[str]
    seconds: list[str] | None
    places: list[int]

    @property
    def parts(self) -> list[tuple[str, ...]]:
        """Each example as a tuple of one text or two."""
        return list(zip(self.texts, *([] if self.seconds is None else [self.seconds]), strict=True))

    @property
    def every_text(self) -> list[str]:
        return [text for part in self.parts for text in part]


def as_examples(given: TextsOrPairs) -> Examples:
    checked = as_texts(given)  # type: ignore[arg-type]  # refuses a bare string or a table, and reads nothing
    items: list = list(checked if is_counts(given) else given)
    are_pairs = [isinstance(item, tuple | list | np.ndarray) and len(item) == 2 for item in items]
    if any(are_pairs) and not all(are_pairs):
        place = are_pairs.index(False)
        raise VocabMoveError(
            f"Some texts are pairs, and the one at position {place} is not: {items[place]!r:.60}. "
            "Pass only single texts, or only pairs of two."
        )
    columns = [list(as_texts(column)) for column in (zip(*items, strict=True) if any(are_pairs) else [items])]
    places = [place for place in range(len(items)) if any(column[place] for column in columns)]
    if not places:
        raise VocabMoveError("There is no text to score. Pass some held-out texts.")
    texts, *rest = ([column[place] for place in places] for column in columns)
    return Examples(texts, rest[0] if rest else None, places)


def listed_texts(texts: Iterable[str], name: str = "texts") -> list[str]:
    listed = [text for text in as_texts(texts) if text]
    if not listed:
        raise VocabMoveError(f"There is no text to score in {name}=. Pass some that are not empty.")
    return listed


def general_texts() -> list[str]:
    """The bundled sample of everyday English. Nothing may be trained on it, or the verdict would be blind."""
    return (bundled_folder("data") / "general.txt").read_text(encoding="utf-8").strip().split("\n\n")
