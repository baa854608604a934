"""Which row of a CSV file or a sheet is the header. Where that cannot be told, `column=` has to say."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice
from pathlib import Path
from statistics import median

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import (
    CHAT_NAMES,
    TERM_NAMES,
    TEXT_NAMES,
    are_numbers,
    fold,
    is_number,
    is_prose,
    listed,
    mostly_prose,
)

Columns = str | int | Sequence[str | int] | None  # what `column=` takes
Row = tuple[int, list[str]]  # its line, and its cells

SAMPLE_ROWS = 200
TITLE_ROWS = 30  # how far down the header is looked for
SHORT_TITLE = 3  # rows that may be a title though they are as wide as the table
_TOTAL = re.compile(r"Total|TOTAL|Grand Total")  # a last row that sums a term list up
_YEAR = re.compile(r"(19|20)\d\d")
# These do not say which column is wanted, but a row that holds one is a header.
_COMMON_NAMES = re.compile(
    r"(\w+[ _])?(id|name|title|label|text|review|comment|tweet|message|question|answer|description|abstract"
    r"|summary|prompt|response|note|sequence|code|word|line|count)s?|column ?\d+"
    r"|" + "|".join(CHAT_NAMES) + r"|.{0,2}(文本|内容|评论|句子|正文|标签|テキスト|本文)"
)


class Evidence(IntEnum):
    """How surely a row is the header."""

    DATA = 0
    UNCLEAR = 1
    HEADER = 2
    USUAL_NAME = 3  # such as `text` or `term`
    ASKED_NAME = 4


@dataclass(frozen=True)
class Wanted:
    """The column that the caller looks for."""

    names: tuple[str, ...] = ()  # what `column=` gave
    terms: bool = False  # of a term list, and not of a corpus

    @classmethod
    def of(cls, column: object, *, terms: bool = False) -> "Wanted":
        names = column if isinstance(column, list | tuple) else [] if column is None else [column]
        return cls(tuple(map(str, names)), terms)

    def is_asked(self, cell: str) -> bool:
        # A name may go on into a nested field, or number a repeated heading. A small number is a position.
        heads = (head for name in self.names for head in (name, re.split(r"\.| \(", name)[0]))
        return any(fold(cell) == fold(head) and not (head.isdigit() and len(head) < 4) for head in heads)

    def is_usual(self, cell: str) -> bool:
        return any(names.fullmatch(fold(cell)) for names in (TERM_NAMES if self.terms else [TEXT_NAMES]))


def find_header(sample: Sequence[Row], wanted: Wanted) -> tuple[int, Evidence]:
    """The first row that is no title, and whether it is a header. The sample has no blank rows."""
    rows = [cells for _, cells in sample]
    is_wide = max(map(_filled, rows)) > 1
    gaps = [at for at in range(1, len(rows)) if sample[at][0] > _last_line(sample[at - 1]) + 1]
    # Where every other line is blank, a blank line sets nothing apart.
    gaps = gaps[:2] if len(gaps) < max(2, len(rows) - 1) else []

    def evidence(at: int) -> Evidence:
        if any(map(wanted.is_asked, rows[at])):
            return Evidence.ASKED_NAME
        if at and wanted.terms and not is_wide and "term" not in fold("".join(rows[at])):
            return Evidence.UNCLEAR  # below the first row, `word` or `name` is as likely a term
        return (_among_columns if is_wide else _in_one_column)(rows[at], rows[at + 1 :], wanted)

    def is_narrower_above(at: int) -> bool:
        return all(_filled(above) < _filled(rows[at]) for above in rows[:at])

    starts = {
        at: evidence(at)
        for at, row in enumerate(rows[:TITLE_ROWS])
        if is_narrower_above(at)
        or (at in gaps and (is_wide or at <= SHORT_TITLE))
        or any(map(wanted.is_asked, row))
    }
    headers = [at for at in starts if starts[at] >= Evidence.HEADER]
    top = max(headers, key=lambda at: (not (is_wide and _is_title(rows[at])), starts[at]), default=0)
    if headers and (starts[top] > Evidence.HEADER or not is_wide):
        return top, starts[top]
    for at in range(top + 1, min(len(rows), SHORT_TITLE + 1)):  # below a title that nothing sets apart
        is_like_data = is_wide and (any(map(is_prose, rows[at])) or not set(rows[at]).isdisjoint(rows[0]))
        if not is_like_data and evidence(at) == Evidence.USUAL_NAME:
            return at, Evidence.USUAL_NAME if is_wide and not headers else Evidence.UNCLEAR
    if headers:
        return top, starts[top]
    # There is no sure header, so only a blank row can set a title apart.
    top = next((at for at in gaps if at in starts and is_narrower_above(at)), 0)
    return top, starts[top]


def _among_columns(row: list[str], below: list[list[str]], wanted: Wanted) -> Evidence:
    numbered = row[1:] if row[0] == "" else row
    if numbered == [str(number) for number in range(len(numbered))]:  # as pandas writes unnamed columns
        return Evidence.HEADER
    is_usual = any(map(wanted.is_usual, row))
    if any(is_number(cell) and not (is_usual and _YEAR.fullmatch(cell)) for cell in row):
        return Evidence.DATA
    columns = [
        (name, [other[at] for other in below if other != row and at < len(other)])
        for at, name in enumerate(row)
        if name.strip() and not is_number(name)
    ]
    if not any(are_numbers(cells) for _, cells in columns):
        if any(name in cells for name, cells in columns):  # a label that comes again
            return Evidence.DATA
        if any(map(_is_sentence, row)) and not any(fold(cell) in ("text", "term") for cell in row):
            return Evidence.UNCLEAR
        tops_prose = not any(map(is_prose, row)) and any(_tops_prose(*column) for column in columns)
        if not (is_usual or tops_prose or any(_COMMON_NAMES.fullmatch(fold(cell)) for cell in row)):
            return Evidence.UNCLEAR
    return Evidence.USUAL_NAME if is_usual else Evidence.HEADER


def _in_one_column(row: list[str], below: list[list[str]], wanted: Wanted) -> Evidence:
    name, cells = "".join(row), ["".join(other) for other in below]
    is_usual, is_common = wanted.is_usual(name), _COMMON_NAMES.fullmatch(fold(name))
    if name == "0" and not are_numbers(cells):  # as pandas writes an unnamed column
        return Evidence.HEADER
    if fold(name) == "text" or (wanted.terms and (is_usual or fold(name) == "name")):
        return Evidence.USUAL_NAME
    if wanted.terms:  # nothing tells the heading `drug` from the term `aspirin`, but `PD-L1` is no heading
        is_code = re.search(r"\d", name) and not re.search(r"[^\W\dA-Z]{2}", name)
        return Evidence.DATA if is_code and not is_common else Evidence.UNCLEAR
    if (is_usual or is_common) and any(map(is_prose, cells)):
        return Evidence.USUAL_NAME if is_usual else Evidence.HEADER
    return Evidence.UNCLEAR if is_usual or _tops_prose(name, cells) else Evidence.DATA


def rows_as_records(rows: Iterator[Row], path: Path, wanted: Wanted) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, by column name. With no header, the names are "1", "2" and so on."""
    if not (sample := list(islice(rows, SAMPLE_ROWS))):
        return
    top, evidence = find_header(sample, wanted)
    line, header = sample[top]
    if evidence == Evidence.UNCLEAR and wanted.names and all(map(str.isdigit, wanted.names)):
        top, evidence = 0, Evidence.DATA
    if evidence == Evidence.UNCLEAR:
        lacks = f" It has no column {listed(wanted.names)}." * bool(wanted.names)
        raise VocabMoveError(
            f"{path}: line {line} may be a header or data: {listed(header, 8)}.{lacks} If it is the header, "
            f"name a column, as in column={max(header, key=len)!r:.60}. If there is none, add one that says "
            f"`{'term' if wanted.terms else 'text'}`, or give a column's number, as in column=1."
        )
    if evidence == Evidence.DATA:
        header = [""] * usual_width(sample[top:])
    times = Counter(map(fold, header))
    names = [
        f"{name.strip()} ({at})" if name.strip() and times[fold(name)] > 1 else name.strip() or str(at)
        for at, name in enumerate(header, 1)
    ]
    body: Iterable[Row] = chain(sample[top + (evidence != Evidence.DATA) :], rows)
    if wanted.terms and len(names) > 1:
        every = list(body)
        body = every[:-1] if len(every) > 1 and _TOTAL.fullmatch(every[-1][1][0]) else every
    for line, cells in body:
        if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            raise VocabMoveError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {len(names)} column(s). "
                "Quote it where a cell holds a comma or another delimiter."
            )
        if cells != header or len(header) == 1:  # joined files repeat their header
            yield line, dict(zip(names, cells, strict=False))


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _last_line(row: Row) -> int:
    return row[0] + "".join(row[1]).count("\n")


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or (is_prose(cell) and cell.endswith((".", "!", "。", "！")))


def _is_title(row: list[str]) -> bool:
    """A spreadsheet pads a title to the table's width. A header may leave only its index column unnamed."""
    return len(row) == 1 or (not row[-1].strip() and 2 * _filled(row) <= len(row) + 1)


def _tops_prose(name: str, cells: list[str]) -> bool:
    """Whether this is a mere name above a column of sentences."""
    return (
        mostly_prose(cells)
        and not _is_sentence(name)
        and (not is_prose(name) or 2 * len(name) < median(map(len, cells)))
    )
