"""CSV and TSV as spreadsheets save them: any delimiter, and perhaps a title above the header."""

import csv
import re
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.corpora.columns import SAMPLE_ROWS, USUAL_NAMES, choose_column, fold, is_prose
from vocabmove.corpora.decoding import MAX_TEXT, split_lines

TITLE_ROWS = 30  # how far down the header is looked for
ONE_COLUMN = "\0"  # a delimiter that no text file holds
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


class TableShape(NamedTuple):
    delimiter: str
    names: list[str]  # "1", "2", ... where there is no header
    skipped: int  # rows that are not blank and come before the data
    score: tuple[float, ...]  # the higher, the better this delimiter explains the file


def read_delimited(blocks: Iterator[str], path: Path, column: str | None, usual: str) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    lines = split_lines(blocks)
    sample = _take_sample(lines)
    delimiters = list(dict.fromkeys([usual, ",", ";", "\t", "|", ONE_COLUMN]))
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE)):  # Excel's own
        delimiters, sample[0] = [hint[1], ONE_COLUMN], "\n"
    shapes = [shape for delimiter in delimiters if (shape := _find_shape(sample, path, delimiter, column))]
    if not shapes:
        return
    delimiter, names, skipped, _ = max(shapes, key=lambda shape: shape.score)
    rows = islice(_rows(chain(sample, lines), path, delimiter), skipped, None)
    first = list(islice(rows, SAMPLE_ROWS))
    index = choose_column(names, [cells for _, cells in first], path, column)
    short = []
    for line, cells in chain(first, rows):
        if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            raise VocabMoveError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {len(names)} columns. "
                f"Put quotes round any cell that holds {delimiter!r}."
            )
        if len(cells) <= index:
            short.append(line)
        elif cells[index] and (cells != names or len(names) == 1):  # joined files repeat their header
            yield cells[index]
    if short:
        message = f"{path}: skipped {len(short)} row(s) that end before column {names[index]!r}"
        warnings.warn(f"{message}, the first at line {short[0]}.", VocabMoveWarning, 2)


def _take_sample(lines: Iterator[str]) -> list[str]:
    """The first lines, ending outside quotes where the quotes allow it."""
    sample, quotes = [], 0
    for line in lines:
        sample.append(line)
        quotes += line.count('"')
        if len(sample) >= (100 * SAMPLE_ROWS if quotes % 2 else SAMPLE_ROWS) and line.strip():
            break
    return sample


def _rows(lines: Iterable[str], path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    source, line = iter(lines), 1
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while text := again.popleft() if again else next(source, ""):
            taken.append(text)
            yield text

    def start() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;")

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


def _find_shape(sample: list[str], path: Path, delimiter: str, column: str | None) -> TableShape | None:
    rows: list[list[str]] = []
    with suppress(VocabMoveError):  # reading the file proper reports it
        rows.extend(cells for _, cells in _rows(sample, path, delimiter))
    if not rows:
        return None
    named = _named_header(rows, [fold(column)] if column else USUAL_NAMES)
    top = _top_of_table(rows) if named is None else named
    width = len(rows[top])
    if width == 1 and delimiter != ONE_COLUMN:
        return None
    share = sum(len(row) == width for row in rows[top:]) / len(rows[top:])
    has_header = named is not None or _is_header(rows[top], rows[top + 1 :])
    # Commas in sentences can pass for a delimiter, so rows must agree unless the first is plainly a header.
    is_plain_header = top == 0 and (named is not None or all(map(str.isidentifier, rows[0])))
    if width > 1 and not is_plain_header and share < (0.5 if has_header else 0.9):
        return None
    names = rows[top] if has_header else [str(number + 1) for number in range(width)]
    return TableShape(delimiter, names, top + has_header, (named is not None, width > 1, has_header, share))


def _top_of_table(rows: list[list[str]]) -> int:
    """The first row that has the usual number of cells and is not a title."""
    width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    full = (at for at, row in enumerate(rows[:TITLE_ROWS]) if len(row) == width and not _is_title(row))
    top = next(full, 0)
    is_ragged = len(rows[0]) > 1 and all(map(str.isidentifier, rows[0]))
    return 0 if is_ragged and not _is_header(rows[top], rows[top + 1 :]) else top


def _named_header(rows: list[list[str]], wanted: Iterable[str]) -> int | None:
    """The first row that names a text column. A title that reads "Text" loses to a wider row below it."""
    found = [
        at
        for at, row in enumerate(rows[:TITLE_ROWS])
        for index, cell in enumerate(row)
        if fold(cell) in wanted
        and (at == 0 or not any(map(_NUMBER.fullmatch, row)))
        and not _NUMBER.fullmatch(cell)
        # A value that recurs in its column, in a row that differs, is data.
        and not any(other != row and other[index : index + 1] == [cell] for other in rows[at + 1 :] if at)
    ]
    return next(
        (at for at in found if not _is_title(rows[at]) and len(rows[at]) > 1), next(iter(found), None)
    )


def _is_title(row: list[str]) -> bool:
    """A spreadsheet pads a title to the table's width. A header may leave only its index column unnamed."""
    return (
        len(row) > 1 and not row[-1].strip() and 2 * sum(bool(cell.strip()) for cell in row) <= len(row) + 1
    )


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    numbered = row[1:] if row[0] == "" else row
    if numbered == [str(number) for number in range(len(numbered))]:  # as pandas writes unnamed columns
        return True
    if len(row) == 1:
        # A lone cell is a header only if it is one word above sentences.
        return row[0].strip().isidentifier() and 2 * sum(is_prose(cells[0]) for cells in below) > len(below)
    if any(map(_NUMBER.fullmatch, row)):
        return False
    tops_numbers = any(all(map(_NUMBER.fullmatch, cells)) for cells in zip(*below, strict=False))
    return tops_numbers or not any(len(cell.split()) > 4 or cell.endswith(".") for cell in row)
