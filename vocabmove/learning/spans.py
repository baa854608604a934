"""Cutting and counting a batch of texts as one array of UTF-8 bytes, with no Python object for each word."""

from collections.abc import Iterator

import numpy as np

from vocabmove.formats.splitting import characters_in

UNSEEN, OTHER, LETTER, NUMBER, SPACE = range(5)
_CLASSES = {LETTER: r"\p{L}", NUMBER: r"\p{N}", SPACE: r"\s"}
_CONTRACTIONS = (b"s", b"t", b"m", b"d", b"re", b"ve", b"ll")

WIDTH = 8  # a span of up to this many bytes is counted as one integer
_FILLER = b"\xff"  # never occurs in UTF-8
_FILLERS = np.array([(2**64 - 1) >> 8 * size << 8 * size for size in range(WIDTH + 1)], "<u8")
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_class_of = np.zeros(0x110000, np.uint8)  # by code point, filled as characters turn up


class Batch:
    """Texts end to end. A way of cutting them is a mask of the bytes at which a span starts."""

    def __init__(self, texts: list[str]) -> None:
        encoded = list(map(str.encode, texts))
        ends = np.fromiter(map(len, encoded), np.int64, len(encoded)).cumsum()
        self.size = int(ends[-1])
        self.data = b"".join([*encoded, bytes(WIDTH)])  # padded, so that looking ahead needs no check
        self.bytes = np.frombuffer(self.data, np.uint8)
        self.windows = np.ndarray(self.size, "<u8", self.data, strides=(1,))  # eight bytes from each place
        self.edges = np.zeros(len(self.data), bool)
        self.edges[0] = self.edges[ends] = True
        self.classes = self._classify()

    def cut_before(self, spaces: str) -> np.ndarray:
        """Starts at each of these ASCII characters that does not follow whitespace."""
        starts = np.logical_or.reduce([self.bytes == space for space in spaces.encode()])
        starts[1:] &= self.classes[:-1] != SPACE
        return starts | self.edges

    def cut_like_gpt2(self) -> np.ndarray:
        r"""Starts of 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
        starts = self.edges.copy()
        starts[1:] |= self.classes[1:] != self.classes[:-1]

        # The last whitespace before a word leaves its run. If it is a space, the word joins it.
        is_last = starts[1:] & (self.classes[:-1] == SPACE) & ~self.edges[1:]
        is_space = self.bytes[:-1] == ord(" ")
        starts[:-1] |= is_last & (self.bytes[:-1] < 0x80)
        starts[1:] &= ~(is_last & is_space)
        wide = np.flatnonzero(is_last & (self.bytes[:-1] >= 0x80))
        starts[wide - 1 - (self.bytes[wide - 1] < 0xC0)] = True  # it has two bytes or three

        apostrophes = np.flatnonzero(starts & (self.bytes == ord("'")))
        for ending in _CONTRACTIONS:
            at = apostrophes
            for offset, letter in enumerate(ending, 1):
                at = at[(self.bytes[at + offset] == letter) & ~self.edges[at + offset]]
            starts[at + 1] = False
            starts[at + 1 + len(ending)] = True
        return starts

    def _classify(self) -> np.ndarray:
        """The class of the character to which each byte belongs."""
        table = _look_up(np.arange(128)).tobytes() + bytes(128)
        classes = np.frombuffer(bytearray(self.data.translate(table)), np.uint8)
        wide = np.flatnonzero(self.bytes >= 0x80)
        codes = np.frombuffer(self.bytes[wide].tobytes().decode().encode("utf-32-le"), "<u4")
        classes[wide] = np.repeat(_look_up(codes), 2 + (codes >= 0x800) + (codes >= 0x10000))
        return classes


class Tally:
    """How often each span occurs, over any number of batches."""

    def __init__(self) -> None:
        self._short = np.zeros(0, "<u8")  # sorted
        self._short_counts = np.zeros(0, np.int64)
        self._long: dict[bytes, int] = {}
        self.size = 0  # roughly, in bytes of memory

    def add(self, batch: Batch, is_start: np.ndarray) -> None:
        edges = np.flatnonzero(is_start[: batch.size + 1])
        lengths = np.diff(edges)
        short, long = np.flatnonzero(lengths <= WIDTH), np.flatnonzero(lengths > WIDTH)
        self._add_short(batch.windows[edges.take(short)] | _FILLERS.take(lengths.take(short)))
        self._add_long(batch, edges.take(long), lengths.take(long))

    def _add_long(self, batch: Batch, starts: np.ndarray, lengths: np.ndarray) -> None:
        # Sorting by a hash brings equal spans together, and each run of them is added once. The runs are
        # found from the bytes, so a collision can only make more runs.
        heads, tails = batch.windows[starts], batch.windows[starts + lengths - WIDTH]
        order = np.argsort(heads * _MIXER + tails + lengths.astype("<u8"))
        heads, tails, starts, lengths = heads[order], tails[order], starts[order], lengths[order]
        is_first = lengths > 2 * WIDTH  # a head and a tail do not say what lies between them
        is_first[:1] = True
        is_first[1:] |= (heads[1:] != heads[:-1]) | (tails[1:] != tails[:-1]) | (lengths[1:] != lengths[:-1])
        firsts = np.flatnonzero(is_first)
        counts = np.diff(firsts, append=len(order))
        data, total, size = batch.data, self._long, 0
        for start, length, count in zip(
            *(part.tolist() for part in (starts[firsts], lengths[firsts], counts)), strict=True
        ):
            span = data[start : start + length]
            if span in total:
                total[span] += count
            else:
                total[span] = count
                size += length + 100
        self.size += size

    def _add_short(self, keys: np.ndarray) -> None:
        keys, counts = np.unique(keys, return_counts=True)
        places = self._short.searchsorted(keys)
        is_new = self._short.searchsorted(keys, "right") == places
        self._short_counts[places[~is_new]] += counts[~is_new]
        self._short = np.insert(self._short, places[is_new], keys[is_new])
        self._short_counts = np.insert(self._short_counts, places[is_new], counts[is_new])
        self.size += 100 * int(is_new.sum())

    def __iter__(self) -> Iterator[tuple[bytes, int]]:
        short = [span.rstrip(_FILLER) for span in self._short.view(f"V{WIDTH}").tolist()]
        yield from zip(short, self._short_counts.tolist(), strict=True)
        yield from self._long.items()


def _look_up(codes: np.ndarray) -> np.ndarray:
    if len(unseen := codes[_class_of[codes] == UNSEEN]):
        characters = "".join(map(chr, set(unseen.tolist())))
        found = dict.fromkeys(characters, OTHER)
        for kind, character_class in _CLASSES.items():
            found.update(dict.fromkeys(characters_in(character_class, characters), kind))
        _class_of[list(map(ord, found))] = list(found.values())  # in one step, since threads share the table
    return _class_of[codes]
