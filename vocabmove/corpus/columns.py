"""Which column of a table holds the text."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning

SAMPLE_ROWS = 200
USUAL_NAMES = ("text", "texts", "content", "contents", "body", "sentence", "sentences", "document")
CHAT_NAMES = ("messages", "conversation", "conversations", "dialog", "dialogue", "turns", "utterances")
WORD_LISTS = ("tokens", "words")
_BOILERPLATE = ("system", "system_prompt")
_SEQUENCES = ("sequence", "seq", "smiles")
_SPEAKERS = ("role", "from", "speaker")
_SPEECH = ("content", "value", "text", "message", "utterance", "parts", "parts.text")
_LONG_WORD = 16  # a column of longer words is no column of labels
_IDENTIFIER_NAME = re.compile(r"(.*[\W_])?(u?u?ids?|urls?|path|file|filename|hash|date|time|timestamp)")
_IDENTIFIER = re.compile(r"\w+://\S+|\S+@\S+|(?=.*\d)[\da-fA-FTZ:.+-]+")


@dataclass
class Reading:
    """How one table is read. Its reader fills this in before it gives the first text."""

    path: Path
    asked: tuple[str, ...] = ()
    is_quiet: bool = False
    chosen: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    title_rows: int = 0

    def warn(self, doubt: str) -> None:
        if not self.is_quiet:
            warnings.warn(f"{self.path}: {doubt}", VocabMoveWarning, stacklevel=2)

    def __str__(self) -> str:
        others = f", not {listed(self.passed_over, 6)}" * bool(self.passed_over)
        title = f"; skipped {self.title_rows} row(s) above the table" * bool(self.title_rows)
        return f"column {listed(self.chosen)}{others}{title}"


@dataclass
class _Column:
    """A column's first rows. Each cell is a value, or a list of those that a record nests."""

    index: int
    name: str
    cells: list[object]

    @cached_property
    def is_nested(self) -> bool:
        return any(isinstance(cell, list) for cell in self.cells)

    @cached_property
    def values(self) -> list[object]:
        return [value for cell in self.cells for value in _values(cell)]

    @cached_property
    def has_letters(self) -> bool:
        return any(map(_has_letters, self.values))

    @cached_property
    def is_prose(self) -> bool:
        return mostly_prose(self.values) or (fold(self.name) in _SEQUENCES and self.has_letters)

    @cached_property
    def weight(self) -> int:
        """Its characters of text. What repeats counts once, and labels and identifiers do not count."""
        texts = {value for value in self.values if isinstance(value, str) and _has_letters(value)}
        length = sum(len(text) for text in texts if not _IDENTIFIER.fullmatch(text[:200]))
        is_long = length > _LONG_WORD * len(texts) and not _IDENTIFIER_NAME.fullmatch(fold(self.name))
        return length if self.is_prose or self.is_word_list or is_long else 0

    @property
    def is_word_list(self) -> bool:
        return last_part(self.name) in WORD_LISTS and self.is_nested and self.has_letters


def fold(name: str) -> str:
    return name.strip().casefold()


def last_part(name: str) -> str:
    return fold(name).rpartition(".")[2]


def listed(names: Sequence[str], most: int = 40) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:most]) + ", ..." * (len(names) > most)


def is_prose(cell: object) -> bool:
    """Several words, or a stretch of a script that is written without spaces."""
    if not isinstance(cell, str):
        return False
    start = cell[:200]
    return sum(map(_has_letters, start.split())) > 1 or unspaced_letters(start) > 3


def mostly_prose(cells: Sequence[object]) -> bool:
    return 2 * sum(map(is_prose, cells)) > len(cells)


def unspaced_letters(text: str) -> int:
    return sum("\u0e00" <= letter < "\u1100" or letter >= "\u2e80" for letter in text)


def choose_columns(names: Sequence[str], rows: Sequence[Sequence[object]], reading: Reading) -> list[int]:
    """The columns asked for, or else the obvious one, judged by the names and the first rows."""
    columns = [
        _Column(index, name, [row[index] if index < len(row) else None for row in rows])
        for index, name in enumerate(names)
    ]
    if reading.asked:
        chosen = [column for name in reading.asked for column in _named(name, columns, reading.path)]
    else:
        chosen = _obvious(columns, reading)
    indices = list(dict.fromkeys(column.index for column in chosen))
    reading.chosen = [names[index] for index in indices]
    reading.passed_over = [name for index, name in enumerate(names) if index not in indices]
    return indices


def _named(asked: str, columns: list[_Column], path: Path) -> list[_Column]:
    """The column of that name, or the text that is nested under it, or the one whose name ends so."""
    found = [column for column in columns if column.name == asked]
    found = found or [column for column in columns if fold(column.name) == fold(asked)]
    if not found and (under := [c for c in columns if fold(c.name).startswith(f"{fold(asked)}.")]):
        texts = _turns(under) or [c for c in under if c.is_prose] or [c for c in under if c.has_letters]
        return texts or under
    found = found or [column for column in columns if fold(column.name).endswith(f".{fold(asked)}")]
    if len(found) != 1:
        fault = "more than one column" if found else "no column"
        names = listed([column.name for column in columns])
        raise VocabMoveError(f"{path} has {fault} {asked!r}. Its columns are {names}.")
    return found


