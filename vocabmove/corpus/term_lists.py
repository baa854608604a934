"""A list of terms or tokens, given as it is or as a file that somebody saved."""

import io
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.cells import TERM_NAMES, are_numbers, listed
from vocabmove.corpus.columns import Column, ColumnReader
from vocabmove.corpus.files import join_blocks, read_blocks, require_encoding
from vocabmove.corpus.headers import Wanted
from vocabmove.corpus.tables import COMMENT, Table, table_format

Terms = Iterable[str] | str | os.PathLike[str]

# What pasting from a page leaves behind, unseen: no-break spaces and soft hyphens, and marks at the ends.
_PASTED = str.maketrans({"\xa0": " ", "\u202f": " ", "\n": " ", "\xad": None})
_ENDS = re.compile(r"^[\s\u200b\u200e\u200f\u2060\ufeff]+|[\s\u200b\u200e\u200f\u2060\ufeff]+$")


def read_terms(
    terms: Terms, name: str, *, column: str | int | None = None, encoding: str | None = None
) -> list[str]:
    """The terms in their order, each once.

    Args:
        terms: A list, whose items are taken as they are, or the path of a text file or a table.
        name: The caller's argument, for messages.
        column: A table's column of terms: its heading or, with no header, its number from 1.
        encoding: The file's encoding. By default it is UTF-8, unless a byte-order mark says otherwise.
    """
    if isinstance(terms, str | os.PathLike):
        if not os.path.isfile(path := os.path.expanduser(terms)):
            raise VocabMoveError(
                f"{name}={str(terms)!r:.80} is not a file. Pass a path, or a list: [{str(terms)!r:.40}]."
            )
        require_encoding(encoding)
        if not (found := _read_file(Path(path), Wanted.of(column, terms=True), encoding)):
            raise VocabMoveError(f"{path} lists no terms.")
        return list(dict.fromkeys(found))
    if column is not None or encoding is not None:
        raise VocabMoveError(f"column= and encoding= apply to a file, and {name} is not a file's path.")
    if isinstance(terms, bytes) or not isinstance(terms, Iterable) or hasattr(terms, "columns"):
        raise VocabMoveError(
            f"{name} must be a list of strings, one column of a table or a file's path, "
            f"not {type(terms).__name__}."
        )
    items = without_line_ends(terms)
    for term in items:
        if not isinstance(term, str) or not term or find_surrogate(term):
            raise VocabMoveError(f"{name} must hold strings of text that are not empty, not {term!r:.60}.")
    return list(dict.fromkeys(map(str, items)))


def without_line_ends(given: Iterable[str]) -> list[str]:
    """The items as a list. An open file, or its `readlines()`, gives each line without its line break."""
    items = list(given)
    ended = len(items) > 1 and all(isinstance(item, str) and item.endswith("\n") for item in items[:-1])
    if not isinstance(given, io.TextIOBase) and not (ended and str(items[0]).strip()):
        return items
    lines = (str(item).removeprefix("\ufeff").rstrip("\r\n") for item in items)
    # A line of one space lists the space itself.
    return [line.strip(" \t") or " " for line in lines if line == " " or line.strip(" \t")]


def _read_file(path: Path, wanted: Wanted, encoding: str | None) -> list[str]:
    format = table_format(path, encoding, wanted)
    if format in (None, ".csv"):
        text = join_blocks(read_blocks(path, encoding), path, "Is it a list of terms?")
        if not (lines := _tidy(line for line in text.split("\n") if not COMMENT.match(line))):
            return []
        if not wanted.names:
            _refuse_unclear_commas(lines, path, is_table=bool(format))
        if not format and not any("\t" in line for line in lines):
            return _below_heading(lines, path, wanted)
    table = Table(path, format or ".csv", encoding, wanted)
    reader = ColumnReader(table, lambda columns: _guess_term_column(columns, path))
    terms = list(
        reader.texts(lambda doubt: warnings.warn(f"{path}: {doubt}", VocabMoveWarning, stacklevel=2))
    )
    # JSON and Parquet are written by programs, so their spaces are meant.
    return _tidy(terms) if table.format in (".csv", ".xlsx") else terms


def _refuse_unclear_commas(lines: list[str], path: Path, *, is_table: bool) -> None:
    if len(lines) == 1 and re.search(r"(?<!\d)[,;].|[,;]\D", lines[0]):
        raise VocabMoveError(
            f"{path} has one line, which looks like several terms or a header. Give a term a line."
        )
    if is_table and re.fullmatch(r'[^,;|\t"]*(\d,\d[^,;|\t"]*)+', lines[0][:200]):  # as in 2,4-D
        raise VocabMoveError(
            f"{path}: the comma in {lines[0]!r:.60} may be part of a term, or may end a column. Put the "
            "terms in quotes or in a .txt file, or give their column's number, as in column=2."
        )


def _below_heading(lines: list[str], path: Path, wanted: Wanted) -> list[str]:
    """In a text file every line is a term, unless `column=` names a heading."""
    if wanted.names in ((), ("1",)):
        return lines
    for at, line in enumerate(lines):
        if wanted.is_asked_in([line]):
            return lines[at + 1 :]
    raise VocabMoveError(f"{path} has no column {listed(wanted.names)}. It is read as a term a line.")


def _guess_term_column(columns: list[Column], path: Path) -> list[Column]:
    """The column under a heading such as `term`, or else the only one that holds more than numbers."""
    worded = [c for c in columns if not are_numbers(c.values)]
    found = (
        [c for c in worded if c.key in ("term", "terms")]
        or [c for c in worded if TERM_NAMES.fullmatch(c.key)]
        or [c for c in worded if c.values and not any(TERM_NAMES.fullmatch(c.key) for c in columns)]
        or columns
    )
    if len(found) > 1:
        raise VocabMoveError(
            f"{path} has {len(found)} columns that may hold the terms: "
            f"{listed([c.name for c in found])}. Say which with column=, or head it `term`."
        )
    return found


def _tidy(terms: Iterable[str]) -> list[str]:
    return [tidy for term in terms if (tidy := _ENDS.sub("", term.translate(_PASTED)))]
