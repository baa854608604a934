"""A regex for many literal texts that stays quick, because those that begin alike share a branch."""

import re
from collections.abc import Iterable
from itertools import groupby
from os.path import commonprefix


def trie_of(texts: Iterable[str]) -> str:
    """A regex for any of these texts, which tries the longest first. It can be followed by more."""
    listed = sorted(set(texts))
    shared = commonprefix(listed)  # noqa: RUF071 (these are not paths)
    if len(listed) == 1:
        return re.escape(shared)
    rests = [text[len(shared) :] for text in listed]
    branches = [trie_of(group) for first, group in groupby(rests, key=lambda rest: rest[:1]) if first]
    return f"{re.escape(shared)}(?:{'|'.join(branches + [''] * (rests[0] == ''))})"
