"""A corpus: some files, each read as plain text or as a table."""

from __future__ import annotations

import codecs
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice
from vocabmove.corpus.cells import listed
from vocabmove.corpus.columns import ColumnReader
from vocabmove.corpus.files import NotTextError, read_blocks, require_encoding, suffixes
from vocabmove.corpus.headers import Wanted
from vocabmove.corpus.plain_text import UNITS, cut_texts
from vocabmove.corpus.shards import PARTS_PER_SHARD, Part, byte_ranges, in_shards, shard_sizes
from vocabmove.corpus.sources import find_files, is_source_code, why_left_out
from vocabmove.corpus.tables import FORMATS, Table, table_format
from vocabmove.corpus.text_column import guess_text_column

Source = str | os.PathLike[str]
Warn = Callable[[str], None]

MOST_SHOWN = 3


class NotATableError(VocabMoveError):
    """A column was named for plain text."""


@dataclass(frozen=True)
class CorpusFile:
    """The texts of one file, or of a range of its bytes."""

    path: Path
    format: str | None  # None for plain text
    wanted: Wanted
    encoding: str | None
    unit: str | None
    byte_range: tuple[int, int] | tuple[()] = ()

    def texts(self, warn: Warn) -> Iterator[str]:
        def warn_of_file(doubt: str) -> None:
            warn(f"{self.path}: {doubt}")

        return self.column_reader(warn_of_file).texts(warn_of_file) if self.format else self._plain_texts()

    def column_reader(self, warn: Warn = lambda _: None) -> ColumnReader:
        table = Table(self.path, str(self.format), self.encoding, self.wanted)
        return ColumnReader(table, lambda columns: guess_text_column(columns, table, warn))

    def parts(self, size: int, part_bytes: float) -> list[CorpusFile]:
        """For workers. Only plain UTF-8 that is cut by line can be read from the middle."""
        is_utf8 = codecs.lookup(self.encoding or "utf-8").name == "utf-8"
        if self.format or self.unit not in (None, "line") or not is_utf8 or suffixes(self.path)[1]:
            return [self]
        return [replace(self, byte_range=each) for each in byte_ranges(self.path, size, part_bytes)] or [self]

    def _plain_texts(self) -> Iterator[str]:
        blocks = read_blocks(self.path, self.encoding, *self.byte_range)
        try:
            yield from cut_texts(blocks, self.path, self.unit)
        except VocabMoveError:
            if self.byte_range:  # only a reading from the start can name the line
                for _ in read_blocks(self.path, self.encoding):
                    pass
            raise


