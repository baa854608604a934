"""Cutting a corpus into passages of about one length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import as_texts
from vocabmove.models.runtime.sampling import spread

SAMPLE_CHARACTERS = 8_000_000  # of a corpus, for counts and training; memory stays flat past this
PASSAGE_LENGTH = 1000


def passages(texts: Iterable[str], *, total: int | None = None, length: int = PASSAGE_LENGTH) -> list[str]:
    """The texts run together, then cut between words into passages of up to `length` characters.

    Args:
        texts: Strings, such as a list or the result of `read_corpus`.
        total: Keep only about this many characters, from evenly spaced places. By default all are kept.
        length: The most characters in one passage.

    >>> models.passages(["one two three four"], length=10)
    ['one two', ' three', ' four']
    """
    require_count("length", length, minimum=1)
    if total is None:
        return list(_cut(texts, length))
    require_count("total", total, minimum=1)
    kept: list[str] = []
    step = 1
    for index, passage in enumerate(_cut(texts, length)):
        if index % step == 0:
            kept.append(passage)
            if len(kept) > 8 * (total // length + 1):
                kept, step = kept[::2], step * 2
    return spread(kept, -(-total * len(kept) // max(sum(map(len, kept)), 1)))


def sample(corpus: Iterable[str], *, length: int = PASSAGE_LENGTH, tokens: float = 0) -> list[str]:
    """The passages that embeddings are fitted to. A run of many `tokens` gets more."""
    found = passages(corpus, total=int(max(SAMPLE_CHARACTERS, 8 * tokens)), length=length)
    if not found:
        raise VocabMoveError("The corpus is empty. Pass some text like that which the model will read.")
    return found


def _cut(texts: Iterable[str], length: int) -> Iterator[str]:
    rest = ""
    for text in as_texts(texts):
        needs_break = rest and text and not rest[-1].isspace() and not text[0].isspace()
        rest += "\n" + text if needs_break else text
        at = 0
        while len(rest) - at > length:
            end = _last_gap(rest, at + length // 2, at + length)
            yield rest[at:end]
            at = end
        rest = rest[at:]
    if rest.strip():
        yield rest


def _last_gap(text: str, earliest: int, latest: int) -> int:
    """Just before a space, since most vocabularies attach a space to the next word."""
    gaps = (at for at in range(latest, earliest, -1) if text[at].isspace() and not text[at - 1].isspace())
    return next(gaps, latest)
