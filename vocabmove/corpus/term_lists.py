"""A list of terms or tokens, given as it is or as a file that somebody saved."""

import io
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.cells import TERM_NAMES, are_numbers, fold, listed
from vocabmove.corpus.columns import Column, ColumnReader
from vocabmove.corpus.files import join_blocks, read_blocks, require_encoding
from vocabmove.corpus.headers import Wanted
from vocabmove.corpus.tables import COMMENT, Table, table_format

Terms = Iterable[str] | str | os.PathLike[str]

# What pasting from a page leaves behind, unseen: no-break spaces and soft hyphens, and marks at the ends.
_PASTED = str.maketrans({"\xa0": " ", "\u202f": " ", "\n": " ", "\xad": None})
_ENDS = re.compile(r"^[\s\u200b\u200e\u200f\u2060\ufeff]+|[\s\u200b\u200e\u200f\u2060\ufeff]+$")
_DELIMITER = re.compile(r'(?<!\d),|,(?!\d)|[;|\t"]')  # any but a comma between digits, as in 2,4-D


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
    if format not in (None, ".csv", ".tsv", ".tab"):
        terms = _read_table(Table(path, str(format), encoding, wanted))
        # JSON and Parquet are written by programs, so their spaces are meant.
        return _tidy(terms) if format in (".xlsx", ".xlsm") else terms
    text = join_blocks(read_blocks(path, encoding), path, "Is it a list of terms?")
    lines = _tidy(line for line in text.split("\n") if not COMMENT.match(line))
    if not lines:
        return []
    if len(lines) == 1 and not wanted.names and re.search(r"(?<!\d)[,;].|[,;]\D", lines[0]):
        raise VocabMoveError(
            f"{path} has one line, which looks like several terms or a header. Give a term a line."
        )
    if format and "," in lines[0] and not any(map(_DELIMITER.search, lines)):
        if ".csv" in path.name.lower() and not wanted.names:
            raise VocabMoveError(
                f"{path}: the comma in {lines[0]!r:.60} may be part of a term, or may end a column. Put the "
                "terms in quotes or in a .txt file, or give their column's number, as in column=2."
            )
        format = format if wanted.names else None
    if format or any("\t" in line for line in lines):
        return _tidy(_read_table(Table(path, ".csv", encoding, wanted)))
    return _below_heading(lines, path, wanted)


def _below_heading(lines: list[str], path: Path, wanted: Wanted) -> list[str]:
    """In a text file every line is a term, unless `column=` names the heading."""
    if wanted.names in ((), ("1",)):
        heading = next((line for line in lines[:2] if wanted.is_usual(line) and "term" in fold(line)), None)
        if heading and not wanted.names:
            raise VocabMoveError(
                f"{path} starts with {heading!r}, which may be a heading or a term. If it is a heading, "
                f"remove it or pass column={heading!r}. If it is a term, move it down or pass column=1."
            )
        return lines
    for at, line in enumerate(lines):
        if wanted.is_asked(line):
            return lines[at + 1 :]
    raise VocabMoveError(f"{path} has no column {listed(wanted.names)}. It is read as a term a line.")


def _read_table(table: Table) -> list[str]:
    reader = ColumnReader(table, lambda columns: _guess_term_column(columns, table))
    terms = list(reader)
    if terms and reader.skipped:
        warnings.warn(f"{table.path}: {reader.describe_skipped()}", VocabMoveWarning, stacklevel=2)
    return terms


def _guess_term_column(columns: list[Column], table: Table) -> list[Column]:
    """The column under a heading such as `term`, or else the only one that holds more than numbers."""
    tiers = [[column for column in columns if names.fullmatch(column.key)] for names in TERM_NAMES]
    worded = [column for column in columns if column.values and not are_numbers(column.values)]
    found = next(filter(None, tiers), None) or worded or columns
    if len(columns) > 1 and found[0] not in worded and found[0].values:  # such as a mapping of tokens to ids
        found = columns
    if len(found) > 1:
        raise VocabMoveError(
            f"{table.path} has {len(found)} columns that may hold the terms: "
            f"{listed([column.name for column in found])}. Say which with column=, or head it `term`."
        )
    return found


def _tidy(terms: Iterable[str]) -> list[str]:
    return [tidy for term in terms if (tidy := _ENDS.sub("", term.translate(_PASTED)))]
