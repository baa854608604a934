"""Whether a delimiter explains a file, and which of its rows is the header."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from vocabmove.corpus.columns import (
    CHAT_NAMES,
    USUAL_NAMES,
    fold,
    is_prose,
    listed,
    mostly_prose,
    unspaced_letters,
)

TITLE_ROWS = 30  # how far down the header is looked for
ONE_COLUMN = "\0"  # a delimiter that no text file holds
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
# These do not say which column is the text, but a first row that holds one is a header.
_COMMON_NAMES = re.compile(
    r"(.*[ _])?(id|name|title|label|text|review|comment|tweet|message|question|answer|description|abstract"
    r"|summary|prompt|response|note|sequence|code|word|line)s?"
    r"|" + "|".join(CHAT_NAMES) + r"|.{0,2}(文本|内容|评论|句子|正文|标签|テキスト|本文)"
)


class Sample(NamedTuple):
    """A file's first rows under one delimiter."""

    delimiter: str
    padded: bool  # a space follows each delimiter
    rows: list[list[str]]  # those that are not blank
    after_gaps: set[int]  # the rows that follow a blank one


class TableShape(NamedTuple):
    sample: Sample
    names: list[str]  # "1", "2", ... where there is no header
    top: int  # how many rows come before the table
    has_header: bool
    doubt: str | None  # what to warn of, if a row that is left out may be data
    score: tuple[float, ...]  # the higher, the better this delimiter explains the file


def find_shape(sample: Sample, asked: Sequence[str]) -> TableShape | None:
    rows = sample.rows
    if not rows:
        return None
    named = _named_header(sample, asked)
    top = _top_of_table(sample) if named is None else named
    row, below = rows[top], rows[top + 1 :]
    if len(row) == 1 and sample.delimiter != ONE_COLUMN:
        return None
    share = sum(len(other) == len(row) for other in rows[top:]) / len(rows[top:])
    has_header = named is not None or _is_header(row, below)
    is_sure = has_header and _is_surely_header(row, below, asked)
    if len(row) > 1 and named is None and not _is_table(sample, top, share, has_header, is_sure):
        return None

    doubt = None
    if has_header and not is_sure:
        doubt = (
            f"took the row {listed(row, 4)} for the header. If it is data, put a header above it; "
            "if not, name a column with column=."
        )
    elif top and top not in sample.after_gaps and (not has_header or len(row) == 1):
        doubt = f"took {top} row(s) for a title and skipped them, from {rows[0][0][:40]!r}."
    names = row if has_header else [str(number + 1) for number in range(len(row))]
    score = (named is not None, len(row) > 1, has_header, share)
    return TableShape(sample, names, top, has_header, doubt, score)


def _is_table(sample: Sample, top: int, share: float, has_header: bool, is_sure: bool) -> bool:
    """Commas in sentences can pass for a delimiter, so rows must agree unless the first is a header."""
    rows = sample.rows[top:]
    has_keys = any(map(_are_keys, zip(*rows[has_header:], strict=False)))
    if sample.padded and not (has_keys or (is_sure and share == 1) or _has_common_name(rows[0])):
        return False
    if top == 0 and all(map(str.isidentifier, rows[0])):
        return True
    if top >= len(rows) and not is_sure:
        return False
    return share >= (0.5 if has_header else 0.9)


def _are_keys(cells: Sequence[str]) -> bool:
    """Numbers or labels, as a sentence that is cut at its commas does not give."""
    return len(cells) > 1 and (all(map(_NUMBER.fullmatch, cells)) or 2 * len(set(cells)) <= len(cells))


def _top_of_table(sample: Sample) -> int:
    """The first row that has the usual number of cells and is not a title."""
    rows, gap = sample.rows, min(sample.after_gaps, default=0)
    if sample.delimiter == ONE_COLUMN:  # only a blank row can set a title apart
        is_title = 0 < gap <= 5 and _has_common_name(rows[gap]) and _is_header(rows[gap], rows[gap + 1 :])
        return gap if is_title else 0
    width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    full = (at for at, row in enumerate(rows[:TITLE_ROWS]) if len(row) == width and not _is_title(row))
    top = next(full, 0)
    is_ragged = len(rows[0]) > 1 and all(map(str.isidentifier, rows[0]))
    return 0 if is_ragged and not _is_header(rows[top], rows[top + 1 :]) else top


