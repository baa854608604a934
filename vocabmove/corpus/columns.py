"""The texts in a table's columns, however its records nest: a cell, a chat's turns, a list of words."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.cells import CHAT_NAMES, Converted, fold, has_letters, is_prose, listed, mostly_prose
from vocabmove.corpus.headers import SAMPLE_ROWS
from vocabmove.corpus.tables import Table

MAX_DEPTH = 32
_SPEAKERS = ("role", "from", "speaker")
_SPEECH = ("content", "value", "text", "message", "utterance", "parts", "parts.text")


@dataclass(eq=False)
class Column:
    """What the first records hold under one name. A nested field has a dotted name."""

    name: str
    values: list[str] = field(default_factory=list)
    is_list: bool = False

    @property
    def key(self) -> str:
        return fold(self.name)

    @property
    def has_letters(self) -> bool:
        return any(map(has_letters, self.values))

    @property
    def is_prose(self) -> bool:
        return mostly_prose(self.values) or (self.key in ("sequence", "seq", "smiles") and self.has_letters)

    @property
    def is_tokens(self) -> bool:
        return self.is_list and self.has_letters and self.key.rpartition(".")[2] in ("tokens", "words")


class ColumnReader:
    """Reads the columns that were asked for, or else those that `guess` picks from the first records.

    Attributes:
        skipped: How many records lacked the columns, or had only other text than the guessed column's.
    """

    def __init__(self, table: Table, guess: Callable[[list[Column]], list[Column]]) -> None:
        self.table, self.skipped, self.first_skipped = table, 0, 0
        records = iter(table)
        sample = list(islice(records, SAMPLE_ROWS))
        names = {name for _, record in sample if isinstance(record, dict) for name in record}
        if chats := [name for name in names if fold(name) in CHAT_NAMES]:
            sample = [(number, _with_chats_parsed(record, chats)) for number, record in sample]
            records = ((number, _with_chats_parsed(record, chats)) for number, record in records)
        self._records = chain(sample, records)
        self.columns = _columns([record for _, record in sample])
        self.chosen: list[Column] = []
        if self.columns and table.wanted.names:
            found = (column for name in table.wanted.names for column in named(name, self.columns, table))
            self.chosen = list(dict.fromkeys(found))
        elif self.columns:
            self.chosen = guess(self.columns)
        self.names = [column.name for column in self.chosen]
        # A list whose items are seldom prose is one text, cut into words.
        self._word_lists = {
            c.key
            for c in self.chosen
            if not table.wanted.terms and (c.is_tokens or 10 * sum(map(is_prose, c.values)) < len(c.values))
        }
        if sample and isinstance(first := sample[0][1], dict):
            # A column that is empty so far may hold the later records' text.
            needed = [f"{c.name}." for c in self.columns if c in self.chosen or not c.values]
            table.needed = [name for name in first if any(each.startswith(f"{name}.") for each in needed)]

    def __iter__(self) -> Iterator[str]:
        """The chosen values that are not empty, in each record's own order."""
        only = self.names[0] if len(self.names) == 1 else None
        keys = {column.key for column in self.chosen}
        for number, record in self._records:
            value = record.get(only) if type(record) is dict else record
            if type(value) is str and value:
                yield value if value.isascii() else self._checked(value, number)
            elif value != "" or type(record) is dict:
                yield from self._nested(record, number, keys)

    def describe_skipped(self) -> str:
        return (
            f"skipped {self.skipped} record(s) without {listed(self.names) or 'text'}, from "
            f"{self.table.place(self.first_skipped)}. column= says which to read, and takes a list."
        )

    def _nested(self, record: Any, number: int, chosen: set[str]) -> Iterator[str]:
        leaves = [(fold(name), value) for name, value in _leaves(record)]
        found = [(key, value) for key, value in leaves if key in chosen and value not in (None, "")]
        if not found and record is not None:
            is_present = any(f"{name}.".startswith(f"{key}.") for key, _ in leaves for name in chosen)
            has_other = any(is_prose(text) for _, value in leaves for text in _strings(value))
            if not is_present or (has_other and not (self.table.wanted.names or self.table.wanted.terms)):
                self.skipped, self.first_skipped = self.skipped + 1, self.first_skipped or number
        for key, value in found:
            items = value if isinstance(value, list) else [value]
            for text in [" ".join(value)] if items is value and key in self._word_lists else items:
                if text != "":
                    yield self._checked(text, number)

    def _checked(self, value: Any, number: int) -> str:
        if isinstance(value, Converted):
            fault = (
                f"{value!r}, which the spreadsheet made of what was typed. Format the column as text and "
                "type it again, or save the sheet as CSV"
            )
        elif not isinstance(value, str):
            fault = f"a {type(value).__name__} under {listed(self.names)}, not a string. Name another column="
        elif surrogate := find_surrogate(value):
            fault = f"a lone surrogate, {surrogate}, which is half of a character. Mend or remove it"
        else:
            return str(value)
        raise VocabMoveError(f"{self.table.path}: {self.table.place(number)} holds {fault}.")


