"""Cutting texts into chunks and counting those, in arrays of UTF-8 bytes with no Python object for each."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from vocabmove.tokenizer.joined import codes_of
from vocabmove.tokenizer.matching import Classes, certain_cuts
from vocabmove.tokenizer.patterns import ANY
from vocabmove.tokenizer.stages import Stages

WIDTHS = (8, 16, 32, 64)  # in bytes: a chunk is counted as a row of the first width that holds it
PROBES = 6  # a row that has no slot after this many passes is counted in a dict
BLOCK = 2**18  # bytes that are worked on at once, so that the arrays stay in the processor's cache
FILLER = b"\xff"  # ends each text and pads each row. It never occurs in UTF-8.

_MIXERS = np.cumprod(np.full(WIDTHS[-1] // 4, 0x9E3779B97F4A7C15, np.uint64))


class Cutter:
    """Cuts prepared texts between each two characters that their pipeline is certain to part."""

    def __init__(self, stages: Stages) -> None:
        self._splits = stages.splits
        self._classes = Classes([ANY, *(atom for split in self._splits for atom in split.pattern.atoms)])
        letters = "".join(map(chr, range(128)))
        self._ascii = self._classes.of(codes_of(stages.swap(letters) if stages.swap else letters))
        self._tabulate()

    def edges(self, data: bytes) -> np.ndarray:
        """The places inside the data at which a chunk starts."""
        raw = np.frombuffer(data, np.uint8)
        wide = np.flatnonzero(raw.view(np.int8) < -1)
        parts = raw.take(wide)
        classes, is_lead = self._classes.of(codes_of(parts.tobytes().decode())), parts >= 0xC0
        if len(self._bits) < len(self._classes):
            self._tabulate()
        masks, bits = (np.frombuffer(bytearray(data).translate(table), np.uint8) for table in self._by_byte)
        masks[wide] = self._masks.take(classes).take(is_lead.cumsum() - 1)
        bits[wide[is_lead]] = self._bits.take(classes)
        # No cut comes before a text's end, which passes for padding.
        return np.flatnonzero((masks[:-1] & bits[1:] != 0) | (raw[:-1] == FILLER[0])) + 1

    def _tabulate(self) -> None:
        """Give each class a bit, and a mask of the bits before which it is cut off.

        Classes that are cut off from the same others share a bit. A ninth kind gets none, which only makes
        chunks longer.
        """
        cuts = certain_cuts(self._splits, self._classes)
        kinds: dict[bytes, int] = {}
        numbers = [kinds.setdefault(cut.tobytes(), len(kinds)) if cut.any() else 8 for cut in cuts.T]
        self._bits = np.array([1 << number & 0xFF for number in numbers], np.uint8)
        self._masks = np.bitwise_or.reduce(cuts * self._bits, axis=1)
        self._by_byte = [table[self._ascii].tobytes() + bytes(128) for table in (self._masks, self._bits)]

    def count(self, texts: list[str], tally: "Tally") -> None:
        data = FILLER.join([*map(str.encode, texts), FILLER * WIDTHS[-1]])  # padded, so that any row fits
        size, start, open_since = len(data) - WIDTHS[-1] + 1, 0, 0
        while start < size - 1:
            stop = _character_at(data, min(start + BLOCK, size))
            edges = np.append(open_since, start + self.edges(data[start:stop]))
            tally.add(data, edges[:-1], np.diff(edges))
            start, open_since = _character_at(data, stop - 1), edges[-1]


class Tally:
    """How often each chunk, or each word, occurs."""

    def __init__(self) -> None:
        self._others: Counter[bytes] = Counter()
        self._other_bytes = 0
        self._tables = [_Table(width) for width in WIDTHS]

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
        known, long = len(self._others), [data[start:stop] for start, stop in spans]
        if counts is None:
            self._others.update(long)
        else:
            self._add_others(long, counts)
        self._other_bytes += (len(self._others) - known) * (100 + int(lengths.sum()) // max(len(lengths), 1))

    def add_words(self, joined: str, counts: np.ndarray) -> None:
        """Count the words between the breaks of joined texts, each as often as its text occurs."""
        data = joined.encode(errors="surrogateescape")
        raw = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(raw >= FILLER[0] - 1)
        lengths, is_last = np.diff(stops, prepend=-1) - 1, raw.take(stops) == FILLER[0]
        owners, kept = is_last.cumsum() - is_last, np.flatnonzero(lengths != 0)
        stops, lengths = stops.take(kept), lengths.take(kept)
        self.add(data + FILLER * WIDTHS[-1], stops - lengths, lengths, counts.take(owners.take(kept)))

    def update(self, other: "Tally") -> None:
        for table, theirs in zip(self._tables, other._tables, strict=True):
            self._insert(table, *theirs.filled())
        known = len(self._others)
        self._others.update(other._others)
        self._other_bytes += other._other_bytes * (len(self._others) - known) // max(len(other._others), 1)

    def add_known(self, other: "Tally") -> "Tally":
        """Take the other's counts of the chunks that this one has. Returns the rest, packed."""
        rest = Tally()
        for table, theirs, left in zip(self._tables, other._tables, rest._tables, strict=True):
            left.rows, left.counts = theirs.filled()
            if table.used:
                left.rows, left.counts = table.insert(left.rows, left.counts, may_add=False)
        for chunk, count in other._others.items():
            (self if chunk in self._others else rest)._others[chunk] += count
        return rest

    def counts(self) -> np.ndarray:
        """In the order of `batches`."""
        in_tables = [table.counts[table.counts != 0] for table in self._tables]
        return np.concatenate([*in_tables, np.fromiter(self._others.values(), np.int64)])

    def pack(self) -> "Tally":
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
        self._add_others(rows.tolist(), counts)

    def _add_others(self, chunks: list[bytes], counts: np.ndarray) -> None:
        others = self._others
        for chunk, count in zip(chunks, counts.tolist(), strict=True):
            others[chunk] = others.get(chunk, 0) + count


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

    def insert(
        self, rows: np.ndarray, counts: np.ndarray, *, may_add: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the counts, which are overwritten, and return those for which there was no room."""
        words = rows.view(np.uint64).reshape(-1, self.width // 8)
        words = words ^ words >> np.uint64(29)
        hashes = words @ _MIXERS[: words.shape[1]] if self.width > 8 else words[:, 0] * _MIXERS[0]
        shift = np.uint64(65 - len(self.rows).bit_length())
        for _ in range(PROBES):
            slots = (hashes >> shift).view(np.int64)
            differs = self.rows.take(slots).view(np.uint64) != rows.view(np.uint64)
            is_lost = differs.view(f"u{self.width // 8}") != 0
            lost = np.flatnonzero(is_lost if may_add else is_lost | (self.counts.take(slots) == 0))
            owed = counts.take(lost)
            counts[lost] = 0
            np.add.at(self.counts, slots, counts)
            rows, counts, hashes, slots = rows.take(lost), owed, hashes.take(lost), slots.take(lost)
            if not len(rows):
                break
            # Where several rows want one free slot, one of them gets it, and the next pass shows which.
            is_free = (self.counts.take(slots) == 0) & may_add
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


def _character_at(data: bytes, at: int) -> int:
    """The start of the character that holds this byte."""
    while 0x80 <= data[at] < 0xC0:
        at -= 1
    return at


def _without_padding(rows: np.ndarray) -> str:
    """The rows as joined texts: of each one's padding, only the first byte stays."""
    cells = np.full((len(rows), rows.itemsize + 1), FILLER[0], np.uint8)
    cells[:, :-1] = rows.view(np.uint8).reshape(len(rows), -1)
    is_kept = np.ones(cells.shape, bool)
    is_kept[:, 1:] = cells[:, :-1] != FILLER[0]
    return cells[is_kept].tobytes().decode(errors="surrogateescape")
