"""Which column of a table holds the text."""

from collections.abc import Sequence
from pathlib import Path

from vocabmove._support.errors import VocabMoveError

SAMPLE_ROWS = 200
USUAL_NAMES = ("text", "texts", "content", "contents", "body", "sentence", "sentences", "document")


def fold(name: str) -> str:
    return name.strip().casefold()


def choose_column(
    names: Sequence[str], rows: Sequence[Sequence[object]], path: Path, asked: str | None
) -> int:
    """The column asked for, or else the obvious one, judged by the names and the first rows."""
    listed = ", ".join(map(repr, names[:40])) + ", ..." * (len(names) > 40)
    folded = [fold(name) for name in names]
    if asked is not None:
        exact = [index for index, name in enumerate(names) if name == asked]
        found = exact or [index for index, name in enumerate(folded) if name == fold(asked)]
        if len(found) != 1:
            fault = "more than one column" if found else "no column"
            raise VocabMoveError(f"{path} has {fault} {asked!r}. Its columns are {listed}.")
        return found[0]
    cells = [
        [row[index] for row in rows if index < len(row) and row[index] not in (None, "")]
        for index in range(len(names))
    ]
    for found in (
        [index for index, name in enumerate(folded) if name == "text"],
        [index for index, name in enumerate(folded) if name in USUAL_NAMES],
        [index for index, column in enumerate(cells) if 2 * sum(map(is_prose, column)) > len(column)],
        [index for index, column in enumerate(cells) if any(map(_has_letters, column))],
        [0] if len(names) == 1 else [],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            break
    example = f", such as column={names[found[0]]!r}" if found else ""
    raise VocabMoveError(f"{path} has the columns {listed}. Say which holds the text{example}.")


def _has_letters(cell: object) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell[:200]))


def is_prose(cell: object) -> bool:
    """Several words, or a stretch of a script that is written without spaces."""
    if not isinstance(cell, str):
        return False
    start = cell[:200]
    return sum(map(_has_letters, start.split())) > 1 or sum(letter >= "\u0e00" for letter in start) > 3
