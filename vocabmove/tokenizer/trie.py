"""A regex for many literal texts that stays quick, because those that begin alike share a branch."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from os.path import commonprefix

_SYNTAX = r"\^$.|?*+()[]{}"
_ESCAPES = {ord(letter): "\\" + letter for letter in _SYNTAX}
_PART = re.compile(r"\(\?:|[|)]|(?:\\.|[^\\(|)])+", re.DOTALL)


def escape(text: str) -> str:
    """A regex for this text. `re.escape` also writes escapes that only some regex engines know."""
    return text.translate(_ESCAPES)


def trie_of(texts: Iterable[str], then: Mapping[str, str] | None = None) -> str:
    """A regex for any of these texts, which tries the longest first. It can be followed by more.

    `then` has, for each text, a regex that must match after it.
    """

    def branch(listed: list[str], start: int) -> str:
        stop = len(commonprefix([listed[0], listed[-1]]))  # noqa: RUF071 (these are not paths)
        shared, ends_here = escape(listed[0][start:stop]), len(listed[0]) == stop
        last = [then[listed[0]] if then else ""] if ends_here else []
        groups = groupby(listed[ends_here:], key=lambda text: text[stop])
        branches = [branch(list(group), stop) for _, group in groups] + last
        return shared + (f"(?:{'|'.join(branches)})" if len(branches) > 1 else branches[0])

    return branch(sorted(set(texts)), 0)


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
        else:
            text = (text or "") + (re.sub(r"\\(.)", r"\1", part) if "\\" in part else part)
    return texts
