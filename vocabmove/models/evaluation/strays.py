"""Whether what a model writes is still text of the kind that it was given."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

BROKEN = "\ufffd"  # what bytes that are not UTF-8 decode to
TYPOGRAPHY = "‘’“”«»–—…•·°£€©®™\xa0"  # ordinary in prose, though a corpus may happen to lack them
UNLIKELY = 0.05
SCRIPT_SHARE = 0.005  # of the characters; under that, a script is an accident, like one name in source code


def stray_characters(samples: Iterable[str], texts: Sequence[str]) -> list[str]:
    """For each sample, its characters that are foreign to the texts.

    A character belongs if it is printable ASCII, a line break, a tab or common typography, if the texts use
    it, or if it is a letter of a script that they are written in. Broken bytes never belong, except at a
    sample's very end, where the limit on its length may have cut a character in two.
    """
    counts = Counter("".join(texts))
    scripts: Counter[str | None] = Counter()
    for character, count in counts.items():
        scripts[_script(character)] += count
    usual = {script for script, count in scripts.items() if script and count >= SCRIPT_SHARE * counts.total()}
    known = {*counts, *map(chr, range(32, 127)), *"\t\n\r", *TYPOGRAPHY} - {BROKEN}
    return [
        "".join(c for c in sample.rstrip(BROKEN) if c not in known and _script(c) not in usual)
        or BROKEN * sample.endswith(BROKEN * 4)  # more than one character's worth
        for sample in samples
    ]


def strays_more(strays: Sequence[str], original_strays: Sequence[str]) -> bool:
    """Whether more samples hold a stray, or hold several, than chance would explain.

    A sound model writes an odd symbol now and then, while one that has drifted goes on writing them.
    """
    for least in (1, 2):
        mine, other = (sum(len(found) >= least for found in each) for each in (strays, original_strays))
        if chance_of_as_many(mine, other, len(strays)) < UNLIKELY:
            return True
    return False


def chance_of_as_many(strays: int, original_strays: int, samples: int) -> float:
    """How often so many of all the strays would fall to one model by chance: Fisher's one-sided test."""
    total = strays + original_strays
    ways = (math.comb(samples, mine) * math.comb(samples, total - mine) for mine in range(strays, total + 1))
    return sum(ways) / math.comb(2 * samples, total)


def _script(character: str) -> str | None:
    """The first word of a letter's Unicode name, such as CYRILLIC. ASCII vouches for no accented letter."""
    if character.isascii() or unicodedata.category(character)[0] not in "LM":
        return None
    return unicodedata.name(character, "").partition(" ")[0]
