"""Which row of a CSV file or a sheet is the header. Where no rule tells, `column=` has to say."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode, multimode
from typing import Literal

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
    word_count,
)

Row = tuple[int, list[str]]  # its line, and its cells
Kind = Literal["header", "data", "unclear"]

SAMPLE_ROWS = 200
TITLE_ROWS = 30  # how far down the header is looked for
SHORT_TITLE = 3  # rows that may be a title though they are as wide as the table
_YEAR = re.compile(r"(19|20)\d\d")
_HEADINGS = re.compile(
    r"(\w+[ _])?(id|name|title|label|category|sentiment|text|review|comment|tweet|message|question|answer"
    r"|description|abstract|summary|prompt|response|instruction|input|output|note|sequence|code)s?"
    r"|column ?\d+|.{0,2}(文本|内容|评论|句子|正文|标签|テキスト|本文)|"
    + "|".join([TEXT_NAMES.pattern, TERM_NAMES.pattern, *CHAT_NAMES])
)


@dataclass(frozen=True)
class Wanted:
    """The column that the caller looks for."""

    names: tuple[str, ...] = ()  # what `column=` gave
    terms: bool = False  # of a term list, and not of a corpus
    advice: str = ""  # what to do if there is no such header, from a caller that has no `column=`

    @classmethod
    def of(cls, column: object, *, terms: bool = False) -> "Wanted":
        names = column if isinstance(column, list | tuple) else [] if column is None else [column]
        return cls(tuple(map(str, names)), terms)

    def is_asked_in(self, row: list[str]) -> bool:
        # A name may go on into a nested field, or number a repeated heading. A small number is a position.
        names = {fold(head) for name in self.names for head in (name, re.split(r"\.| \(", name)[0])}
        return any(fold(cell) in names and not re.fullmatch(r"\d{0,3}", fold(cell)) for cell in row)

    def is_named_in(self, row: list[str]) -> bool:
        """Whether a cell says `text` or, in a term list, `term`, as data seldom does."""
        names = list(map(fold, row))
        return any("term" in n and TERM_NAMES.fullmatch(n) for n in names) if self.terms else "text" in names


def find_header(sample: Sequence[Row], wanted: Wanted) -> tuple[int, Kind]:
    """The first row below any title, and what it is. The sample has no blank rows."""
    rows = [cells for _, cells in sample]
    widths = list(map(_width, rows[:TITLE_ROWS]))
    asked = [at for at in range(len(widths)) if wanted.is_asked_in(rows[at])]
    if asked := [at for at in asked if at == 0 or not any(map(_is_count, rows[at]))]:
        return max(asked, key=widths.__getitem__), "header"

    # A title is narrower than the header, or a blank row sets it apart.
    is_wide = any(sum(bool(cell.strip()) for cell in row) > 1 for row in rows)
    ends = [line + "".join(cells).count("\n") for line, cells in sample[:TITLE_ROWS]]
    gaps = [at for at in range(1, len(widths)) if sample[at][0] > ends[at - 1] + 1]
    starts = {at for at, width in enumerate(widths) if width > max(widths[:at], default=0)}
    starts |= {at for at in gaps[:2] if is_wide or (at <= SHORT_TITLE and wanted.is_named_in(rows[at]))}
    headers = [at for at in sorted(starts) if _kind(rows[at:], wanted, is_wide) == "header"]
    top = max(headers, key=lambda at: (widths[at], wanted.is_named_in(rows[at])), default=0)
    if not wanted.is_named_in(rows[top]):
        # The header may also be below a title that nothing sets apart.
        for at in range(top + 1, len(widths))[: SHORT_TITLE if headers else None]:
            if wanted.is_named_in(rows[at]) and _kind(rows[at:], wanted, is_wide) == "header":
                return at, "header" if is_wide and not headers and at <= SHORT_TITLE else "unclear"
        if is_wide and widths[top] == 1 < mode(widths):  # a title, with no sure header below it
            return top, "unclear"
    return top, _kind(rows[top:], wanted, is_wide)


def _kind(rows: list[list[str]], wanted: Wanted, is_wide: bool) -> Kind:
    """What the first of these rows is."""
    first = rows[0]
    below = [row for row in rows if row != first]
    if [cell for cell in first if cell] == list(map(str, range(len(first) - (not first[0])))):
        return "header"  # as pandas writes columns that have no names
    if not is_wide:
        return _kind_of_cell("".join(first), list(map("".join, below)), wanted)
    columns = [
        (name, [row[at] for row in below if at < len(row)])
        for at, name in enumerate(first)
        if name.strip() or at == 0  # an index has no name
    ]
    for name, cells in columns:
        if _is_count(name) or all(map(_YEAR.fullmatch, [name, *cells])):
            return "unclear" if wanted.is_named_in(first) else "data"
    if any(are_numbers(cells) and not is_number(name) for name, cells in columns):
        return "header"
    if any(name.strip() and name in cells for name, cells in columns):
        return "data"  # a label that comes again
    is_known = any(_HEADINGS.fullmatch(fold(name)) for name in first) and not any(map(_is_sentence, first))
    return "header" if is_known or wanted.is_named_in(first) else "unclear"


def _kind_of_cell(first: str, below: list[str], wanted: Wanted) -> Kind:
    """What the first cell of a table's only column is."""
    name = fold(first)
    if wanted.terms:  # nothing tells the heading `drug` from the term `aspirin`
        return "header" if TERM_NAMES.fullmatch(name) or name in ("name", "text") else "unclear"
    if name == "text" or (_HEADINGS.fullmatch(name) and any(map(is_prose, below))):
        return "header"
    # A survey's question heads answers that end otherwise.
    ends_alike = _stop(first) in (".", "!", "。", "！", *multimode(map(_stop, below or [first])))
    return "data" if _is_sentence(first) and ends_alike else "unclear"


