"""Sharing a corpus out among workers: large plain files are cut into parts, and parts make up shards."""

import math
import os
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from pathlib import Path

MIN_PART_BYTES = 2**22
SHARD_BYTES = 2**27
PARTS_PER_SHARD = 8  # in the smallest
LAST_SHARDS = 1 / 3  # their size, as a share of the others'
MOST_CORES = 8
_WINDOW = 2**20  # bytes in which a part's first line must begin
# A line that starts with a printable ASCII character or a letter of two to four bytes, so is not indented.
_TEXT_START = re.compile(rb"\n(?=[!-~\xc3-\xe0\xe4-\xed\xf0]|\xe3[^\x80])")


Part = Callable[[Callable[[str], None]], Iterator[str]]  # gives its texts, and calls back with any warning


@dataclass(frozen=True)
class Shard:
    """A worker's warnings would not reach the caller, so a shard keeps them, to be sent back."""

    parts: Sequence[Part]
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(part(self.warnings.append) for part in self.parts)


def shard_sizes(size: int) -> list[float]:
    """A few for each core, since every shard sends the common words back again.

    The last ones are smaller, so that a worker that is ahead can take over some of the others' work.
    """
    cores = min(os.cpu_count() or 1, MOST_CORES)
    shares = [1.0] * cores * max(1, math.ceil(size / SHARD_BYTES / cores)) + [LAST_SHARDS] * cores
    unit = size / sum(shares)
    return [share * unit for share in shares]


def byte_ranges(path: Path, size: int, part_bytes: float) -> list[tuple[int, int]]:
    """Parts of a UTF-8 file, of about this size, that each begin with a text. There may be none."""
    parts, starts = int(size / max(part_bytes, MIN_PART_BYTES) + 0.5), [0]
    if parts < 2:
        return []
    with path.open("rb") as file:
        if file.read(1) >= b"\xfe":  # no UTF-8 starts so, but a UTF-16 byte-order mark does
            return []
        for part in range(1, parts):
            at = file.seek(size * part // parts)
            if not (found := _TEXT_START.search(file.read(min(_WINDOW, size // parts)))):
                return []
            starts.append(at + found.end())
    return list(pairwise([*starts, size]))


def in_shards(parts: Sequence[tuple[Part, float]], sizes: Sequence[float]) -> list[Iterable[str]]:
    """Runs of the parts, which come with their sizes. Each part joins the run at its middle."""
    runs: dict[int, list[Part]] = {}
    stops, before = list(accumulate(sizes)), 0.0
    for part, size in parts:
        runs.setdefault(bisect(stops, before + size / 2), []).append(part)
        before += size
    return [Shard(run) for run in runs.values()]
