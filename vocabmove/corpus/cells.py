"""What a cell holds, and what a heading says."""

import re
from collections.abc import Iterable, Sequence

TEXT_NAMES = re.compile(r"texts?|contents?|body|sentences?|document")
CHAT_NAMES = ("messages", "conversation", "conversations", "dialog", "dialogue", "turns", "utterances")
TERM_NAMES = re.compile(
    r"(?!(long|short|mid|full|near) )(\w+[ _]){0,2}terms?|(token|word|phrase|keyword)s?|vocab(ulary)?"
)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*%?")
_UNSPACED = re.compile("[\u0e00-\u10ff\u2e80-\U0010ffff]")  # scripts that are written without spaces


class Number(str):
    """A JSON number as it was written. Alone it is text, as in a CSV file; in a list it is an id or a tag."""


class Converted(str):
    """A workbook's cell that no longer holds what was typed: a date, a percentage, an error or a formula."""


def fold(name: str) -> str:
    return " ".join(name.casefold().split())


def listed(names: Sequence[str], most: int = 40) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:most]) + ", ..." * (len(names) > most)


def is_number(cell: str) -> bool:
    return isinstance(cell, Converted) or _NUMBER.fullmatch(cell.strip()) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and all(map(is_number, filled))


def word_count(cell: str) -> int:
    """Of the cell's start. Where a script has no spaces, two characters count as a word."""
    start = cell[:200]
    return max(sum(any(map(str.isalpha, word)) for word in start.split()), len(_UNSPACED.findall(start)) // 2)


def is_prose(cell: str) -> bool:
    return word_count(cell) > 1
