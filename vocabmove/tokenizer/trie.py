"""A regex for many literal texts that stays quick, because those that begin alike share a branch."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from os.path import commonprefix

_SYNTAX = r"\^$.|?*+()[]{}"
_ESCAPES = {ord(letter): "\\" + letter for letter in _SYNTAX}
# JavaScript allows some 30,000 look-aheads in a regex, so only the busiest forks get them.
_MANY_TEXTS, _FEW_BRANCHES = 150, 5
_PART = re.compile(r"\(\?=\[(?:\\.|[^\\\]])+\]\)|\(\?:|[|)]|(?:\\.|[^\\(|)])+", re.DOTALL)


def escape(text: str) -> str:
    """A regex for this text. `re.escape` also writes escapes that only some regex engines know."""
    return text.translate(_ESCAPES)


def any_character(characters: Iterable[str]) -> str:
    """The inside of a character class."""
    return re.sub(r"[-\\\[\]^&~]", r"\\\g<0>", "".join(characters))


def trie_of(texts: Iterable[str], *, looks_ahead: bool = True) -> str:
    """A regex for any of these texts, which tries the longest first. It can be followed by more.

    Inside a look-behind, turn off `looks_ahead`.
    """

    def rests(listed: list[str], start: int) -> str:
        stop = len(commonprefix([listed[0], listed[-1]]))  # noqa: RUF071 (these are not paths)
        shared, ends_here = escape(listed[0][start:stop]), len(listed[0]) == stop
        groups = groupby(listed[ends_here:], key=lambda text: text[stop])
        by_letter = {letter: rests(list(group), stop) for letter, group in groups}
        is_busy = looks_ahead and len(listed) > _MANY_TEXTS
        branches = _signposted(by_letter) if is_busy else list(by_letter.values())
        return f"{shared}(?:{'|'.join(branches + [''] * ends_here)})" if branches else shared

    return rests(sorted(set(texts)), 0)


def _signposted(branches: Mapping[str, str]) -> list[str]:
    """The branches in groups, each behind a look at its first letters. An engine would try every branch."""
    if len(branches) <= _FEW_BRANCHES:
        return list(branches.values())
    letters, size = list(branches), math.ceil(len(branches) / _FEW_BRANCHES)
    groups = [letters[at : at + size] for at in range(0, len(letters), size)]
    return [
        f"(?=[{any_character(group)}])(?:{'|'.join(_signposted({key: branches[key] for key in group}))})"
        for group in groups
    ]


def texts_of(regex: str) -> list[str]:
    """The texts of the `trie_of` that a regex begins with, up to the bracket that closes round it."""
    texts: list[str] = []
    stems: list[str] = []
    text: str | None = ""  # None after a group, whose own branches have been listed
    for found in _PART.finditer(regex):
        part = found[0]
        if part == "(?:":
            stems.append(text or "")
        elif part in {"|", ")"}:
            texts += [] if text is None else [text]
            if not stems:
                break
            text = stems[-1] if part == "|" else None
            if part == ")":
                stems.pop()
        elif not part.startswith("(?="):
            text = (text or "") + (re.sub(r"\\(.)", r"\1", part) if "\\" in part else part)
    return texts
