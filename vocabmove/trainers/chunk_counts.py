"""Counting short strings in arrays of UTF-8 bytes, with no Python object for each."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

WIDTHS = (8, 16, 32, 64)  # in bytes: a chunk is counted as a row of the first width that holds it
PROBES = 6  # a row that has no slot after this many passes is counted in a dict
BLOCK = 2**18  # bytes that are worked on at once, so that the arrays stay in the processor's cache
FILLER = b"\xff"  # pads each row. It never occurs in UTF-8.
PADDING = FILLER * WIDTHS[-1]  # ends the data, so that a row can be read from any place

_MIXERS = np.cumprod(np.full(WIDTHS[-1] // 4, 0x9E3779B97F4A7C15, np.uint64))


class ChunkCounts:
    """How often each chunk, or each word, occurs. With `keeps_order`, they stay in the order first seen."""

    def __init__(self, *, keeps_order: bool = False) -> None:
        self._others: Counter[bytes] = Counter()
        self._other_bytes = 0  # an estimate
        self._tables = [_Table(width) for width in WIDTHS if not keeps_order]

    @property
    def size(self) -> int:
        """Roughly, in bytes of memory."""
        return self._other_bytes + sum(table.rows.nbytes + table.counts.nbytes for table in self._tables)

    def add(
        self, data: bytes, starts: np.ndarray, lengths: np.ndarray, counts: np.ndarray | None = None
    ) -> None:
        """Count these spans of the data, once each unless `counts` says otherwise."""
        for table in self._tables:
            fits = lengths <= table.width
            these, rest = np.flatnonzero(fits), np.flatnonzero(~fits)
            rows = table.read(data, starts.take(these), lengths.take(these))
            self._insert(table, rows, None if counts is None else counts.take(these))
            starts, lengths = starts.take(rest), lengths.take(rest)
            counts = None if counts is None else counts.take(rest)
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        self._add_others(
            [data[start:stop] for start, stop in spans], None if counts is None else counts.tolist()
        )

    def add_words(self, joined: str, counts: np.ndarray) -> None:
        """Count the words between the breaks of joined texts, each as often as its text occurs."""
        data = joined.encode(errors="surrogateescape")
        raw = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(raw >= FILLER[0] - 1)
        lengths, is_last = np.diff(stops, prepend=-1) - 1, raw.take(stops) == FILLER[0]
        owners, kept = is_last.cumsum() - is_last, np.flatnonzero(lengths != 0)
        stops, lengths = stops.take(kept), lengths.take(kept)
        self.add(data + PADDING, stops - lengths, lengths, counts.take(owners.take(kept)))

    def update(self, other: "ChunkCounts") -> None:
        for table, theirs in zip(self._tables, other._tables, strict=True):
            self._insert(table, *theirs.filled())
        self._add_others(list(other._others), other._others.values())

    def pack(self) -> "ChunkCounts":
        """Drop the empty slots, for sending. It can then be read, but not added to."""
        for table in self._tables:
            table.rows, table.counts = table.filled()
        return self

    def batches(self, size: int) -> Iterator[tuple[str, np.ndarray]]:
        """The joined chunks and their counts, about `size` bytes at a time. One may come more than once."""
        for table in self._tables:
            rows, counts = table.filled()
            step = max(size // table.width, 1)
            for at in range(0, len(rows), step):
                yield _without_padding(rows[at : at + step]), counts[at : at + step]
        chunks = [chunk.rstrip(FILLER) + FILLER for chunk in self._others]
        counts = np.fromiter(self._others.values(), np.int64)
        batch_of = np.fromiter(map(len, chunks), np.int64).cumsum() // size
        stops = (np.flatnonzero(np.diff(batch_of, append=-1)) + 1).tolist()
        for start, stop in zip([0, *stops], stops, strict=False):
            yield b"".join(chunks[start:stop]).decode(errors="surrogateescape"), counts[start:stop]

    def _insert(self, table: "_Table", rows: np.ndarray, counts: np.ndarray | None = None) -> None:
        if not len(rows):
            return
        if not table.has_room(len(rows)):
            self._insert(table, *table.start_again(len(rows)))
        rows, counts = table.insert(rows, np.ones(len(rows), np.int64) if counts is None else counts)
        self._add_others(rows.tolist(), counts.tolist())

    def _add_others(self, chunks: list[bytes], counts: Iterable[int] | None) -> None:
        """Count the chunks that are too long for a table, or found no slot in it."""
        others, known = self._others, len(self._others)
        if counts is None:
            others.update(chunks)
        else:
            for chunk, count in zip(chunks, counts, strict=True):
                others[chunk] = others.get(chunk, 0) + count
        self._other_bytes += (len(others) - known) * (100 + sum(map(len, chunks)) // max(len(chunks), 1))


class _Table:
    """A hash table of rows of bytes. Rows are compared in full, so a collision costs only time."""

    def __init__(self, width: int) -> None:
        self.width, self.used = width, 0
        self.rows, self.counts = np.zeros(0, f"V{width}"), np.zeros(0, np.int64)
        self._padding = (np.arange(width) >= np.arange(width + 1)[:, None]).astype(np.uint8) * FILLER[0]

    def read(self, data: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        rows = np.ndarray(len(data) - self.width + 1, self.rows.dtype, data, strides=(1,))[starts]
        words = rows.view(np.uint64)
        words |= self._padding.view(rows.dtype).take(lengths).view(np.uint64)
        return rows

    def insert(self, rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add the counts, which are overwritten, and return those for which there was no room."""
        words = rows.view(np.uint64).reshape(-1, self.width // 8)
        words = words ^ words >> np.uint64(29)
        hashes = words @ _MIXERS[: words.shape[1]] if self.width > 8 else words[:, 0] * _MIXERS[0]
        shift = np.uint64(65 - len(self.rows).bit_length())
        for _ in range(PROBES):
            slots = (hashes >> shift).view(np.int64)
            differs = self.rows.take(slots).view(np.uint64) != rows.view(np.uint64)
            lost = np.flatnonzero(differs.view(f"u{self.width // 8}") != 0)
            owed = counts.take(lost)
            counts[lost] = 0
            np.add.at(self.counts, slots, counts)
            rows, counts, hashes, slots = rows.take(lost), owed, hashes.take(lost), slots.take(lost)
            if not len(rows):
                break
            # Where several rows want one free slot, one of them gets it, and the next pass shows which.
            is_free = self.counts.take(slots) == 0
            self.rows[slots[is_free]] = rows[is_free]
            hashes[~is_free] *= _MIXERS[0]
            self.used += int(np.count_nonzero(is_free))
        return rows, counts

    def has_room(self, more: int) -> bool:
        if 2 * self.used + more > len(self.rows):
            self.used = int(np.count_nonzero(self.counts))  # until now it was only a bound
        return 2 * self.used + more <= len(self.rows)

    def filled(self) -> tuple[np.ndarray, np.ndarray]:
        slots = np.flatnonzero(self.counts != 0)
        return self.rows.take(slots), self.counts.take(slots)

    def start_again(self, more: int) -> tuple[np.ndarray, np.ndarray]:
        """Become empty and large enough for what it held and this many more. Returns what it held."""
        held, slots = self.filled(), 1 << (3 * self.used + more).bit_length()
        self.rows, self.counts, self.used = np.zeros(slots, self.rows.dtype), np.zeros(slots, np.int64), 0
        return held


def _without_padding(rows: np.ndarray) -> str:
    """The rows as joined texts: of each one's padding, only the first byte stays."""
    cells = np.full((len(rows), rows.itemsize + 1), FILLER[0], np.uint8)
    cells[:, :-1] = rows.view(np.uint8).reshape(len(rows), -1)
    is_kept = np.ones(cells.shape, bool)
    is_kept[:, 1:] = cells[:, :-1] != FILLER[0]
    return cells[is_kept].tobytes().decode(errors="surrogateescape")