def _obvious(columns: list[_Column], reading: Reading) -> list[_Column]:
    by_name = _by_name(columns)
    chats = {parent for column in columns if (parent := fold(column.name).rpartition(".")[0]) in CHAT_NAMES}
    if not by_name and len(chats) == 1:  # turns in a layout of their own, such as pairs
        return _named(chats.pop(), columns, reading.path)
    found = by_name or _by_content(columns)
    if len(found) != 1:
        raise _ambiguous(columns, found, reading.path)
    (chosen,) = found
    others = [column for column in columns if column is not chosen]
    passed = sum(column.weight for column in others if fold(column.name) not in _BOILERPLATE)
    kept = sum(len(value) for value in set(map(str, chosen.values)))
    if passed > kept:
        largest = max(others, key=lambda column: column.weight)
        if not by_name and passed > 2 * kept:
            raise _ambiguous(columns, [largest], reading.path)
        reading.warn(
            f"read the column {chosen.name!r}, but most of the text is in others, such as {largest.name!r}. "
            "Say which you mean with column=, which also takes a list."
        )
    elif others and not (by_name or chosen.is_prose) and _are_labels(chosen, others):
        reading.warn(f"read the column {chosen.name!r}, which looks like labels. Name another with column=.")
    else:
        _report_rows_without(chosen, others, reading)
    return found


def _by_name(columns: list[_Column]) -> list[_Column]:
    turns = _turns(columns)
    is_squad = any(fold(column.name).endswith("answers.text") for column in columns)
    tiers = (
        [column for column in columns if fold(column.name) == "text"],
        [column for column in columns if fold(column.name) in USUAL_NAMES],
        [column for column in turns if fold(column.name).partition(".")[0] in CHAT_NAMES],
        turns,
        [column for column in columns if is_squad and last_part(column.name) == "context"],
        [column for column in columns if column.is_word_list],
    )
    return next(filter(None, tiers), [])


def _by_content(columns: list[_Column]) -> list[_Column]:
    # A record's short lists, such as its authors or tags, do not compete with its text.
    most = max((len(str(column.values)) for column in columns if column.has_letters), default=0)
    rivals = [column for column in columns if not column.is_nested or 2 * len(str(column.values)) > most]
    return (
        [column for column in rivals if column.is_prose]
        or [column for column in rivals if column.has_letters]
        or (columns if len(columns) == 1 else [])
    )


def _turns(columns: list[_Column]) -> list[_Column]:
    """The columns that hold what is said in a chat: beside a speaker, or under a name such as `messages`."""
    names = {fold(column.name) for column in columns}

    def is_speech(name: str) -> bool:
        parents = [name.removesuffix(key) for key in _SPEECH if f".{name}".endswith(f".{key}")]
        return any(
            parent.removesuffix(".") in CHAT_NAMES or any(parent + key in names for key in _SPEAKERS)
            for parent in parents
        )

    return [
        column
        for column in columns
        if column.has_letters
        and (is_speech(fold(column.name)) or (column.is_nested and fold(column.name) in CHAT_NAMES))
    ]


def _report_rows_without(chosen: _Column, others: list[_Column], reading: Reading) -> None:
    """An empty cell is no loss, unless its row has text elsewhere."""
    empty = [at for at, cell in enumerate(chosen.cells) if not _values(cell)]
    for other in others:
        if lost := sum(any(map(is_prose, _values(other.cells[at]))) for at in empty):
            reading.warn(
                f"{lost} of the first {len(chosen.cells)} rows have no {chosen.name!r} but have text under "
                f"{other.name!r}, and are skipped. To read both, pass column={[chosen.name, other.name]}."
            )
            return


def _ambiguous(columns: list[_Column], found: list[_Column], path: Path) -> VocabMoveError:
    names = listed([column.name for column in columns])
    likely = max(found, key=lambda column: (column.weight, len(column.values)), default=None)
    example = f", such as column={likely.name!r}, or list several" if likely else ""
    return VocabMoveError(f"{path} has the columns {names}. Say which holds the text{example}.")


def _are_labels(words: _Column, others: list[_Column]) -> bool:
    """Single words that repeat, or that stand beside a column whose text is missing."""
    repeats = 2 * len(set(map(str, words.values))) <= len(words.values)
    return repeats or any(other.name and not other.values for other in others)


def _values(cell: object) -> list[object]:
    return [value for value in (cell if isinstance(cell, list) else [cell]) if value not in (None, "")]


def _has_letters(cell: object) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell[:200]))
