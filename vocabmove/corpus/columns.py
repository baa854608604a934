"""The texts in a table's columns, however its records nest: a cell, a chat's turns, a list of words."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.cells import CHAT_NAMES, Converted, fold, is_prose, listed, word_count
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

    @cached_property
    def key(self) -> str:
        return fold(self.name)

    @cached_property
    def has_letters(self) -> bool:
        return any(map(word_count, self.values))

    @cached_property
    def is_prose(self) -> bool:
        is_sequence = self.key in ("sequence", "seq", "smiles") and self.has_letters
        return is_sequence or 2 * sum(map(is_prose, self.values)) > len(self.values)

    @cached_property
    def is_tokens(self) -> bool:
        return self.is_list and self.has_letters and self.key.rpartition(".")[2] in ("tokens", "words")

    @cached_property
    def is_word_list(self) -> bool:
        """Whether each of its lists is one text, cut into words."""
        return self.is_tokens or 10 * sum(map(is_prose, self.values)) < len(self.values)


class ColumnReader:
    """Reads the columns that were asked for, or else those that `guess` picks from the first records."""

    def __init__(self, table: Table, guess: Callable[[list[Column]], list[Column]]) -> None:
        self.table, records = table, iter(table)
        sample = list(islice(records, SAMPLE_ROWS))
        self._records = chain(sample, records)
        self.columns = _columns([record for _, record in sample])
        asked = (column for name in table.wanted.names for column in _named(name, self.columns, table))
        chosen = self.columns and (list(asked) or guess(self.columns))
        self._chosen = {column.key: column for column in chosen}
        self.names = [column.name for column in self._chosen.values()]
        # A column that is empty so far may hold the later records' text.
        table.needed = [column.name for column in self.columns if column in chosen or not column.values]

    def texts(self, warn: Callable[[str], None]) -> Iterator[str]:
        """The chosen values that are not empty, in each record's own order."""
        only = self.names[0] if len(self.names) == 1 and fold(self.names[0]) not in CHAT_NAMES else None
        skipped = first_skipped = 0
        for number, record in self._records:
            text = record.get(only) if type(record) is dict else record
            if type(text) is str and text:  # a short cut for most records
                yield text if text.isascii() else self._checked(text, number)
                continue
            leaves = [(fold(name), value) for name, value in _leaves(record)]
            found = [(key, value) for key, value in leaves if key in self._chosen and value not in (None, "")]
            for key, value in found:
                items = value if isinstance(value, list) else [value]
                if items is value and self._chosen[key].is_word_list and not self.table.wanted.terms:
                    items = [" ".join(items)]
                yield from (self._checked(item, number) for item in items if item != "")
            if not found and record is not None and self._may_lose_text(leaves):
                skipped, first_skipped = skipped + 1, first_skipped or number
        if skipped:
            warn(
                f"skipped {skipped} record(s) without {listed(self.names) or 'text'}, from "
                f"{self.table.place(first_skipped)}. column= says which to read, and takes a list."
            )

    def _may_lose_text(self, leaves: list[tuple[str, Any]]) -> bool:
        """Whether a record lacks the columns, or has prose only outside the guessed one."""
        if not any(f"{name}.".startswith(f"{key}.") for key, _ in leaves for name in self._chosen):
            return True
        is_guess = not (self.table.wanted.names or self.table.wanted.terms)
        return is_guess and any(is_prose(text) for _, value in leaves for text in _strings(value))

    def _checked(self, value: Any, number: int) -> str:
        if isinstance(value, Converted):
            fault = (
                f"{value!r}, a date, formatted number, error or uncalculated formula. Format the column as "
                "text and type it again, or save the sheet as CSV"
            )
        elif not isinstance(value, str):
            fault = f"a {type(value).__name__} under {listed(self.names)}, not a string. Name another column="
        elif surrogate := find_surrogate(value):
            fault = f"a lone surrogate, {surrogate}, which is half of a character. Mend or remove it"
        else:
            return str(value)
        raise VocabMoveError(f"{self.table.path}: {self.table.place(number)} holds {fault}.")


def _named(name: str, columns: list[Column], table: Table) -> list[Column]:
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
    elif isinstance(value, str) and fold(name) in CHAT_NAMES and (chat := _parsed_chat(value)):
        yield from _leaves(chat, name, depth + 1)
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


def _parsed_chat(cell: str) -> Any:
    """A table often stores a chat as a string of JSON, or of Python if pandas wrote it."""
    for parse in (json.loads, ast.literal_eval) if re.match(r"\[\s*\{", cell) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(cell)
    return None