def rows_as_records(rows: Iterator[Row], path: Path, wanted: Wanted) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, by column name. With no header, the names are "1", "2" and so on."""
    if not (sample := list(islice(rows, SAMPLE_ROWS))):
        return
    top, kind = find_header(sample, wanted)
    line, header = sample[top]
    if kind == "unclear" and wanted.names and all(map(str.isdigit, wanted.names)):
        top, kind = 0, "data"
    if kind != "header" and wanted.advice:
        raise VocabMoveError(f"{path}: line {line} lacks the columns: {listed(header, 8)}. {wanted.advice}")
    if kind == "unclear":
        lacks = f" It has no column {listed(wanted.names)}." * bool(wanted.names)
        raise VocabMoveError(
            f"{path}: line {line} may be a header or data: {listed(header, 8)}.{lacks} If it is the header, "
            f"name a column, as in column={max(header, key=len)!r:.60}. If there is none, add one that says "
            f"`{'term' if wanted.terms else 'text'}`, or give a column's number, as in column=1."
        )
    if kind == "data":
        header = [""] * mode(len(cells) for _, cells in sample[top:])
    names = [name.strip() or str(at) for at, name in enumerate(header, 1)]
    keys = list(map(fold, names))
    names = [f"{name} ({at})" if keys.count(fold(name)) > 1 else name for at, name in enumerate(names, 1)]
    body: Iterable[Row] = chain(sample[top + (kind == "header") :], rows)
    if wanted.terms and len(names) > 1:
        body = list(body)
        if len(body) > 1 and body[-1][1][0] in ("Total", "TOTAL", "Grand Total"):
            body.pop()
    for line, cells in body:
        if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            raise VocabMoveError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {len(names)} column(s). "
                "Quote it where a cell holds a comma or another delimiter."
            )
        if cells != header or len(header) == 1:  # joined files repeat their header
            yield line, dict(zip(names, cells, strict=False))


def _is_count(cell: str) -> bool:
    """A number that cannot be a heading, as a year can."""
    return is_number(cell) and not _YEAR.fullmatch(cell)


def _width(row: list[str]) -> int:
    """A spreadsheet pads a title with empty cells. A header leaves only its index column empty."""
    return 1 + sum(bool(cell.strip()) for cell in row[1:])


def _stop(cell: str) -> str:
    last = cell.rstrip(" \n\"'”’)")[-1:]
    return last if last in ".!?:。！？：" else ""


def _is_sentence(cell: str) -> bool:
    return word_count(cell) > (1 if _stop(cell) else 3)
