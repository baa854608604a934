"""A corpus: some files, and the reader for each."""

from __future__ import annotations

import codecs
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice
from vocabmove.corpus.columns import Reading
from vocabmove.corpus.decoding import READ_ERRORS, open_bytes, read_blocks
from vocabmove.corpus.delimited import read_delimited
from vocabmove.corpus.finding import (
    DOCUMENT,
    FORMATS,
    find_files,
    format_of,
    is_source_code,
    why_left_out,
)
from vocabmove.corpus.parts import PARTS_PER_SHARD, in_shards, parts_of, shard_sizes
from vocabmove.corpus.plain import UNITS, cut_texts
from vocabmove.corpus.records import read_arrow, read_json_texts, read_parquet

Source = str | os.PathLike[str]

MOST_SHOWN = 3
_NO_TABLE = "no table of texts"


@dataclass(frozen=True, repr=False)
class Corpus:
    """The texts of some files. It reads them afresh each time it is iterated, and holds none of them.

    Attributes:
        files: The files that are read.
        skipped: The other files in its folders, each with the reason.
    """

    files: tuple[Path, ...]
    _columns: tuple[str, ...]
    _encoding: str | None
    _unit: str
    skipped: dict[Path, str] = field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[str]:
        for path in self.files:
            yield from self._read(Reading(path, self._columns))

    def __repr__(self) -> str:
        parts = [f"Corpus of {_count(self.files)}: {_some([path.name for path in self.files])}"]
        with suppress(VocabMoveError):  # iterating reports it
            parts += dict.fromkeys(map(str, islice(self._tables(), MOST_SHOWN)))
        if self.skipped:
            parts.append(_describe_skipped(self.skipped))
        return f"<{'; '.join(parts)}>"

    @property
    def text_columns(self) -> dict[Path, tuple[str, ...]]:
        """The columns that are read from each table. This opens every table."""
        return {table.path: tuple(table.chosen) for table in self._tables()}

    def shards(self) -> list[Iterable[str]]:
        """The texts in order, in shards for workers to read."""
        sizes = [path.stat().st_size if path.exists() else 0 for path in self.files]
        wanted = shard_sizes(sum(sizes))
        part_bytes = min(wanted) / PARTS_PER_SHARD
        parts: list[tuple[Iterable[str], float]] = []
        start = size = 0
        for end, file_size in enumerate(sizes, 1):
            size += file_size
            if end == len(sizes) or size + sizes[end] > part_bytes:  # small files go together
                found = replace(self, files=self.files[start:end], skipped={})._parts(part_bytes)
                parts += [(part, size / len(found)) for part in found]
                start, size = end, 0
        return in_shards(parts, wanted)

    def _parts(self, part_bytes: float) -> list[Iterable[str]]:
        path, *others = self.files
        if (
            not others
            and format_of(path) == "plain"
            and self._unit == "line"
            and self._encoding in (None, "utf-8")
        ):
            with suppress(*READ_ERRORS):  # reading reports it
                return parts_of(path, self, part_bytes)
        return [self]

    def _tables(self) -> Iterator[Reading]:
        readings = (self._begin(path) for path in self.files if format_of(path) != "plain")
        return (reading for reading in readings if any(reading.chosen))

    def _begin(self, path: Path) -> Reading:
        """Read as far as the first text, to learn how the file is read."""
        reading = Reading(path, self._columns, is_quiet=True)
        next(self._read(reading), None)
        return reading

    def _read(self, reading: Reading) -> Iterator[str]:
        path, kind = reading.path, format_of(reading.path)
        try:
            with open_bytes(path) as stream:
                if kind in ("parquet", "arrow"):
                    yield from (read_parquet if kind == "parquet" else read_arrow)(stream, reading)
                    return
                blocks = read_blocks(stream, path, self._encoding)
                if kind in ("json", "jsonl"):
                    yield from read_json_texts(blocks, reading, named_lines=kind == "jsonl")
                elif kind in ("csv", "tsv"):
                    yield from read_delimited(blocks, reading, usual="\t" if kind == "tsv" else ",")
                else:
                    yield from cut_texts(blocks, path, self._unit)
        except READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise VocabMoveError(f"Could not read {path}: {reason}.") from error

    def _without_strays(self, named: set[Path]) -> Corpus:
        """Without the files that hold no text, unless they were asked for by name."""
        found = [path for path in self.files if path not in named]
        skipped = {path: reason for path in found if (reason := why_left_out(path, self._encoding))}
        tables = [path for path in found if path not in skipped and format_of(path) != "plain"]
        code = 0 if self._columns else sum(map(is_source_code, found))
        for path in tables:
            # Among source code, a JSON file or a rare table is usually settings or a test's fixture.
            if code + (format_of(path) == "json") > len(tables):
                try:
                    self._begin(path)
                except VocabMoveError:
                    skipped[path] = _NO_TABLE
        files = tuple(path for path in self.files if path not in skipped)
        return replace(self, files=files, skipped=skipped) if files else self