@dataclass(frozen=True, repr=False)
class Corpus:
    """The texts of some files. It reads them afresh each time it is iterated, and holds none of them.

    Attributes:
        skipped: The other files in its folders, each with the reason.
    """

    _files: tuple[CorpusFile, ...]
    skipped: dict[Path, str] = field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(file.texts(_warn) for file in self._files)

    def __repr__(self) -> str:
        parts = [f"Corpus of {_count(self.files)}: {_some([path.name for path in self.files])}"]
        with suppress(VocabMoveError):  # iterating reports it
            parts += dict.fromkeys(map(_describe_columns, islice(self._column_readers(), MOST_SHOWN)))
        if self.skipped:
            parts.append(_describe_skipped(self.skipped))
        return f"<{'; '.join(parts)}>"

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that are read."""
        return tuple(file.path for file in self._files)

    @property
    def text_columns(self) -> dict[Path, tuple[str, ...]]:
        """The columns that are read from each table. This opens every table."""
        return {reader.table.path: tuple(reader.names) for reader in self._column_readers()}

    def shards(self) -> list[Iterable[str]]:
        """The texts in order, in shards for workers to read."""
        sizes = [path.stat().st_size if path.exists() else 0 for path in self.files]
        wanted = shard_sizes(sum(sizes))
        parts: list[tuple[Part, float]] = []
        for file, size in zip(self._files, sizes, strict=True):
            found = file.parts(size, min(wanted) / PARTS_PER_SHARD)
            parts += [(part.texts, size / len(found)) for part in found]
        return in_shards(parts, wanted)

    def _column_readers(self) -> Iterator[ColumnReader]:
        readers = (file.column_reader() for file in self._files if file.format)
        return (reader for reader in readers if any(reader.names))


def read_corpus(
    source: Source | Iterable[Source],
    *,
    column: str | int | Sequence[str | int] | None = None,
    encoding: str | None = None,
    unit: Literal["line", "paragraph", "file"] | None = None,
) -> Corpus:
    """The texts of some files, which are read afresh each time that the result is iterated.

    A table (.csv, .tsv, .xlsx, .json, .jsonl, .parquet or .arrow, or one of these saved as .txt) gives one
    text for each record, or for each turn of a chat. Any other file is plain text. Files may be compressed.
    Printing the result shows the column that it chose and the files that it skipped.

    Args:
        source: A file, a folder, a glob or a bundled corpus, or a list of those. The bundled corpora are
            "reports", "pastry", "reports_held_out", "pastry_held_out", "support_requests" and "python",
            which is the top level of the running interpreter's standard library.
        column: The column or field that holds the text, or a list of them. By default it is the obvious one.
            In a table with no header, it is a number, from 1.
        encoding: The files' encoding. By default it is UTF-8, unless a byte-order mark says otherwise.
        unit: How plain text is cut: by "line" (with its line break and the indented or blank lines below
            it), which is the default, by "paragraph", or by "file". With a unit, a .txt file is never taken
            for a table.

    >>> len(list(vm.read_corpus("pastry")))
    18
    """
    if unit is not None:
        require_choice("unit", unit, UNITS)
    require_encoding(encoding)
    is_list = (
        isinstance(source, Iterable) and not isinstance(source, str | bytes) and not hasattr(source, "read")
    )
    sources: list[Source] = list(source) if is_list else [source]  # type: ignore[arg-type, list-item]
    paths = [path for item in sources for path in find_files(item)]
    if not paths:
        raise VocabMoveError("read_corpus was given an empty list. Name at least one file.")
    wanted = Wanted.of(column)

    def examine(path: Path) -> CorpusFile:
        format = table_format(path, encoding, wanted, by_content=unit is None or column is not None)
        return CorpusFile(path, format, wanted, encoding, unit)

    corpus = _without_strays(paths, {Path(item).expanduser().absolute() for item in sources}, examine)
    # A wrong column or encoding should fail on this line, not in the middle of a later fit.
    if not any(text.strip() for text in corpus):
        raise VocabMoveError(
            f"{paths[0] if len(paths) == 1 else source} holds no text: it, or its text column, is blank."
        )
    if wanted.names and not any(file.format for file in corpus._files):
        raise NotATableError(
            f"column={column!r} applies to tables, and {corpus.files[0]} is read as plain text. "
            f"If it is a table, end its name in one of {', '.join(FORMATS)}."
        )
    return corpus


def _without_strays(paths: list[Path], named: set[Path], examine: Callable[[Path], CorpusFile]) -> Corpus:
    """Without the files that hold no text, unless they were asked for by name or there are no others."""
    skipped = {path: why for path in paths if path not in named and (why := why_left_out(path))}
    found = [path for path in paths if path not in skipped]
    is_code = sum(map(is_source_code, found)) >= max(1, sum(suffixes(path)[0] in FORMATS for path in found))
    files, missed = [], {}
    for path in found:
        file = None
        try:
            file = examine(path)
            # A workbook among other files, or a table among source code, is often no part of the corpus.
            if file.format == ".xlsx" or (file.format and is_code and not file.wanted.names):
                file.column_reader()
            files.append(file)
        except VocabMoveError as error:
            if path in named or not (file or isinstance(error, NotTextError)):
                raise
            missed[path] = "no table of texts" if file else "an archive, a document or binary"
    if not files:
        return Corpus(tuple(map(examine, paths)))
    if missed:  # these may hold text
        _warn(f"read_corpus {_describe_skipped(missed)}. Pass one by name to see how to read it.")
    return Corpus(tuple(files), skipped | missed)


def _warn(message: str) -> None:
    warnings.warn(message, VocabMoveWarning, stacklevel=2)


def _describe_columns(reader: ColumnReader) -> str:
    others = [column.name for column in reader.columns if column.name not in reader.names]
    return f"column {listed(reader.names)}" + f", not {listed(others, 6)}" * bool(others)


def _describe_skipped(skipped: dict[Path, str]) -> str:
    reasons = [f"{path.name} ({why})" for path, why in skipped.items()]
    return f"skipped {_count(list(skipped))}: {_some(reasons, 2 * MOST_SHOWN)}"


def _count(files: Sequence[Path]) -> str:
    return f"{len(files):,} file{'s' * (len(files) > 1)}"


def _some(names: list[str], most: int = MOST_SHOWN) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
