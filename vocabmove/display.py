"""Tokens, vocabularies, moves and tables as a notebook shows them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from vocabmove import markup
from vocabmove.errors import VocabMoveError, require_count
from vocabmove.markup import MOST_TOKENS, TINTS, Shown, visible

if TYPE_CHECKING:
    import pandas as pd

    from vocabmove.moving import Move
    from vocabmove.vocabulary import Reading, Vocabulary

__all__ = ["move_rows", "side_by_side", "table", "visible"]

MOST_IN_CELL = 24
EXAMPLES = 8
UNKNOWN_TINT, SPECIAL_TINT = "255,40,40", "128,128,128"
LOSSES = {
    "no_rows": "no rows",
    "only_unknown": "only unknown",
    "reaches_unknown": "reaches unknown",
    "lost_bytes": "lost bytes",
    "false_marker": "false marker",
    "other_position": "other position",
}


class _CallableModule(ModuleType):
    """Importing this module hides IPython's built-in `display`, so a call is passed on to that."""

    def __call__(self, *objects: object, **options: Any) -> Any:
        from IPython.display import display

        return display(*objects, **options)


sys.modules[__name__].__class__ = _CallableModule


def side_by_side(text: str, vocabularies: Mapping[str, Vocabulary]) -> Shown:
    """One text as each of several named vocabularies reads it."""
    rows = []
    for name, vocabulary in vocabularies.items():
        ids = vocabulary.encode(text)
        unknown = ids.count(vocabulary.roles.get("unk", -1))
        counts = [markup.words(f"{count:,}") for count in (len(ids), unknown)]
        rows.append([markup.words(str(name)), *counts, _tokens(vocabulary, ids, MOST_TOKENS)])
    return markup.grid(
        ["vocabulary", "pieces", "unknown", "reading"], rows, numeric=[False, True, True, False]
    )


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
            markup.words(str(row.id)),
            _tokens(move.new, [row.id], 1),
            markup.words(row.route),
            _tokens(move.old, row.old_ids, MOST_IN_CELL),
            markup.words(_worst_losses(row)),
        ]
        for row in frame.head(rows).itertuples()
    ]
    header = ["id", "new token", "route", "old rows", "losses"]
    return markup.grid(header, body, numeric=[True, False, False, False, False], total=len(frame))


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
    numeric = [values.infer_objects().dtype.kind in "iuf" for _, values in columns]
    return markup.grid(header, list(zip(*cells, strict=True)), numeric=numeric, total=len(frame))


def vocabulary_html(vocabulary: Vocabulary) -> str:
    ids, merges = range(len(vocabulary)), len(vocabulary.merges)
    title = f"<b>{vocabulary.scheme}</b>: {len(ids):,} tokens" + (f", {merges:,} merges" if merges else "")
    if len(ids) <= MOST_TOKENS:
        return markup.block(f"{title}<br>{_tokens(vocabulary, ids, MOST_TOKENS).html}")
    middle, count = len(ids) // 2 - 15, 30
    parts = [
        f"<br><small>from id {start:,}:</small> {_tokens(vocabulary, ids[start:][:count], count).html} "
        for start in (0, middle, len(ids) - count)
    ]
    return markup.block(title + "…".join(parts))


def reading_html(reading: Reading) -> str:
    tokens, ids = reading.vocabulary.tokens, reading.ids
    unedited = list(reading) == [tokens[id] for id in ids]  # it is a list, so it may have been changed
    shown = _tokens(reading.vocabulary, ids, MOST_TOKENS) if unedited else markup.spellings(reading)
    return markup.block(f"{shown.html} <small>({len(reading):,} piece{'s' * (len(reading) != 1)})</small>")


def move_html(move: Move) -> str:
    counts = move.summary()

    def listed(names: Mapping[str, str]) -> str:
        return (
            ", ".join(f"{int(counts[key]):,} {name}" for key, name in names.items() if counts[key]) or "none"
        )

    routes = {"special": "special", "copied": "copied", "reread": "read again", "nothing": "with nothing"}
    title = f"<b>{len(move.old):,} old rows to {len(move.new):,} new</b>, by the {move.via} route"
    head = f"{title}<br>Routes: {listed(routes)}<br>Losses: {listed(LOSSES)}"
    reread = [id for id, route in enumerate(move.routes) if route == "reread"]
    if not reread:
        return markup.block(head)
    examples = move_rows(move, f"id in {reread[:: -(-len(reread) // EXAMPLES)]}")
    return markup.block(f"{head}<br>Examples of tokens read again:") + examples.html


def token_parts(vocabulary: Vocabulary, id: int) -> tuple[str, str, str]:
    """A token as (marker, letters, marker), with byte names turned back into the text that they stand for."""
    piece, markers = vocabulary.pieces[id], vocabulary.markers
    letters = markup.shorten(visible(piece.spaced if markers.space else piece.data))
    return markers.inner if piece.starts is False else "", letters, visible(markers.end) if piece.ends else ""


def _worst_losses(row: Any) -> str:
    """A loss of letters and a loss of position, each by its most specific name."""
    flags = list(LOSSES)
    kinds = ([flag for flag in kind if getattr(row, flag)] for kind in (flags[:4], flags[4:]))
    return ", ".join(LOSSES[found[0]] for found in kinds if found)


def _tokens(vocabulary: Vocabulary, ids: Sequence[int], most: int) -> Shown:
    def tint(place: int, id: int) -> str:
        role = vocabulary.pieces[id].role
        return UNKNOWN_TINT if role == "unk" else SPECIAL_TINT if role else TINTS[place % len(TINTS)]

    chips = [
        markup.chip(
            token_parts(vocabulary, id),
            tint(place, id),
            f"id {id}: {markup.shorten(visible(vocabulary.tokens[id]))}",
        )
        for place, id in enumerate(ids[:most])
    ]
    return markup.joined(chips, len(ids))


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
                return markup.spellings(value)
            return markup.joined([cell(item) for item in value[:MOST_IN_CELL]], len(value), ", ")
        if isinstance(value, bytes) or (isinstance(value, str) and last_word in ("token", "piece")):
            return markup.spellings([value])
        if isinstance(value, bool):
            return markup.words("yes" if value else "no")
        if isinstance(value, int):
            return markup.words(f"{value:{commas}}")
        if pd.isna(value) is True:
            return markup.words("")
        if isinstance(value, float):
            tiny = 0 < abs(value) < 1e-3 and round(value, 4) != value
            return markup.words(f"{value:.2g}" if tiny else f"{value:{commas}.{decimals if floats else 4}f}")
        return markup.words(str(value))

    return list(map(cell, values))