def named(name: str, columns: list[Column], table: Table) -> list[Column]:
    """The column of that name, or the text that is nested under it, or the one whose name ends so."""
    found = [column for column in columns if column.key == fold(name)]
    if not found and (under := [c for c in columns if c.key.startswith(f"{fold(name)}.")]):
        return (
            turns(under) or [c for c in under if c.is_prose] or [c for c in under if c.has_letters] or under
        )
    found = found or [column for column in columns if column.key.endswith(f".{fold(name)}")]
    if not found and "json" in table.format and len(table.wanted.names) > 1:
        # Of several fields, one may first occur after the sample.
        found = [Column(name)] * any(isinstance(record, dict) and name in record for _, record in table)
    if len(found) != 1:
        fault = "more than one column" if found else "no column"
        names = listed([column.name for column in columns])
        raise VocabMoveError(f"{table.path} has {fault} {name!r}. Its columns are {names}.")
    return found


def turns(columns: list[Column]) -> list[Column]:
    """The columns that hold what is said in a chat: beside a speaker, or under a name such as `messages`."""
    keys = {column.key for column in columns}

    def is_speech(key: str) -> bool:
        parents = [key.removesuffix(last) for last in _SPEECH if f".{key}".endswith(f".{last}")]
        return any(
            parent.removesuffix(".") in CHAT_NAMES or any(parent + speaker in keys for speaker in _SPEAKERS)
            for parent in parents
        )

    return [c for c in columns if c.has_letters and (is_speech(c.key) or (c.is_list and c.key in CHAT_NAMES))]


def _columns(records: list[Any]) -> list[Column]:
    """Names that differ only in case are one column."""
    columns: dict[str, Column] = {}
    for name, value in chain.from_iterable(_leaves(record) for record in records if record is not None):
        column = columns.setdefault(fold(name), Column(name))
        column.values += filter(None, _strings(value))
        column.is_list |= isinstance(value, list)
    parents = {key[:at] for key in columns for at, letter in enumerate(key) if letter == "."}
    return [column for key, column in columns.items() if column.values or key not in parents]


def _leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted name. A list of strings stays whole."""
    if depth > MAX_DEPTH:
        yield name, {}
    elif isinstance(value, dict):
        for key, item in value.items():
            # A message's content is a string in one turn, and a list of typed parts in the next.
            is_part = key == "text" and "type" in value and fold(name).rpartition(".")[2] == "content"
            inner = name if is_part else f"{name}.{key}" if name else str(key)
            yield from _leaves(item, inner, depth + 1)
    elif isinstance(value, list):
        inside = [item for item in value if isinstance(item, dict | list)]
        if strings := [item for item in value if type(item) is str]:
            yield name, strings
        elif not inside:
            yield name, None
        for item in inside:
            yield from _leaves(item, name, depth + 1)
    else:
        yield name, value


def _strings(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []


def _with_chats_parsed(record: Any, names: list[str]) -> Any:
    """A table often stores a chat as a string of JSON, or of Python if pandas wrote it."""
    for name in names if isinstance(record, dict) else ():
        if isinstance(cell := record.get(name), str) and re.match(r"\[\s*\{", cell):
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                    record[name] = parse(cell)
                    break
    return record
