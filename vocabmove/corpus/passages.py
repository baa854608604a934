"""A corpus as passages: the units that count as separate evidence for a phrase."""

import re
from collections.abc import Iterator, Sequence

_FEWEST = 100  # a text is cut if it is more than one part in so many of the corpus
_SHORT, _LONGEST = 1_000, 100_000  # characters: a text is never cut up to the first, and always past the last
_PART = re.compile(rf"(?s).{{1,{_SHORT}}}\Z|.{{1,{_SHORT}}}(?=\n)|.{{1,{_SHORT}}}(?= )|.{{1,{_SHORT}}}")


def as_passages(texts: Sequence[str]) -> Iterator[str]:
    """The texts, with each that is a large part of the corpus cut before line breaks, or else spaces."""
    longest = min(max(sum(map(len, texts)) // _FEWEST, _SHORT), _LONGEST)
    for text in texts:
        yield from _PART.findall(text) if len(text) > longest else [text]
