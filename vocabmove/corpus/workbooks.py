"""The rows of an Excel workbook, with each cell as it was typed."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import Converted, listed
from vocabmove.corpus.files import open_bytes
from vocabmove.corpus.headers import SAMPLE_ROWS, TITLE_ROWS, Row, Wanted


def read_sheet(path: Path, wanted: Wanted) -> Iterator[Row]:
    """The only visible sheet that holds anything, or else the only one that names the column."""
    from openpyxl import load_workbook

    with open_bytes(path) as stream:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it would not save
            books = [load_workbook(stream, read_only=True, data_only=only) for only in (True, False)]
        visible = [sheet.title for sheet in books[0].worksheets if sheet.sheet_state == "visible"]
        samples = {title: list(islice(_rows(books, title), SAMPLE_ROWS)) for title in visible}
        names = wanted.is_asked_in if wanted.names else wanted.is_named_in
        named = [title for title in visible if any(names(cells) for _, cells in samples[title][:TITLE_ROWS])]
        if len(titles := named or [title for title in visible if samples[title]]) > 1:
            raise VocabMoveError(
                f"{path} has the sheets {listed(titles)}. Save the one that you mean as a file of its own, "
                "or name a column= that only it has."
            )
        for title in titles:
            width = max(len(cells) for _, cells in samples[title])
            yield from ((line, cells + [""] * (width - len(cells))) for line, cells in _rows(books, title))


def _rows(books: list[Any], title: str) -> Iterator[Row]:
    values, formulas = (book[title] for book in books)
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs store a wrong size, which would cut the sheet short
    for line, rows in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        if any(map(str.strip, cells := list(map(_typed_text, *rows)))):
            yield line, cells


def _typed_text(cell: Any, source: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:  # a formula has no value until a spreadsheet has calculated it
        return Converted(source.value) if source.data_type == "f" and cell.data_type == "n" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str) and cell.data_type != "e":
        return re.sub(r"\r\n?", "\n", unescape(value))
    # Excel keeps 15 digits, and writes a number in full only if it is neither huge nor tiny.
    is_plain = cell.data_type == "n" and cell.number_format in ("General", "@", "0" * (value == int(value)))
    return f"{value:.15g}" if is_plain and "e" not in f"{value:.15g}" else Converted(value)
