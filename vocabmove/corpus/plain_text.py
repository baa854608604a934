"""Cutting a plain file into texts. Nothing is dropped: joined, the texts are the file."""

import re
from collections.abc import Iterator
from pathlib import Path

from vocabmove.corpus.files import join_blocks

UNITS = ("line", "paragraph", "file")
LONG_TEXT = 100_000  # a text that has this many characters ends at its next line break, so that files stream

# Indented and blank lines stay with the line above them, so that a line break and the indentation after
# it reach a byte-level fit as one word. A single space is not indentation.
_LINE_END = re.compile(r"\n(?= ?\S)")


def cut_texts(blocks: Iterator[str], path: Path, unit: str | None) -> Iterator[str]:
    """The texts in blocks of whole lines."""
    if unit == "file":
        return filter(None, [join_blocks(blocks, path, "Read it by line or by paragraph.")])
    return _paragraphs(_lines(blocks)) if unit == "paragraph" else _lines(blocks)


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    unfinished = ""
    for block in blocks:
        block = unfinished + block
        *ended, unfinished = _LINE_END.split(block)
        texts = [text + "\n" for text in ended]
        if max(map(len, [*texts, unfinished])) > LONG_TEXT:
            *texts, unfinished = [part for text in [*texts, unfinished] for part in _shorten(text)]
        yield from texts
    if unfinished:
        yield unfinished


def _shorten(text: str) -> Iterator[str]:
    start = 0
    while 0 < (end := text.find("\n", start + LONG_TEXT - 1) + 1) < len(text):
        yield text[start:end]
        start = end
    yield text[start:]


def _paragraphs(lines: Iterator[str]) -> Iterator[str]:
    held: list[str] = []
    length = 0
    for line in lines:
        held.append(line)
        length += len(line)
        if length >= LONG_TEXT or line[len(line.rstrip()) :].count("\n") > 1:
            yield "".join(held)
            held, length = [], 0
    if held:
        yield "".join(held)
