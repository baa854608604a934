"""CSV and TSV as spreadsheets save them, under whichever delimiter explains the first rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee
from pathlib import Path
from statistics import mode

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import is_number
from vocabmove.corpus.files import MAX_TEXT
from vocabmove.corpus.headers import SAMPLE_ROWS, Row, Wanted, find_header

ONE_COLUMN = "\0"  # a delimiter that no text file holds


def read_rows(lines: Iterator[str], path: Path, wanted: Wanted) -> Iterator[Row]:
    head = list(islice(lines, 5 * SAMPLE_ROWS))
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's own
        delimiter, head[0] = hint[1], "\n"
    elif wanted.terms:  # a stray delimiter may part two terms, so it must be an error
        delimiter = find_delimiter(head, wanted) or (
            "\t" if any("\t" in line.strip() for line in head) else ","
        )
    else:
        delimiter = find_delimiter(head, wanted) or ONE_COLUMN
    return _rows(chain(head, lines), path, delimiter)


def find_delimiter(lines: list[str], wanted: Wanted, *, may_be_prose: bool = False) -> str | None:
    """What makes several columns of these lines, with the space that follows it, if one always does."""
    scores = {}
    for delimiter in filter("".join(lines).__contains__, "\t,;|"):
        sample = _sample(lines, delimiter)
        if not sample or (may_be_prose and 2 * sum(len(cells) > 1 for _, cells in sample) < len(sample)):
            continue
        top, kind = find_header(sample, wanted)
        rows = [cells for _, cells in sample[top:]]
        if (width := len(rows[0]) if kind == "header" else mode(map(len, rows))) == 1:
            continue
        first, *below = whole = [row for row in rows if len(row) == width]
        share = len(whole) / len(rows)
        is_spaced = all(re.match(r" \S", cell) for cell in first[1:])
        # Punctuation can pass for a delimiter, but it has a space after it, and gives no header or numbers.
        if not may_be_prose:
            has_evidence = kind == "header" or any(map(is_number, first))
            is_table = (kind, top) == ("header", 0) or share >= (0.5 if has_evidence else 0.9)
            is_table &= has_evidence or not is_spaced
        elif delimiter == "\t":
            is_table = share >= 0.9 and any(row[0].strip() for row in below)  # and not just indentation
        else:
            has_ids = any(all(map(is_number, cells)) for cells in zip(*whole, strict=True))
            has_ids &= bool(re.search(rf"\D[{delimiter}]|[{delimiter}]\D", "".join(lines)))  # unlike 2,4-D
            is_table = share >= 0.9 and bool(below) and not is_spaced and (kind == "header" or has_ids)
        if is_table:
            scores[delimiter + " " * is_spaced] = (kind == "header", share)
    return max(scores, key=scores.__getitem__, default=None)


def _sample(lines: list[str], delimiter: str) -> list[Row]:
    sample: list[Row] = []
    with suppress(VocabMoveError):  # reading the file proper reports it
        sample.extend(islice(_rows(lines, Path(), delimiter), SAMPLE_ROWS))
    return sample


def _rows(lines: Iterable[str], path: Path, delimiter: str) -> Iterator[Row]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    dialect = csv.reader([], delimiter=delimiter[0], skipinitialspace=len(delimiter) > 1, strict=True).dialect
    (source,), number = tee(lines, 1), 1
    for line in source:
        reader = csv.reader(chain([line], tee(source)[1]), dialect)  # reads ahead, and uses nothing up
        try:
            cells, more = next(reader), reader.line_num - 1
            if more and delimiter == "\t" and _swallows_rows(cells, [line, *islice(tee(source)[1], more)]):
                raise csv.Error
        except csv.Error as error:
            if delimiter not in ("\t", ONE_COLUMN):
                raise VocabMoveError(
                    f"{path}: the row at line {number} is not valid CSV ({error}). "
                    'Close its quotes, and write a quote inside a cell as "".'
                ) from None
            # Such files are often written with no quoting at all, and then a quote is just a character.
            cells, more = line.removesuffix("\n").split(delimiter), 0
        if any(map(str.strip, cells)):
            yield number, cells
        number += 1 + len(list(islice(source, more)))


def _swallows_rows(cells: list[str], lines: list[str]) -> bool:
    """Whether two stray quotes have made one cell of lines that are each a whole row."""
    return "\t" in "".join(cells) and len({line.count("\t") for line in lines}) == 1
