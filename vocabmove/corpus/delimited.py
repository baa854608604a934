"""CSV and TSV as spreadsheets save them: any delimiter, and perhaps a title above the header."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.columns import CHAT_NAMES, SAMPLE_ROWS, Reading, choose_columns, fold, listed
from vocabmove.corpus.decoding import MAX_TEXT, split_lines
from vocabmove.corpus.headers import ONE_COLUMN, Sample, find_shape
from vocabmove.corpus.nested import is_stored_chat, record_texts

_BLANK_ROW = re.compile(r'(?:[\s,;|]|"")*')


def read_delimited(blocks: Iterator[str], reading: Reading, usual: str) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    path, lines = reading.path, split_lines(blocks)
    head = _take_sample(lines)
    delimiters = list(dict.fromkeys([usual, ",", ";", "\t", "|", ONE_COLUMN]))
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's own
        delimiters, head[0] = [hint[1], ONE_COLUMN], "\n"
    asked = [name for whole in reading.asked for name in (whole, whole.partition(".")[0])]
    shapes = [shape for each in delimiters if (shape := find_shape(_parse(head, path, each), asked))]
    if not shapes:
        return
    shape = max(shapes, key=lambda shape: shape.score)
    names, delimiter = shape.names, shape.sample.delimiter
    reading.title_rows = shape.top
    rows = _rows(chain(head, lines), path, delimiter, shape.sample.padded)
    rows = _data_rows(islice(rows, shape.top + shape.has_header, None), names, path, delimiter)
    first = list(islice(rows, SAMPLE_ROWS))
    if not first:
        return
    if any(_has_chat(names, cells) for _, cells in first):
        records = (
            (line, dict(zip(map(fold, names), cells, strict=False))) for line, cells in chain(first, rows)
        )
        yield from record_texts(records, reading, "line")
        return
    indices = choose_columns(names, [cells for _, cells in first], reading)
    if shape.doubt:
        reading.warn(shape.doubt)
    short = []
    for line, cells in chain(first, rows):
        if len(cells) <= min(indices):
            short.append(line)
        for index in indices:
            if index < len(cells) and cells[index]:
                yield cells[index]
    if short:
        message = f"skipped {len(short)} row(s) that end before column {listed(reading.chosen)}"
        reading.warn(f"{message}, the first at line {short[0]}.")


def _data_rows(
    rows: Iterator[tuple[int, list[str]]], names: list[str], path: Path, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    for line, cells in rows:
        if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            raise VocabMoveError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {len(names)} columns. "
                f"Put quotes round any cell that holds {delimiter!r}."
            )
        if cells != names or len(names) == 1:  # joined files repeat their header
            yield line, cells


def _has_chat(names: list[str], cells: list[str]) -> bool:
    return any(
        fold(name) in CHAT_NAMES and is_stored_chat(cell) for name, cell in zip(names, cells, strict=False)
    )


def _parse(lines: list[str], path: Path, delimiter: str) -> Sample:
    def rows(padded: bool) -> list[tuple[int, list[str]]]:
        found: list[tuple[int, list[str]]] = []
        with suppress(VocabMoveError):  # reading the file proper reports it
            found.extend(_rows(lines, path, delimiter, padded))
        return found

    found = rows(padded=False)
    padded = delimiter in ",;" and _is_padded([cells for _, cells in found])
    found = rows(padded=True) if padded else found
    gaps = {at for at, (line, _) in enumerate(found) if at and _BLANK_ROW.fullmatch(lines[line - 2])}
    # Where every other line is blank, a blank line sets nothing apart.
    return Sample(
        delimiter,
        padded,
        [cells for _, cells in found],
        gaps if len(gaps) < max(2, len(found) - 1) else set(),
    )


def _is_padded(rows: list[list[str]]) -> bool:
    """Whether a space follows each delimiter as a habit. Otherwise it is part of the cell: indentation."""
    later = [cells for row in rows if (cells := [cell for cell in row[1:] if cell])]
    spaced = [cells for cells in later if all(cell[0] == " " for cell in cells)]
    if any(cell.startswith(' "') for cells in later for cell in cells):
        return True
    has_single = any(cell[1:2] != " " for cells in spaced for cell in cells)
    return 2 * len(spaced) >= len(later) > 0 and (has_single or later[0] in spaced)


def _take_sample(lines: Iterator[str]) -> list[str]:
    """The first lines, ending outside quotes where the quotes allow it."""
    sample, quotes = [], 0
    for line in lines:
        sample.append(line)
        quotes += line.count('"')
        if len(sample) >= (100 * SAMPLE_ROWS if quotes % 2 else SAMPLE_ROWS) and line.strip():
            break
    return sample


def _rows(lines: Iterable[str], path: Path, delimiter: str, padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    source, line = iter(lines), 1
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while text := again.popleft() if again else next(source, ""):
            taken.append(text)
            yield text

    def start() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded)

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
