"""Running a pattern over many texts at once, with each character replaced by its class."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from vocabmove.tokenizer.joined import BREAK, SEPARATOR, codes_of, is_mark, with_inserted
from vocabmove.tokenizer.patterns import Pattern, Unreadable
from vocabmove.tokenizer.splitting import characters_in

UNSEEN, EDGE = 0, 1  # two classes that match no atom. To a pattern, EDGE is like the end of the text.

_read = lru_cache(64)(Pattern)


class Classes:
    """Sorts characters, as they turn up, into classes that some atoms cannot tell apart."""

    def __init__(self, atoms: Iterable[str]) -> None:
        self._atoms = list(dict.fromkeys(atoms))
        self._numbers: dict[tuple[bool, ...], int] = {}  # by which of the atoms match
        self._of_code = np.zeros(0x110000, np.uint16)
        self._of_code[codes_of(SEPARATOR + BREAK)] = EDGE

    def __len__(self) -> int:
        return len(self._numbers) + 2

    def of(self, codes: np.ndarray) -> np.ndarray:
        """The class of each character."""
        classes = self._of_code.take(codes)
        if classes.all():
            return classes
        new = sorted(set(codes[classes == UNSEEN].tolist()))
        letters = "".join(map(chr, new))
        matched = [set(characters_in(atom, letters)) for atom in self._atoms]
        rows = zip(*(map(found.__contains__, letters) for found in matched), strict=True)
        self._of_code[new] = [self._numbers.setdefault(row, len(self)) for row in rows]
        return self._of_code.take(codes)

    def matching(self, atom: str) -> np.ndarray:
        """Whether each class matches the atom."""
        column = self._atoms.index(atom)
        return np.array([False, False, *(row[column] for row in self._numbers)])


class Matcher:
    """Finds the library's matches with Python's `re`, which is many times faster to call."""

    def __init__(self, source: str) -> None:
        self.pattern = _read(source)
        self._classes = Classes(self.pattern.atoms)
        self._compiled: dict[int, re.Pattern[str]] = {}  # by the number of classes

    def find(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the matches start, and where they stop."""
        classes = self._classes.of(codes)
        if self.pattern.lone_repeat is not None:
            matches = self._classes.matching(self.pattern.atoms[1]).take(classes)
            if not self.pattern.lone_repeat:
                starts = np.flatnonzero(matches)
                return starts, starts + 1
            edges = np.flatnonzero(np.diff(matches, prepend=False, append=False))
            return edges[::2], edges[1::2]
        if (known := len(self._classes)) not in self._compiled:
            self._compiled = {known: self.pattern.compile(self._spell)}
        parts = self._compiled[known].split(classes.astype("<u2", copy=False).tobytes().decode("utf-16-le"))
        stops = np.fromiter(map(len, parts), np.intp, len(parts)).cumsum()
        return stops[:-1:2], stops[1::2]

    def replace(self, texts: list[str], content: str) -> list[str]:
        joined = SEPARATOR.join(texts)
        starts, stops = self.find(codes_of(joined))
        if not len(starts):
            return texts
        between = zip([0, *stops.tolist()], [*starts.tolist(), len(joined)], strict=True)
        return content.join([joined[start:stop] for start, stop in between]).split(SEPARATOR)

    def _spell(self, atom: str) -> str:
        members = np.flatnonzero(self._classes.matching(atom)).tolist() or [UNSEEN]
        return "[" + "".join(f"\\u{member:04x}" for member in members) + "]"


class Split(Matcher):
    """The library's `Split` pre-tokeniser."""

    def __init__(self, source: str, behavior: str = "Isolated", invert: bool = False) -> None:
        if invert and behavior not in ("Isolated", "Removed"):
            raise Unreadable(behavior)
        super().__init__(source)
        self.behavior, self._invert = behavior, invert

    def __call__(self, joined: str) -> str:
        """The joined texts, with a break at each cut and in place of what is removed."""
        codes = codes_of(joined)
        starts, stops = self.find(codes)
        opens, closes = np.zeros((2, len(codes) + 1), bool)
        opens[starts] = closes[stops] = True
        marks = is_mark(codes)
        if self.behavior == "Removed":
            is_matched = np.logical_xor.accumulate(opens ^ closes)[:-1]
            removed = (is_matched != self._invert) & ~marks
            codes[removed] = ord(BREAK)
            marks |= removed
        cuts = opens ^ closes if self.behavior == "Contiguous" else self._cuts(opens, closes)
        return with_inserted(codes, np.flatnonzero(cuts[1:-1] & ~(marks[:-1] | marks[1:])) + 1, BREAK)

    def verdicts(self, classes: Classes) -> tuple[np.ndarray, np.ndarray]:
        """For each two classes side by side: whether no match looks at both, and whether they must part."""
        matching = {atom: classes.matching(atom) for atom in self.pattern.atoms}
        apart, certain = np.ones((len(classes), len(classes)), bool), np.zeros(len(classes), bool)
        for before, after in self.pattern.neighbours:
            apart[matching[before]] &= ~matching[after]
        for atom in self.pattern.certain if self.behavior != "Contiguous" else ():
            certain |= matching[atom]
        return apart, apart & self._cuts(certain[None, :], certain[:, None])

    def _cuts(self, opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
        """Where it cuts, given where a match opens and where one closes."""
        if self.behavior == "MergedWithNext":
            return opens
        return closes if self.behavior == "MergedWithPrevious" else opens | closes


def certain_cuts(splits: Sequence[Split], classes: Classes) -> np.ndarray:
    """For each two classes: whether a text cut between them gives the same words as the whole text.

    That holds if one of the splits must cut there, and neither it nor any before it looks across the place.
    """
    cuts, unwatched = np.zeros((len(classes), len(classes)), bool), True
    for split in splits:
        apart, parted = split.verdicts(classes)
        cuts |= unwatched & parted
        unwatched &= apart
    return cuts
