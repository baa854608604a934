"""A list of terms or tokens, given as it is or as a file that somebody saved."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike
from vocabmove._support.texts import find_surrogate
from vocabmove.tokenizer.files import read_bytes, read_json, read_text

Terms = Iterable[str] | PathLike

_HEADING = re.compile(r"(?i)(term|token|word|phrase|keyword|name|text)s?|vocab(ulary)?")
_MOST_TITLE_ROWS = 3  # above a table's header
_NUMBER = re.compile(r"[-+]?[\d.,\s]*%?")
_COMMENT = re.compile(r"#\s|```\w*\s*$")  # a remark, or the fence of a list that was pasted from Markdown


def read_terms(terms: Terms, name: str) -> list[str]:
    """The terms in their order, each once. `name` is the caller's argument, for messages.

    A string is a path. The items of a list are taken as they are. Those of a file lose their outer spaces.
    """
    if isinstance(terms, str | os.PathLike):
        return list(dict.fromkeys(_read_file(terms, name)))
    if isinstance(terms, bytes) or not isinstance(terms, Iterable) or hasattr(terms, "columns"):
        raise VocabMoveError(
            f"{name} must be a list of strings, one column of a table or a file's path, "
            f"not {type(terms).__name__}."
        )
    listed = without_line_ends(terms)
    for term in listed:
        if not isinstance(term, str) or not term or find_surrogate(term):
            raise VocabMoveError(f"{name} must hold strings of text that are not empty, not {term!r:.60}.")
    return list(dict.fromkeys(map(str, listed)))


def without_line_ends(items: Iterable[str]) -> list[str]:
    """The items as a list. An open file, or its `readlines()`, gives each line without its line break."""
    listed = list(items)
    ended = len(listed) > 1 and all(isinstance(item, str) and item.endswith("\n") for item in listed[:-1])
    if not isinstance(items, io.TextIOBase) and not (ended and str(listed[0]).strip()):
        return listed
    lines = (str(item).removeprefix("\ufeff").rstrip("\r\n") for item in listed)
    # A line of one space lists the space itself.
    return [line.strip(" \t") or " " for line in lines if line == " " or line.strip(" \t")]


def _read_file(given: PathLike, name: str) -> list[str]:
    path = Path(given).expanduser()
    if not os.path.isfile(path):  # Path.is_file raises for a name that is too long
        raise VocabMoveError(
            f"{name}={str(given)!r:.80} is not a file. Pass a file's path, or a list: [{str(given)!r:.40}]."
        )
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"%PDF", b"{\\rtf")) or "\0" in (text := read_text(path)):
        raise VocabMoveError(f"{path} is not plain text. Save it as UTF-8 text or CSV, with a term a line.")
    suffix = path.suffix.lower()
    if suffix == ".json":
        terms = read_terms(read_json(path, list), str(path))
    else:
        lines = [line for line in re.split(r"\r\n?|\n", text.replace("\ufeff", "")) if line.strip()]
        lines = [line for line in lines if not _COMMENT.match(line)]
        is_table = suffix in {".csv", ".tsv"} or any("\t" in line.strip() for line in lines)
        terms = _column(_rows(lines, path), path) if is_table else _lines(lines, path)
    if not terms:
        raise VocabMoveError(f"{path} lists no terms.")
    return terms


def _lines(lines: Sequence[str], path: Path) -> list[str]:
    if len(lines) == 1 and re.search(r"(?<!\d)[,;].|[,;]\D", lines[0]):
        raise VocabMoveError(
            f"{path} has one line, which looks like several terms. Put each on its own line."
        )
    return [line.strip() for line in lines]


def _rows(lines: Sequence[str], path: Path) -> list[list[str]]:
    """The cells of a table, under whichever delimiter most of its lines have."""
    lines = [line for line in lines if not re.fullmatch(r"sep=.", line)]  # a hint that Excel writes
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in unquoted))
    try:
        rows = list(
            csv.reader(
                [f"{line}\n" for line in lines], delimiter=delimiter, skipinitialspace=True, strict=True
            )
        )
    except csv.Error as error:
        raise VocabMoveError(f"{path} is not a valid table: {error}. Check its quotation marks.") from None
    rows = [[cell.strip().replace("\n", " ") for cell in row] for row in rows if "".join(row).strip()]
    sums_up = len(rows) > 2 and len(rows[-1]) > 1 and rows[-1][0] in {"Total", "TOTAL", "Grand Total"}
    return rows[:-1] if sums_up else rows


def _column(rows: Sequence[Sequence[str]], path: Path) -> list[str]:
    """The column under a heading such as `term`, or else the only one that holds more than numbers."""
    has_columns = any(sum(map(bool, row)) > 1 for row in rows)
    for at, row in enumerate(rows[: _MOST_TITLE_ROWS + 1 if has_columns else 1]):
        headed = [column for column, cell in enumerate(row) if _HEADING.fullmatch(cell)]
        if headed and not any(cell and _NUMBER.fullmatch(cell) for cell in row):
            body = rows[at + 1 :]
            if wide := next((cells for cells in body if any(cells[len(row) :])), None):
                raise VocabMoveError(f"{path}: the row {wide!r:.80} is wider than the header. Quote it.")
            return [cells[headed[0]] for cells in body if headed[0] < len(cells) and cells[headed[0]]]
    worded = {at for row in rows[1:] or rows for at, cell in enumerate(row) if not _NUMBER.fullmatch(cell)}
    if len(worded) > 1:
        raise VocabMoveError(
            f"{path} has {len(worded)} columns of text, starting {rows[0]!r:.80}. "
            "Head the one that you mean `term`, or pass that column as a list."
        )
    column = min(worded, default=0)
    has_header = rows and any(not _NUMBER.fullmatch(cell) for at, cell in enumerate(rows[0]) if at != column)
    return [row[column] for row in rows[bool(has_header) :] if column < len(row) and row[column]]
