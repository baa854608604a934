"""What a cell holds, and what a column's name says: the evidence for finding a header and a column."""

import re
from collections.abc import Iterable, Sequence

TEXT_NAMES = re.compile(r"texts?|contents?|body|sentences?|document")
CHAT_NAMES = ("messages", "conversation", "conversations", "dialog", "dialogue", "turns", "utterances")
# In order of preference.
TERM_NAMES = (
    re.compile(r"terms?"),
    re.compile(
        r"(?!(long|short|mid|full|near) )(\w+[ _]){1,2}terms?|(token|word|phrase|keyword)s?|vocab(ulary)?"
    ),
)

_NUMBER = re.compile(r"[-+]?\d[\d.,]*%?")


class Number(str):
    """A JSON number as it was written. Alone it is text, as in a CSV file; in a list it is an id or a tag."""


class Converted(str):
    """A workbook's date, percentage or error. The workbook does not keep what was typed."""


def fold(name: str) -> str:
    return " ".join(name.casefold().split())


def listed(names: Sequence[str], most: int = 40) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:most]) + ", ..." * (len(names) > most)


def is_number(cell: str) -> bool:
    return isinstance(cell, Converted) or _NUMBER.fullmatch(cell.strip()) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and all(map(is_number, filled))


def has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell[:200]))


def is_prose(cell: str) -> bool:
    """Several words, or a stretch of a script that is written without spaces."""
    start = cell[:200]
    unspaced = (letter for letter in start if "\u0e00" <= letter < "\u1100" or letter >= "\u2e80")
    return sum(map(has_letters, start.split())) > 1 or len(list(unspaced)) > 3


def mostly_prose(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_prose, cells)) > len(cells)
