"""The texts in records, however they nest: a field, the turns of a chat, a list of sentences or of words."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.columns import (
    CHAT_NAMES,
    SAMPLE_ROWS,
    WORD_LISTS,
    Reading,
    choose_columns,
    fold,
    is_prose,
    last_part,
    listed,
)

MAX_DEPTH = 32


class Number(str):
    """A JSON number as it was written. Alone it is text, as in a CSV file; in a list it is an id or a tag."""


class Fields:
    """The fields that hold the text, chosen by the first records. Nested ones have dotted names."""

    def __init__(self, sample: list[Any], reading: Reading) -> None:
        self.reading = reading
        records = [_by_field(record) for record in sample if isinstance(record, dict | list)]
        names = list(dict.fromkeys(chain.from_iterable(records)))
        # Spellings that differ only in case are one field, unless a record has both.
        folds = all(len({fold(name) for name in record}) == len(record) for record in records)
        self._key = fold if folds else str
        records = [{self._key(name): found for name, found in record.items()} for record in records]
        parents = {parent for name in names for parent in _parents(self._key(name))}
        filled = {name for record in records for name, found in record.items() if any(found)}
        spellings = {self._key(name): name for name in names}
        keys = [key for key in spellings if key in filled or key not in parents]
        rows = [[_as_cell(record.get(key, [])) for key in keys] for record in records]
        chosen = choose_columns([spellings[key] for key in keys], rows, reading) if keys else []
        self._keys = {keys[index] for index in chosen}
        self._parents = {parent for key in self._keys for parent in _parents(key)}
        self._word_lists = {
            key for key in self._keys if _lists_words(key, [record.get(key, []) for record in records])
        }

    def is_needed(self, name: str) -> bool:
        """Whether a record's top-level field holds any of the text."""
        return self._key(name) in self._keys or self._key(name) in self._parents

    def texts(self, records: Iterable[tuple[int, Any]], unit: str) -> Iterator[str]:
        chosen = self.reading.chosen
        only = chosen[0] if len(chosen) == 1 else None
        skipped, first_skipped = 0, 0
        for number, record in records:
            plain = record.get(only) if isinstance(record, dict) else record
            found = [plain] if isinstance(plain, str) else self._nested(record)
            if found is None:
                skipped, first_skipped = skipped + 1, first_skipped or number
                continue
            for text in found:
                if type(text) is not str or not text.isascii():
                    text = self._checked(text, f"{unit} {number}")
                if text:
                    yield text
        if skipped:
            wanted = listed(chosen) or "text"
            self.reading.warn(f"skipped {skipped} record(s) without {wanted}, from {unit} {first_skipped}.")

    def _nested(self, record: Any) -> list[Any] | None:
        """The chosen values in the record's own order, or None if it lacks their fields."""
        if not isinstance(record, dict | list):
            return [record]
        found, is_present = [], False
        for name, value in _leaves(record):
            key = self._key(name)
            is_present |= key in self._keys or (value is None and key in self._parents)
            if key not in self._keys:
                continue
            if not isinstance(value, list):
                found.append(value)
            elif key in self._word_lists:
                found.append(" ".join(value))
            else:
                found += value
        return found if is_present else None

    def _checked(self, value: Any, place: str) -> str:
        path = self.reading.path
        if not isinstance(value, str | None):
            field = f" under {listed(self.reading.chosen)}" * any(self.reading.chosen)
            raise VocabMoveError(
                f"{path}: {place} holds a {type(value).__name__}{field}, not a string. "
                "Name another column=, or build the texts yourself and pass them as a list or a generator."
            )
        if value and (surrogate := find_surrogate(value)):
            raise VocabMoveError(
                f"{path}: {place} holds a lone surrogate, {surrogate}, which is half of a "
                "character. Mend or remove it."
            )
        return str(value or "")


def record_texts(records: Iterable[tuple[int, Any]], reading: Reading, unit: str) -> Iterator[str]:
    """The texts of numbered records. `unit` says what the numbers count."""
    records = ((number, with_chats_parsed(record)) for number, record in records)
    first = list(islice(records, SAMPLE_ROWS))
    yield from Fields([record for _, record in first], reading).texts(chain(first, records), unit)


def with_chats_parsed(record: Any) -> Any:
    """A table often stores a chat as a string of JSON, or of Python if pandas wrote it."""
    if isinstance(record, dict) and not record.keys().isdisjoint(CHAT_NAMES):
        for name in CHAT_NAMES:
            if is_stored_chat(record.get(name)):
                for parse in (json.loads, ast.literal_eval):
                    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                        record[name] = parse(record[name])
                        break
    return record


def is_stored_chat(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith("[") and cell[1:20].lstrip().startswith("{")


def _leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted name. A list of strings stays whole."""
    if depth > MAX_DEPTH:
        yield name, {}
    elif isinstance(value, dict):
        for key, item in value.items():
            # A message's content is a string in one turn, and a list of typed parts in the next.
            is_part = key == "text" and "type" in value and last_part(name) == "content"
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


def _by_field(record: Any) -> dict[str, list[Any]]:
    fields = defaultdict(list)
    for name, value in _leaves(record):
        fields[name].append(value)
    return fields


def _as_cell(found: list[Any]) -> object:
    if len(found) == 1:
        return found[0]
    return [item for value in found for item in (value if isinstance(value, list) else [value])] or None


def _parents(name: str) -> list[str]:
    return [name[:at] for at, letter in enumerate(name) if letter == "."]


def _lists_words(name: str, cells: list[list[Any]]) -> bool:
    """Whether each of the field's lists is one text, cut into words."""
    items = [item for found in cells for value in found if isinstance(value, list) for item in value]
    return bool(items) and (last_part(name) in WORD_LISTS or 10 * sum(map(is_prose, items)) < len(items))