def read_corpus(
    source: Source | Iterable[Source],
    *,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    unit: Literal["line", "paragraph", "file"] = "line",
) -> Corpus:
    """The texts of some files, which are read afresh each time that the result is iterated.

    Files ending in .csv, .tsv, .json, .jsonl, .parquet or .arrow give one text for each record, or for each
    turn of a chat. Any other file is plain text. Files may be compressed. Printing the result shows the
    column that it chose and the files that it skipped.

    Args:
        source: A file, a folder, a glob or a bundled corpus, or a list of those. The bundled corpora are
            "reports", "pastry", "reports_held_out", "pastry_held_out" and "python", which is the top level
            of the running interpreter's standard library.
        column: The column or field that holds the text, or a list of them. By default it is the obvious one.
        encoding: The files' encoding. By default it is UTF-8, unless a byte-order mark says otherwise.
        unit: How plain text is cut: by "line" (with its line break and the indented or blank lines below
            it), by "paragraph", or by "file".

    >>> len(list(vm.read_corpus("pastry")))
    18
    """
    require_choice("unit", unit, UNITS)
    is_list = (
        isinstance(source, Iterable) and not isinstance(source, str | bytes) and not hasattr(source, "read")
    )
    sources: list[Source] = list(source) if is_list else [source]  # type: ignore[arg-type, list-item]
    files = [path for item in sources for path in find_files(item)]
    if not files:
        raise VocabMoveError("read_corpus was given an empty list. Name at least one file.")
    columns = column if isinstance(column, list | tuple) else [] if column is None else [column]
    corpus = Corpus(tuple(files), tuple(map(str, columns)), _codec_name(encoding), unit)
    corpus = corpus._without_strays({Path(item).expanduser().absolute() for item in sources})
    if missed := {path: why for path, why in corpus.skipped.items() if why in (DOCUMENT, _NO_TABLE)}:
        message = f"read_corpus {_describe_skipped(missed)}. Pass one by name to see how to read it."
        warnings.warn(message, VocabMoveWarning, stacklevel=2)
    # A wrong column or encoding should fail on this line, not in the middle of a later fit.
    if not any(text.strip() for text in corpus):
        raise VocabMoveError(
            f"{files[0] if len(files) == 1 else source} holds no text: it is empty or blank."
        )
    if columns and all(format_of(path) == "plain" for path in corpus.files):
        raise VocabMoveError(
            f"column={column!r} applies to tables, and {corpus.files[0]} is read as plain text. "
            f"A table's name must end in one of {', '.join(FORMATS)}."
        )
    return corpus


def _describe_skipped(skipped: dict[Path, str]) -> str:
    reasons = [f"{path.name} ({why})" for path, why in skipped.items()]
    return f"skipped {_count(list(skipped))}: {_some(reasons, 2 * MOST_SHOWN)}"


def _count(files: Sequence[Path]) -> str:
    return f"{len(files):,} file{'s' * (len(files) > 1)}"


def _some(names: list[str], most: int = MOST_SHOWN) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


def _codec_name(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(encoding)  # unlike codecs.lookup, this refuses codecs such as "hex"
    except (LookupError, TypeError, ValueError):
        raise VocabMoveError(
            f"encoding={encoding!r} is not a text encoding. Examples are 'utf-8', 'cp1252' and 'shift_jis'."
        ) from None
    return codecs.lookup(encoding).name
