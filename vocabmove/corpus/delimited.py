"""CSV and TSV as spreadsheets save them, under whichever delimiter explains the first rows."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import are_numbers
from vocabmove.corpus.files import MAX_TEXT
from vocabmove.corpus.headers import SAMPLE_ROWS, Evidence, Row, Wanted, find_header, usual_width

ONE_COLUMN = "\0"  # a delimiter that no text file holds


class Dialect(NamedTuple):
    delimiter: str
    padded: bool = False  # a space follows each delimiter


def read_rows(lines: Iterator[str], path: Path, wanted: Wanted) -> Iterator[Row]:
    head = list(islice(lines, 5 * SAMPLE_ROWS))
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's own
        dialect, head[0] = Dialect(hint[1]), "\n"
    else:
        # A line of a corpus may hold commas without quotes. In a term list they may part two terms.
        dialect = find_dialect(head, wanted) or Dialect("," if wanted.terms else ONE_COLUMN)
    return _rows(chain(head, lines), path, dialect)


def find_dialect(lines: list[str], wanted: Wanted, *, may_be_plain: bool = False) -> Dialect | None:
    """The delimiter that makes several columns of these lines. It takes more proof if they may be prose."""
    scores = {}
    for delimiter in filter("".join(lines).__contains__, "\t,;|"):
        if not (sample := _sample(lines, Dialect(delimiter))):
            continue
        width = usual_width(sample)
        if may_be_plain and (width == 1 or 2 * sum(len(cells) == width for _, cells in sample) < len(sample)):
            continue  # most prose is known this cheaply
        top, evidence = find_header(sample, wanted)
        first, rows = sample[top][1], [cells for _, cells in sample[top:]]
        has_header = evidence >= Evidence.HEADER
        width = len(first) if has_header else usual_width(sample[top:])
        share = sum(len(row) == width for row in rows) / len(rows)
        if width == 1:
            continue
        widest = next(row for row in rows if len(row) == width)
        padded = all(re.match(r" \S", cell) for cell in widest[1:])
        columns = list(zip(*(row for row in rows[has_header:] if len(row) >= width), strict=False))[:width]
        has_numbers = any(len(cells) > 1 + (delimiter == ",") and are_numbers(cells) for cells in columns)
        # Commas in sentences can pass for a delimiter, but they do not give names, ids or labels.
        if may_be_plain:
            is_tabbed = delimiter == "\t" and any(row[0].strip() for row in rows[1:])
            is_named = evidence >= Evidence.USUAL_NAME or (has_header and not padded)
            is_table = (
                len(rows) > 1 and share >= 0.9 and (is_tabbed or is_named or (has_numbers and not padded))
            )
        else:
            has_labels = any(2 * len(set(cells)) <= len(cells) for cells in columns)
            are_names = top == 0 and all(cell.strip().isidentifier() for cell in first)
            is_table = has_header or has_numbers or are_names or (share >= 0.9 and (has_labels or not padded))
        if is_table and (top == 0 or share >= 0.5):
            scores[Dialect(delimiter, padded)] = (has_header, evidence >= Evidence.USUAL_NAME, share)
    best = max(scores, key=scores.__getitem__, default=None)
    if best and not scores[best][0] and (sample := _sample(lines, Dialect(ONE_COLUMN))):
        # A heading of its own outweighs the commas below it.
        return None if find_header(sample, wanted)[1] >= Evidence.HEADER and not may_be_plain else best
    return best


def _sample(lines: list[str], dialect: Dialect) -> list[Row]:
    sample: list[Row] = []
    with suppress(VocabMoveError):  # reading the file proper reports it
        sample.extend(islice(_rows(lines, Path(), dialect), SAMPLE_ROWS))
    return sample


def _rows(lines: Iterable[str], path: Path, dialect: Dialect) -> Iterator[Row]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    source, line, delimiter = iter(lines), 1, dialect.delimiter
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while text := again.popleft() if again else next(source, ""):
            taken.append(text)
            yield text

    def start() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=dialect.padded)

    reader = start()
    while True:
        try:
            cells = next(reader)
            if delimiter == "\t" and _swallows_rows(cells, taken):
                raise csv.Error
        except StopIteration:
            return
        except csv.Error as error:
            if delimiter not in ("\t", ONE_COLUMN):
                raise VocabMoveError(
                    f"{path}: the row at line {line} is not valid CSV ({error}). "
                    'Close its quotes, and write a quote inside a cell as "".'
                ) from None
            # Such files are often written with no quoting at all, and then a quote is just a character.
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = taken[0].removesuffix("\n").split(delimiter), start()
        if any(map(str.strip, cells)):
            yield line, cells
        line += len(taken)
        taken.clear()


def _swallows_rows(cells: list[str], lines: list[str]) -> bool:
    """Whether two stray quotes have made one cell of lines that are each a whole row."""
    return len(lines) > 1 and "\t" in "".join(cells) and len({line.count("\t") for line in lines}) == 1
