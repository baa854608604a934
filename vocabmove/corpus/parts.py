"""Sharing a corpus out among workers: large plain files are cut into parts, and parts make up shards."""

import codecs
import io
import math
import os
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import BinaryIO

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.decoding import open_bytes, read_blocks
from vocabmove.corpus.plain import cut_texts

MIN_PART_BYTES = 2**22
SHARD_BYTES = 2**27
PARTS_PER_SHARD = 8  # in the smallest
LAST_SHARDS = 1 / 3  # their size, as a share of the others'
MOST_CORES = 8
_WINDOW = 2**20  # bytes in which a part's first line must begin
# A line that starts with a printable ASCII character or a letter of two to four bytes, so is not indented.
_TEXT_START = re.compile(rb"\n(?=[!-~\xc3-\xe0\xe4-\xed\xf0]|\xe3[^\x80])")


@dataclass(frozen=True)
class Part:
    """The texts, by line, between two bytes of a UTF-8 file."""

    path: Path
    start: int
    stop: int
    whole: Iterable[str]  # all the file's texts

    def __iter__(self) -> Iterator[str]:
        try:
            with self.path.open("rb") as file:
                blocks = read_blocks(_Stretch(file, self.start, self.stop), self.path, None)
                yield from cut_texts(blocks, self.path, "line")
        except (OSError, VocabMoveError):
            for _ in self.whole:  # only a reading from the start can name the line
                pass
            raise


class _Stretch:
    """The bytes of an open file between two places, to be read like a file of their own."""

    def __init__(self, file: BinaryIO, start: int, stop: int) -> None:
        file.seek(start)
        # The mark keeps a line from being taken for the signature of some other kind of file.
        self._file, self._stop, self._mark = file, stop, codecs.BOM_UTF8 * (start > 0)

    def read(self, size: int) -> bytes:
        mark, self._mark = self._mark, b""
        return mark + self._file.read(min(size, self._stop - self._file.tell()))


def parts_of(path: Path, whole: Iterable[str], part_bytes: float) -> list[Iterable[str]]:
    """Parts of about this size, or else the whole: a compressed file can only be read from its start."""
    size, starts = path.stat().st_size, [0]
    parts = int(size / max(part_bytes, MIN_PART_BYTES) + 0.5)
    if parts < 2:
        return [whole]
    with open_bytes(path) as file:
        if type(file) is not io.BufferedReader or re.match(rb"\xff\xfe|(\0\0)?\xfe\xff", file.read(4)):
            return [whole]
        for part in range(1, parts):
            at = file.seek(size * part // parts)
            if not (found := _TEXT_START.search(file.read(min(_WINDOW, size // parts)))):
                return [whole]
            starts.append(at + found.end())
    return [Part(path, start, stop, whole) for start, stop in pairwise([*starts, size])]


@dataclass(frozen=True)
class Shard:
    parts: Sequence[Iterable[str]]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.parts)


def shard_sizes(size: int) -> list[float]:
    """A few for each core, since every shard sends the common words back again.

    The last ones are smaller, so that a worker that is ahead can take over some of the others' work.
    """
    cores = min(os.cpu_count() or 1, MOST_CORES)
    shares = [1.0] * cores * max(1, math.ceil(size / SHARD_BYTES / cores)) + [LAST_SHARDS] * cores
    unit = size / sum(shares)
    return [share * unit for share in shares]


def in_shards(parts: Sequence[tuple[Iterable[str], float]], sizes: Sequence[float]) -> list[Iterable[str]]:
    """Runs of the parts, which come with their sizes. Each part joins the run at its middle."""
    runs: dict[int, list[Iterable[str]]] = {}
    stops, before = list(accumulate(sizes)), 0.0
    for part, size in parts:
        runs.setdefault(bisect(stops, before + size / 2), []).append(part)
        before += size
    return [Shard(run) for run in runs.values()]
