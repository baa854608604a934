"""What a `texts` argument may be."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat, starmap
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from vocabmove._support.errors import VocabMoveError

MAX_COUNT = 10**15

Texts = Iterable[str] | Mapping[str, int]


@runtime_checkable
class Sharded(Protocol):
    """Texts in files, which workers can read for themselves. `read_corpus` gives such texts.

    Once it has been read, a shard lists what the caller should hear in its `warnings`.
    """

    @property
    def files(self) -> Sequence[Path]: ...

    def shards(self) -> Sequence[Iterable[str]]: ...


def as_texts(texts: Texts) -> Iterator[str]:
    """The texts, checked as they are read. A mapping of counts gives each key as often as it says."""
    if is_counts(texts):
        return chain.from_iterable(starmap(repeat, as_counts(texts).items()))
    if isinstance(texts, str | bytes | os.PathLike):
        raise VocabMoveError(
            f"Expected many texts, not one {type(texts).__name__}. "
            "Pass [text] for a single text, or read_corpus(path) for a file, a folder or a bundled corpus."
        )
    # Iterating a table would give its column names or whole rows.
    columns = getattr(texts, "column_names", getattr(texts, "columns", None))
    if isinstance(columns, dict):
        raise VocabMoveError(
            f"This data set has the splits {', '.join(map(str, columns))}. "
            "Pass one column of one split, such as data['train']['text']."
        )
    if columns is not None:
        raise VocabMoveError(
            f"This is a table with the columns {', '.join(map(str, columns))}. "
            "Pass one column, such as table['text']."
        )
    try:
        return _checked(iter(texts))
    except TypeError:
        raise VocabMoveError(
            f"Expected texts, not {texts!r:.60}. Pass a list of strings, or read_corpus(path)."
        ) from None


def repeatable(texts: Texts) -> Texts:
    """The texts in a form that can be read twice. Only a one-shot iterator has to be held in memory."""
    return list(texts) if isinstance(texts, Iterator) else texts


def is_counts(texts: object) -> bool:
    return isinstance(texts, Mapping) and not hasattr(texts, "column_names")


def as_counts(counts: Any) -> dict[str, int]:
    """A mapping of texts to counts, checked, without the texts counted zero times."""
    checked = {}
    for text, count in zip(_checked(iter(counts)), counts.values(), strict=True):
        is_number = isinstance(count, Real) and not isinstance(count, bool)
        if not is_number or not 0 <= count <= MAX_COUNT or count != int(count):
            raise VocabMoveError(
                f"The count of {text!r:.60} is {count!r:.60}. A mapping gives each word's count, as a whole "
                f"number from 0 to {MAX_COUNT:.0e}. If its values are the texts, pass those."
            )
        if count:
            checked[text] = int(count)
    return checked


def find_surrogate(text: str) -> str | None:
    """The first half of a surrogate pair that stands alone, as U+XXXX. No tokenizer can take one."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"U+{ord(text[error.start]):04X}"
    return None


def _checked(texts: Iterator[Any]) -> Iterator[str]:
    for index, text in enumerate(texts):
        if type(text) is not str:
            text = _as_string(text, index)
        if not text.isascii() and (surrogate := find_surrogate(text)):
            raise VocabMoveError(
                f"The text at position {index} holds a lone surrogate, {surrogate}, half of a character. "
                "Read its source with the right encoding, or use text.encode(errors='replace').decode()."
            )
        yield text


def _as_string(text: Any, index: int) -> str:
    value = text.as_py() if hasattr(text, "as_py") else text  # a cell of an Arrow column
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value):
        raise VocabMoveError(
            f"The text at position {index} is missing ({value!r}). Drop missing texts, as with "
            "series.dropna(). pandas also takes cells such as NA and null for missing; read_corpus does not."
        )
    if isinstance(value, bytes):
        advice = "Decode it, or read its file with read_corpus(path)."
    elif isinstance(value, os.PathLike):
        advice = "To read files, pass read_corpus(paths)."
    elif isinstance(value, Mapping):
        advice = "Pass one field of each record, such as (row['text'] for row in rows)."
    elif isinstance(value, Real):
        advice = "Each text must be a string. To pass a Series of counts, call its to_dict()."
    else:
        advice = "Each text must be a string."
    raise VocabMoveError(
        f"The text at position {index} is of type {type(value).__name__}: {value!r:.60}. {advice}"
    )
