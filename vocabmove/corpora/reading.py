"""Finding a corpus's files, and choosing the reader for each."""

from __future__ import annotations

import codecs
import difflib
import glob
import lzma
import os
import sysconfig
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice
from vocabmove.corpora.decoding import COMPRESSED_SUFFIXES, open_bytes, read_blocks
from vocabmove.corpora.delimited import read_delimited
from vocabmove.corpora.plain import UNITS, cut_texts
from vocabmove.corpora.records import read_json_texts, read_parquet

Source = str | os.PathLike[str]

BUNDLED = ("reports", "pastry", "reports_held_out", "pastry_held_out", "python")
FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
MIN_SHARDS = 16
SHARD_BYTES = 2**26
_CLUTTER = {"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True, repr=False)
class Corpus:
    """The texts of some files. It reads them afresh each time it is iterated, and holds none of them."""

    files: tuple[Path, ...]
    _column: str | None
    _encoding: str | None
    _unit: str

    def __iter__(self) -> Iterator[str]:
        for path in self.files:
            try:
                yield from self._read(path)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
                raise VocabMoveError(f"Could not read {path}: {reason}.") from error

    def __repr__(self) -> str:
        names = ", ".join(path.name for path in self.files[:3]) + ", ..." * (len(self.files) > 3)
        return f"<Corpus of {len(self.files):,} file{'s' * (len(self.files) > 1)}: {names}>"

    def shards(self) -> list[Corpus]:
        """Runs of neighbouring files: enough to keep workers busy, yet long enough to be worth sending."""
        sizes = [path.stat().st_size if path.exists() else 0 for path in self.files]
        target = min(sum(sizes) / MIN_SHARDS, SHARD_BYTES)
        shards, start, size = [], 0, 0
        for end, file_size in enumerate(sizes, 1):
            size += file_size
            if size >= target or end == len(sizes):
                shards.append(replace(self, files=self.files[start:end]))
                start, size = end, 0
        return shards

    def _read(self, path: Path) -> Iterator[str]:
        kind = _format_of(path)
        with open_bytes(path) as stream:
            if kind == "parquet":
                yield from read_parquet(stream, path, self._column)
                return
            blocks = read_blocks(stream, path, self._encoding)
            if kind in ("json", "jsonl"):
                yield from read_json_texts(blocks, path, self._column, named_lines=kind == "jsonl")
            elif kind in ("csv", "tsv"):
                yield from read_delimited(blocks, path, self._column, usual="\t" if kind == "tsv" else ",")
            else:
                yield from cut_texts(blocks, path, self._unit)


def read_corpus(
    source: Source | Iterable[Source],
    *,
    column: str | None = None,
    encoding: str | None = None,
    unit: Literal["line", "paragraph", "file"] = "line",
) -> Corpus:
    """The texts of some files, which are read afresh each time that the result is iterated.

    Files ending in .csv, .tsv, .json, .jsonl or .parquet give one text for each record. Any other file is
    plain text. Files may be compressed.

    Args:
        source: A file, a folder, a glob or a bundled corpus, or a list of those. The bundled corpora are
            "reports", "pastry", "reports_held_out", "pastry_held_out" and "python", which is the top level
            of the running interpreter's standard library.
        column: The column or field that holds the text. By default it is the obvious one.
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
    files = [path for item in (source if is_list else [source]) for path in _find_files(item)]  # type: ignore[union-attr]
    if not files:
        raise VocabMoveError("read_corpus was given an empty list. Name at least one file.")
    if column is not None and all(_format_of(path) == "plain" for path in files):
        raise VocabMoveError(
            f"column={column!r} applies to tables, and {files[0]} is read as plain text. "
            f"A table's name must end in one of {', '.join(FORMATS)}."
        )
    corpus = Corpus(tuple(files), None if column is None else str(column), _codec_name(encoding), unit)
    # A wrong column or encoding should fail on this line, not in the middle of a later fit.
    if not any(text.strip() for text in corpus):
        raise VocabMoveError(
            f"{files[0] if len(files) == 1 else source} holds no text: it is empty or blank."
        )
    return corpus


def _format_of(path: Path) -> str:
    name = Path(path.name.lower())
    return FORMATS.get(Path(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix, "plain")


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


def _find_files(source: object) -> list[Path]:
    """Absolute paths in a fixed order, so that neither a change of folder nor the file system matters."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source) or "\n" in str(source):
        raise VocabMoveError(
            f"read_corpus takes the name of a file, a folder or a bundled corpus, not {source!r:.60}. "
            "Texts that are already in memory go straight to fit, as a list."
        )
    if source in BUNDLED and os.path.exists(source):
        message = f"{source!r} means the bundled corpus. For the one in this folder, write './{source}'."
        warnings.warn(message, VocabMoveWarning, stacklevel=2)
    if source == "python":
        return sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    if source in BUNDLED:
        return [bundled_folder("data") / f"{source}.txt"]
    name = os.path.expanduser(source)
    if os.path.exists(name):
        matches = [name]
    elif not (matches := glob.glob(name, recursive=True)):
        raise _not_found(name)
    elif any(map(os.path.isfile, matches)):
        # "**" also matches folders, whose files must not be counted a second time.
        matches = [
            match for match in matches if os.path.isfile(match) and _CLUTTER.isdisjoint(Path(match).parts)
        ]
    files = sorted({file for match in matches for file in _walk(Path(match).absolute())})
    if not files:
        raise VocabMoveError(f"{source} holds no files, apart from hidden ones.")
    return files


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise VocabMoveError(
                f"{path} is not a regular file, so it cannot be read twice. Pass its lines to fit instead."
            )
        yield path
        return
    try:
        children = [child for child in path.iterdir() if child.name[0] != "." and child.name not in _CLUTTER]
    except OSError as error:
        raise VocabMoveError(f"Could not read {path}: {error.strerror}.") from error
    for child in children:
        if child.is_file() or (child.is_dir() and not child.is_symlink()):
            yield from _walk(child)


def _not_found(name: str) -> VocabMoveError:
    if "://" in name:
        return VocabMoveError(f"read_corpus reads local files only. Download {name} first.")
    folder, base = os.path.split(name)
    nearby = glob.glob("*", root_dir=folder or ".") + ([] if folder else list(BUNDLED))
    close = difflib.get_close_matches(base, nearby, n=1)
    hint = f" Did you mean {os.path.join(folder, close[0])!r}?" if close else ""
    return VocabMoveError(
        f"No file or folder matches {name[:200]!r}.{hint} The bundled corpora are {', '.join(BUNDLED)}."
    )
