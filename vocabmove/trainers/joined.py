"""Many texts as one string, so that no step needs a Python object for each.

No text holds a surrogate, so two of them serve as marks. They stand for bytes that UTF-8 never uses.
"""

from collections.abc import Callable, Iterable

import numpy as np

SEPARATOR = "\udcff"  # ends each text
BREAK = "\udcfe"  # parts the words of one text. An empty stretch between two marks is no word.
_LONGEST = 2**28  # NumPy holds no string of 2 GB

Rewrite = Callable[[str], str]  # of joined texts


def join(texts: Iterable[str]) -> str:
    return SEPARATOR.join([*texts, ""])


def unjoin(joined: str) -> list[str]:
    return joined.split(SEPARATOR)[:-1]


def codes_of(text: str) -> np.ndarray:
    """The code points. This is much quicker than encoding the surrogates."""
    if len(text) > _LONGEST:
        return np.concatenate([codes_of(text[at : at + _LONGEST]) for at in range(0, len(text), _LONGEST)])
    return np.array([text]).view(np.uint32)[: len(text)]


def spans_of(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each text starts, and its length."""
    stops = np.flatnonzero(codes == ord(SEPARATOR))
    lengths = np.diff(stops, prepend=-1) - 1
    return stops - lengths, lengths


def with_inserted(codes: np.ndarray, places: np.ndarray, letter: str) -> str:
    """The joined texts with this letter before each of these places, which are in ascending order."""
    if len(places):
        is_old = np.ones(len(codes) + len(places), bool)
        is_old[places + np.arange(len(places))] = False
        codes, old = np.full(len(is_old), ord(letter), np.uint32), codes
        codes[is_old] = old
    return codes.view(f"U{len(codes)}").item() if len(codes) else ""
