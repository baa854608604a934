"""Text and tokens as HTML, each with its plain-text twin.

Every token is escaped and sits in its own `<code>` element, which MathJax skips and which still reads as a
separate piece where CSS is stripped. Colours are translucent, so they suit light and dark themes.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vocabmove.core.vocabulary import Vocabulary

MOST_TOKENS = 150  # of a vocabulary or a text
LONGEST_TOKEN = 60
LONGEST_UNBROKEN = 30  # characters of running text
PARAGRAPH = "margin:0 0 0.5em;max-width:50em;line-height:1.5;word-break:normal;overflow-wrap:break-word"
MORE_ROWS = "rows= shows more"
TINTS = ("0,114,178", "230,159,0", "0,158,115", "140,100,230")
UNKNOWN_TINT, SPECIAL_TINT = "255,40,40", "128,128,128"
_NAMED = {" ": "␣", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": "\\\\", "␣": r"\u2423"}
_UNSEEN_CATEGORIES = {"Cc", "Cf", "Co", "Cs", "Zl", "Zp", "Zs"}


@dataclass(frozen=True, repr=False)
class Shown:
    """HTML for a notebook, and plain text for a terminal."""

    html: str
    text: str
    cut: bool = False  # some of it is left out

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


class AlreadyVisible(str):
    """Text that `visible` has made. A second pass would take its `␣` for that character itself."""


def visible(token: str | bytes) -> str:
    r"""A token with nothing hidden: a space is `␣`; controls and partial UTF-8 are escapes like `\xc3`.

    Args:
        token: Its text, or its bytes.

    >>> print(display.visible(b" caf\xc3"))
    ␣caf\xc3
    """
    if isinstance(token, AlreadyVisible):
        return token
    text = token.decode(errors="surrogateescape") if isinstance(token, bytes) else token
    shown = "".join(map(_visible_character, text))
    # A mark with no letter before it would sit on whatever is printed there.
    return "◌" + shown if shown and unicodedata.category(shown[0]).startswith("M") else shown


def _visible_character(character: str) -> str:
    code = ord(character)
    if character in _NAMED:
        return _NAMED[character]
    if 0xDC80 <= code <= 0xDCFF:  # a byte that is not a whole character
        return f"\\x{code - 0xDC00:02x}"
    if unicodedata.category(character) in _UNSEEN_CATEGORIES or 0xFDD0 <= code <= 0xFDEF:
        return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
    return character


def shorten(text: str) -> str:
    return text if len(text) <= LONGEST_TOKEN else text[: LONGEST_TOKEN - 1] + "…"


def chip(parts: tuple[str, str, str], tint: str, title: str = "") -> Shown:
    before, letters, after = (html.escape(part, quote=False) for part in parts)
    before, after = (f'<span style="opacity:0.6">{mark}</span>' if mark else "" for mark in (before, after))
    style = (
        f"background-color:rgba({tint},0.25);color:inherit;padding:1px 3px;border-radius:3px;white-space:pre"
    )
    tooltip = f' title="{html.escape(title)}"' if title else ""
    # dir isolates each token, so that right-to-left ones keep their order.
    code = f'<code dir="ltr"{tooltip} style="{style}">{before}{letters}{after}</code>'
    return Shown(code, "".join(parts), cut=len(parts[1]) == LONGEST_TOKEN and parts[1].endswith("…"))


def spellings(tokens: Sequence[str | bytes]) -> Shown:
    chips = [
        chip(("", shorten(visible(token)), ""), TINTS[place % len(TINTS)])
        for place, token in enumerate(tokens[:MOST_TOKENS])
    ]
    return joined(chips, len(tokens))


def token_parts(vocabulary: Vocabulary, id: int) -> tuple[str, str, str]:
    """A token as (marker, letters, marker), with byte names turned back into the text that they stand for."""
    piece, markers = vocabulary.pieces[id], vocabulary.markers
    letters = shorten(visible(piece.spaced if markers.space else piece.data))
    return markers.inner if piece.starts is False else "", letters, visible(markers.end) if piece.ends else ""


def token_chips(vocabulary: Vocabulary, ids: Sequence[int], most: int) -> Shown:
    def tint(place: int, id: int) -> str:
        role = vocabulary.pieces[id].role
        return UNKNOWN_TINT if role == "unk" else SPECIAL_TINT if role else TINTS[place % len(TINTS)]

    chips = [
        chip(
            token_parts(vocabulary, id),
            tint(place, id),
            f"id {id}: {shorten(visible(vocabulary.tokens[id]))}",
        )
        for place, id in enumerate(ids[:most])
    ]
    return joined(chips, len(ids))


def joined(parts: list[Shown], total: int, separator: str = " ") -> Shown:
    cut = total > len(parts) or any(part.cut for part in parts)
    if total > len(parts):
        parts = [*parts, words(f"… {total - len(parts):,} more")]
    return Shown(separator.join(p.html for p in parts), separator.join(p.text for p in parts), cut)


def words(text: str) -> Shown:
    """Running text: only the spaces that HTML would swallow are marked."""
    shown = visible(text)
    if text == text.strip(" ") and "  " not in text:
        shown = shown.replace("␣", " ")
    # With its spaces marked, a long text would have nowhere to wrap.
    parts = re.split(r"(?<=␣)|(?=\\n)", shown) if len(shown) > LONGEST_UNBROKEN else [shown]
    return Shown("<wbr>".join(map(escaped, parts)), shown)


def paragraphs(text: str) -> str:
    """One for each line, the first in bold. Jupyter would wrap the plain text inside words."""
    first, *rest = map(escaped, text.split("\n"))
    return block("".join(f'<p style="{PARAGRAPH}">{line}</p>' for line in (f"<b>{first}</b>", *rest)))


def escaped(text: str) -> str:
    # MathJax does not match a delimiter across elements.
    return html.escape(text, quote=False).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def grid(
    header: Iterable[str],
    rows: Sequence[Sequence[Shown]],
    *,
    numeric: list[bool],
    total: int = 0,
    rest: str,
    empty: str = "",
    more: str = MORE_ROWS,
) -> Shown:
    """A table. Its note says `rest` if a row or part of a cell is left out, and `empty` if it has no rows."""

    def line(tag: str, cells: Sequence[Shown]) -> str:
        sides = ["right" if number else "left" for number in numeric]
        pairs = zip(sides, cells, strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{cell.html}</{tag}>' for side, cell in pairs)
        return f"<tr>{inner}</tr>"

    head = list(map(words, header))
    if total > len(rows):
        note = f"The first {len(rows):,} of {total:,} rows; {more}. {rest}"
    elif rows:
        note = rest if any(cell.cut for row in rows for cell in row) else ""
    else:
        note = f"No rows. {empty}".strip()
    body = "\n".join(line("td", row) for row in rows)
    table = f"<table><thead>{line('th', head)}</thead><tbody>\n{body}\n</tbody></table>"
    widths = [max(len(row[column].text) for row in (head, *rows)) for column in range(len(head))]
    lines = [
        "  ".join(
            cell.text.rjust(width) if number else cell.text.ljust(width)
            for cell, width, number in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in (head, *rows)
    ]
    return Shown(block(table + (small(note) if note else "")), "\n".join([*lines, note]).rstrip())


def small(note: str) -> str:
    return f"<small>{html.escape(note, quote=False)}</small>"


def block(content: str) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.9">{content}</div>'
