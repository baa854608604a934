"""Tokens, vocabularies, moves and tables as HTML.

Every token is escaped and sits in its own `<code>` element, which MathJax skips and which still reads as a
separate piece where CSS is stripped. Colours are translucent, so they suit light and dark themes.
"""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vocabmove.errors import VocabMoveError, require_count

if TYPE_CHECKING:
    import pandas as pd

    from vocabmove.moving import Move
    from vocabmove.vocabulary import Reading, Vocabulary

__all__ = ["move_rows", "side_by_side", "table", "visible"]

MOST_TOKENS = 150  # of a vocabulary or a text
MOST_IN_CELL = 24
LONGEST_TOKEN = 60
TINTS = ("0,114,178", "230,159,0", "0,158,115", "204,121,167")
UNKNOWN_TINT, SPECIAL_TINT = "255,40,40", "128,128,128"
LOSSES = {
    "no_rows": "no rows",
    "only_unknown": "only unknown",
    "reaches_unknown": "reaches unknown",
    "lost_bytes": "lost bytes",
    "false_marker": "false marker",
    "other_position": "other position",
}
_NAMED = {" ": "␣", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": "\\\\", "␣": r"\u2423"}
_UNSEEN_CATEGORIES = {"Cc", "Cf", "Co", "Cs", "Zl", "Zp", "Zs"}


@dataclass(frozen=True, repr=False)
class Shown:
    """HTML for a notebook, and plain text for a terminal."""

    html: str
    text: str

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


def visible(token: str | bytes) -> str:
    r"""A token with nothing hidden: a space is `␣`; controls and partial UTF-8 are escapes like `\xc3`."""
    text = token.decode(errors="surrogateescape") if isinstance(token, bytes) else token
    shown = "".join(map(_visible_character, text))
    # A mark with no letter before it would sit on whatever is printed there.
    return "◌" + shown if shown and unicodedata.category(shown[0]).startswith("M") else shown


def side_by_side(text: str, vocabularies: Mapping[str, Vocabulary]) -> Shown:
    """One text as each of several named vocabularies reads it."""
    rows = []
    for name, vocabulary in vocabularies.items():
        ids = vocabulary.encode(text)
        unknown = ids.count(vocabulary.roles.get("unk", -1))
        counts = [_words(f"{count:,}") for count in (len(ids), unknown)]
        rows.append([_words(str(name)), *counts, _tokens(vocabulary, ids, MOST_TOKENS)])
    return _grid(["vocabulary", "pieces", "unknown", "reading"], rows, numeric=[False, True, True, False])


def move_rows(move: Move, where: str | None = None, *, rows: int = 20) -> Shown:
    """Each new token beside its old ones. `where` is a query on `move.to_frame()`, such as "false_marker"."""
    frame = move.to_frame()
    try:
        frame = frame.query(where, level=1) if where else frame
    except (NameError, SyntaxError, KeyError, TypeError, ValueError) as error:
        raise VocabMoveError(f"where={where!r} failed: {error}. The columns: {', '.join(frame)}.") from error
    require_count("rows", rows, 1)
    body = [
        [
            _words(str(row.id)),
            _tokens(move.new, [row.id], 1),
            _words(row.route),
            _tokens(move.old, row.old_ids, MOST_IN_CELL),
            _words(", ".join(name for flag, name in LOSSES.items() if getattr(row, flag))),
        ]
        for row in frame.head(rows).itertuples()
    ]
    header = ["id", "new token", "route", "old rows", "losses"]
    return _grid(header, body, numeric=[True, False, False, False, False], total=len(frame))


def table(frame: pd.DataFrame | pd.Series, *, rows: int = 20) -> Shown:
    """A DataFrame or Series whose text stays text, in the same HTML under any version of pandas.

    Lists of strings show as tokens, and so does a column whose name ends in "token" or "piece".
    """
    require_count("rows", rows, 1)
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    head = frame.head(rows)
    columns = list(head.items())
    if head.index.names != [None] or head.index.dtype.kind != "i":
        levels = enumerate(head.index.names)
        columns = [(name or "", head.index.get_level_values(level)) for level, name in levels] + columns
    header = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    cells = [_column(name, values.tolist()) for name, (_, values) in zip(header, columns, strict=True)]
    numeric = [values.dtype.kind in "iuf" for _, values in columns]
    return _grid(header, list(zip(*cells, strict=True)), numeric=numeric, total=len(frame))


def vocabulary_html(vocabulary: Vocabulary) -> str:
    ids, merges = range(len(vocabulary)), len(vocabulary.merges)
    title = f"<b>{vocabulary.scheme}</b>: {len(ids):,} tokens" + (f", {merges:,} merges" if merges else "")
    if len(ids) <= MOST_TOKENS:
        return _block(f"{title}<br>{_tokens(vocabulary, ids, MOST_TOKENS).html}")
    middle, count = len(ids) // 2 - 15, 30
    parts = [
        f"<br><small>from id {start:,}:</small> {_tokens(vocabulary, ids[start:][:count], count).html} "
        for start in (0, middle, len(ids) - count)
    ]
    return _block(title + "…".join(parts))


def reading_html(reading: Reading) -> str:
    tokens, ids = reading.vocabulary.tokens, reading.ids
    unedited = list(reading) == [tokens[id] for id in ids]  # it is a list, so it may have been changed
    shown = _tokens(reading.vocabulary, ids, MOST_TOKENS) if unedited else _spellings(reading)
    return _block(f"{shown.html} <small>({len(reading):,} piece{'s' * (len(reading) != 1)})</small>")


def move_html(move: Move) -> str:
    counts = move.summary()

    def listed(names: Mapping[str, str]) -> str:
        return (
            ", ".join(f"{int(counts[key]):,} {name}" for key, name in names.items() if counts[key]) or "none"
        )

    routes = {"special": "special", "copied": "copied", "reread": "read again", "nothing": "with nothing"}
    title = f"<b>{len(move.old):,} old rows to {len(move.new):,} new</b>, by the {move.via} route"
    examples = move_rows(move, "route == 'reread'" if counts["reread"] else None, rows=8)
    return _block(f"{title}<br>Routes: {listed(routes)}<br>Losses: {listed(LOSSES)}") + examples.html


def token_parts(vocabulary: Vocabulary, id: int) -> tuple[str, str, str]:
    """A token as (marker, letters, marker), with byte names turned back into the text that they stand for."""
    piece, markers = vocabulary.pieces[id], vocabulary.markers
    letters = _shorten(visible(piece.spaced if markers.space else piece.data))
    return markers.inner if piece.starts is False else "", letters, visible(markers.end) if piece.ends else ""


def _visible_character(character: str) -> str:
    code = ord(character)
    if character in _NAMED:
        return _NAMED[character]
    if 0xDC80 <= code <= 0xDCFF:  # a byte that is not a whole character
        return f"\\x{code - 0xDC00:02x}"
    if unicodedata.category(character) in _UNSEEN_CATEGORIES or 0xFDD0 <= code <= 0xFDEF:
        return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
    return character


def _shorten(text: str) -> str:
    return text if len(text) <= LONGEST_TOKEN else text[: LONGEST_TOKEN - 1] + "…"


def _chip(parts: tuple[str, str, str], tint: str, title: str = "") -> Shown:
    before, letters, after = (html.escape(part, quote=False) for part in parts)
    before, after = (f'<span style="opacity:0.6">{mark}</span>' if mark else "" for mark in (before, after))
    style = (
        f"background-color:rgba({tint},0.25);color:inherit;padding:1px 3px;border-radius:3px;white-space:pre"
    )
    tooltip = f' title="{html.escape(title)}"' if title else ""
    # dir isolates each token, so that right-to-left ones keep their order.
    return Shown(f'<code dir="ltr"{tooltip} style="{style}">{before}{letters}{after}</code>', "".join(parts))


def _tokens(vocabulary: Vocabulary, ids: Sequence[int], most: int) -> Shown:
    def tint(place: int, id: int) -> str:
        role = vocabulary.pieces[id].role
        return UNKNOWN_TINT if role == "unk" else SPECIAL_TINT if role else TINTS[place % len(TINTS)]

    chips = [
        _chip(
            token_parts(vocabulary, id),
            tint(place, id),
            f"id {id}: {_shorten(visible(vocabulary.tokens[id]))}",
        )
        for place, id in enumerate(ids[:most])
    ]
    return _joined(chips, len(ids))


def _spellings(tokens: Sequence[str | bytes]) -> Shown:
    chips = [
        _chip(("", _shorten(visible(token)), ""), TINTS[place % len(TINTS)])
        for place, token in enumerate(tokens[:MOST_TOKENS])
    ]
    return _joined(chips, len(tokens))


def _joined(parts: list[Shown], total: int, separator: str = " ") -> Shown:
    if total > len(parts):
        parts = [*parts, _words(f"… {total - len(parts):,} more")]
    return Shown(separator.join(part.html for part in parts), separator.join(part.text for part in parts))


def _words(text: str) -> Shown:
    """Running text: only the spaces that HTML would swallow are marked."""
    shown = visible(text)
    if text == text.strip(" ") and "  " not in text:
        shown = shown.replace("␣", " ")
    # MathJax does not match a delimiter across elements.
    escaped = html.escape(shown, quote=False).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
    return Shown(escaped, shown)


def _column(name: str, values: list[Any]) -> list[Shown]:
    import pandas as pd

    last_word = name.lower().replace("_", " ").rpartition(" ")[2]
    commas = "" if last_word in ("id", "ids", "seed", "year") else ","
    floats = [value for value in values if isinstance(value, float) and value == value]
    decimals = next((n for n in range(4) if all(round(value, n) == value for value in floats)), 4)

    def cell(value: Any) -> Shown:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            if all(isinstance(item, str | bytes) for item in value):
                return _spellings(value)
            return _joined([cell(item) for item in value[:MOST_IN_CELL]], len(value), ", ")
        if isinstance(value, bytes) or (isinstance(value, str) and last_word in ("token", "piece")):
            return _spellings([value])
        if isinstance(value, bool):
            return _words("yes" if value else "no")
        if isinstance(value, int):
            return _words(f"{value:{commas}}")
        if pd.isna(value) is True:
            return _words("")
        if isinstance(value, float):
            tiny = 0 < abs(value) < 1e-3 and round(value, 4) != value
            return _words(f"{value:.2g}" if tiny else f"{value:{commas}.{decimals if floats else 4}f}")
        return _words(str(value))

    return list(map(cell, values))


def _grid(
    header: Iterable[str], rows: Sequence[Sequence[Shown]], *, numeric: list[bool], total: int = 0
) -> Shown:
    def line(tag: str, cells: Sequence[Shown]) -> str:
        sides = ["right" if number else "left" for number in numeric]
        pairs = zip(sides, cells, strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{cell.html}</{tag}>' for side, cell in pairs)
        return f"<tr>{inner}</tr>"

    head = list(map(_words, header))
    note = f"The first {len(rows):,} of {total:,} rows." if total > len(rows) else "" if rows else "No rows."
    body = "\n".join(line("td", row) for row in rows)
    markup = f"<table><thead>{line('th', head)}</thead><tbody>\n{body}\n</tbody></table>"
    widths = [max(len(row[column].text) for row in (head, *rows)) for column in range(len(head))]
    lines = [
        "  ".join(
            cell.text.rjust(width) if number else cell.text.ljust(width)
            for cell, width, number in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in (head, *rows)
    ]
    return Shown(
        _block(markup + (f"<small>{note}</small>" if note else "")), "\n".join([*lines, note]).rstrip()
    )


def _block(markup: str) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.9">{markup}</div>'