def _named_header(sample: Sample, asked: Sequence[str]) -> int | None:
    """The first row that names a text column. A title that reads "Text" loses to a wider row below it."""
    rows, wanted = sample.rows, [fold(name) for name in asked] or USUAL_NAMES
    found = [
        at
        for at, row in enumerate(rows[:TITLE_ROWS])
        for index, cell in enumerate(row)
        if fold(cell) in wanted
        and not _NUMBER.fullmatch(cell)
        and (at == 0 or _follows_a_title(sample, at, index, is_asked=bool(asked)))
        and ((at == 0 and (asked or fold(cell) == "text")) or not _is_data(row, index, rows[at + 1 :]))
    ]
    return next(
        (at for at in found if not _is_title(rows[at]) and len(rows[at]) > 1), next(iter(found), None)
    )


def _follows_a_title(sample: Sample, at: int, index: int, is_asked: bool) -> bool:
    """Whether the rows above are a title. If they are like this one, its `content` or `body` is a value."""
    above, row, below = sample.rows[:at], sample.rows[at], sample.rows[at + 1 :]
    if any(map(_NUMBER.fullmatch, row)):
        return False
    is_first_of_its_shape = not any(
        len(other) == len(row) and _filled(other) >= _filled(row) for other in above
    )
    if is_asked or is_first_of_its_shape or _tops_numbers(below):
        return True
    is_short = len(row) == 1 and at <= 3 and not any(cells[0].endswith((".", "。")) for cells in above)
    is_text = mostly_prose([cells[index] for cells in below if index < len(cells)])
    if at in sample.after_gaps:
        return is_text or fold(row[index]) == "text"
    return is_short and is_text


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(row: list[str], index: int, below: list[list[str]]) -> bool:
    """A value that recurs in its column, in a row that differs, is data. So is one beside a sentence."""
    recurs = any(other != row and other[index : index + 1] == [row[index]] for other in below)
    return recurs or any(cell.endswith((".", "!", "。")) and is_prose(cell) for cell in row)


def _is_title(row: list[str]) -> bool:
    """A spreadsheet pads a title to the table's width. A header may leave only its index column unnamed."""
    return len(row) > 1 and not row[-1].strip() and 2 * _filled(row) <= len(row) + 1


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    if _is_numbering(row):
        return True
    if len(row) == 1:
        # A lone cell is a header only if it is one word above sentences.
        is_named = _has_common_name(row) and any(is_prose(cells[0]) for cells in below)
        return row[0].strip().isidentifier() and (is_named or _tops_prose(row, below))
    if any(map(_NUMBER.fullmatch, row)):
        return False
    if _tops_numbers(below):
        return True
    if any(_is_sentence(cell) or (cell and _is_data(row, index, below)) for index, cell in enumerate(row)):
        return False
    return _has_common_name(row) or _tops_prose(row, below) or not any(map(is_prose, row))


def _is_surely_header(row: list[str], below: list[list[str]], asked: Sequence[str]) -> bool:
    names = {fold(cell) for cell in row}
    if _is_numbering(row) or _has_common_name(row) or not names.isdisjoint(map(fold, asked)):
        return True
    is_usual = not names.isdisjoint(USUAL_NAMES)
    if len(row) == 1:
        return is_usual and _tops_prose(row, below)
    are_words = all(name.isascii() and not is_prose(name) for name in names)
    return _tops_numbers(below) or (are_words and (is_usual or _tops_prose(row, below)))


def _is_numbering(row: list[str]) -> bool:
    """As pandas writes unnamed columns."""
    numbered = row[1:] if row[0] == "" else row
    return numbered == [str(number) for number in range(len(numbered))]


def _has_common_name(row: list[str]) -> bool:
    return any(len(cell.split()) < 3 and _COMMON_NAMES.fullmatch(fold(cell)) for cell in row)


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 4 or unspaced_letters(cell) > 8 or cell.endswith((".", "。", "！"))


def _tops_numbers(below: list[list[str]]) -> bool:
    return any(all(map(_NUMBER.fullmatch, cells)) for cells in zip(*below, strict=False))


def _tops_prose(row: list[str], below: list[list[str]]) -> bool:
    """Whether some cell is a mere name above a column of sentences."""
    return any(
        mostly_prose(cells)
        and not _is_sentence(name)
        and (not is_prose(name) or 2 * len(name) < median(map(len, cells)))
        for name, cells in zip(row, zip(*below, strict=False), strict=False)
    )
