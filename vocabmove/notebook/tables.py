"""Tables of tokens, moves and DataFrames, in which a token stays text."""

from __future__ import annotations

from collections.abc import Mapping
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.core.vocabulary import VocabularySource, load
from vocabmove.notebook import markup
from vocabmove.notebook.markup import MOST_TOKENS, Shown, token_chips

if TYPE_CHECKING:
    import pandas as pd

    from vocabmove.core.move import Move

MOST_IN_CELL = 24
FLAW_NAMES = {
    "no_rows": "no rows",
    "only_unknown": "only unknown",
    "reaches_unknown": "letters lost",
    "lost_bytes": "letters lost",
    "false_marker": "false marker",
    "other_position": "other position",
}


def side_by_side(text: str, vocabularies: Mapping[str, VocabularySource]) -> Shown:
    """One text as each of several named vocabularies reads it.

    Args:
        text: One string.
        vocabularies: Each vocabulary, or anything that `load` takes, under a name of your choice.

    >>> display.side_by_side("GAT", {"dna": vm.from_tokens(list("ACGT"))})
    vocabulary  tokens  unknown  reading
    dna              3        0  G A T
    """
    if not isinstance(vocabularies, Mapping):
        raise VocabMoveError('vocabularies gives each one a name: {"old": old, "new": new}.')
    rows = []
    for name, source in vocabularies.items():
        vocabulary = load(source)
        ids = vocabulary.encode(text)
        unknown = ids.count(vocabulary.roles.get("unk", -1))
        counts = [markup.words(f"{count:,}") for count in (len(ids), unknown)]
        rows.append([markup.words(str(name)), *counts, token_chips(vocabulary, ids, MOST_TOKENS)])
    header, rest = ["vocabulary", "tokens", "unknown", "reading"], "list(vocabulary.tokenize(text)) has all."
    return markup.grid(header, rows, numeric=[False, True, True, False], rest=rest)


def move_rows(move: Move, where: str | None = None, *, find: str | None = None, rows: int = 20) -> Shown:
    """Each new token beside its old ones.

    Args:
        move: The result of `vm.move`.
        where: A query on `move.to_frame()`, such as "false_marker" or "route == 'reread'".
        find: Show only the tokens that hold this text, as `move.find` gives them.
        rows: The most rows to show.

    >>> move = vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"]))
    >>> display.move_rows(move, "route == 'reread'")
    id  new token  route   old rows  flaws
     1  AT         reread  A T
    """
    frame = move.to_frame() if find is None else move.find(find)
    search = 'To search by what a token says, pass find="text".'
    try:  # a space is shown as ␣, so that is how it gets typed
        frame = frame.query(where.replace("␣", " "), level=1) if where else frame
    except (NameError, SyntaxError, KeyError, TypeError, ValueError, AttributeError, TokenError) as error:
        raise VocabMoveError(
            f"where={where!r} failed: {error}. The columns: {', '.join(frame)}. {search}"
        ) from error
    require_count("rows", rows, 1)
    body = [
        [
            markup.words(str(row.id)),
            token_chips(move.new, [row.id], 1),
            markup.words(row.route),
            token_chips(move.old, row.old_ids, MOST_IN_CELL),
            markup.words(_worst_flaws(row)),
        ]
        for row in frame.head(rows).itertuples()
    ]
    header = ["id", "new token", "route", "old rows", "flaws"]
    rest = 'Search with find="text", or see everything in move.to_frame().'
    numeric, empty = [True, False, False, False, False], search if find is None else ""
    return markup.grid(header, body, numeric=numeric, total=len(frame), rest=rest, empty=empty)


def table(frame: pd.DataFrame | pd.Series, *, rows: int = 20) -> Shown:
    """A DataFrame or Series whose text stays text, in the same HTML under any version of pandas.

    Lists of strings show as tokens, and so does a column whose name ends in "token" or "piece".

    Args:
        frame: The DataFrame or Series to show.
        rows: The most rows to show.

    >>> display.table(pd.DataFrame({"token": [" the"], "uses": [1200]}))
    token   uses
    ␣the   1,200
    """
    require_count("rows", rows, 1)
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    return frame_grid(frame, rows)


def frame_grid(frame: pd.DataFrame, rows: int, more: str = markup.MORE_ROWS) -> Shown:
    head = frame.head(rows)
    columns = list(head.items())
    if head.index.names != [None] or head.index.dtype.kind != "i":
        levels = enumerate(head.index.names)
        columns = [(name or "", head.index.get_level_values(level)) for level, name in levels] + columns
    header = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    cells = [_column(name, values.tolist()) for name, (_, values) in zip(header, columns, strict=True)]
    numeric = [values.infer_objects().dtype.kind in "iuf" for _, values in columns]
    body, rest = list(zip(*cells, strict=True)), "The DataFrame itself holds everything."
    return markup.grid(header, body, numeric=numeric, total=len(frame), rest=rest, more=more)


def _worst_flaws(row: Any) -> str:
    """The flaw in its letters and the flaw in its position, each by its most specific name."""
    flags = list(FLAW_NAMES)
    kinds = ([flag for flag in kind if getattr(row, flag)] for kind in (flags[:4], flags[4:]))
    return ", ".join(FLAW_NAMES[found[0]] for found in kinds if found)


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
