"""Which column of a corpus holds the text, when `column=` does not say."""

import re
from collections.abc import Callable

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import CHAT_NAMES, TEXT_NAMES, listed
from vocabmove.corpus.columns import Column, turns
from vocabmove.corpus.files import suffixes
from vocabmove.corpus.tables import FORMATS, Table

_LONG_WORD = re.compile(r"[^\d\s/@]{17,}")  # such as a protein's sequence: too long for a label, and no id


def guess_text_column(columns: list[Column], table: Table, warn: Callable[[str], None]) -> list[Column]:
    said = turns(columns)
    in_chat = [c for c in columns if c.key.partition(".")[0] in CHAT_NAMES]
    is_squad = any(c.key.endswith("answers.text") for c in columns)
    by_name = (
        [c for c in columns if c.key == "text"]
        or [c for c in columns if TEXT_NAMES.fullmatch(c.key)]
        or [c for c in said if c in in_chat]
        or said
        or [c for c in columns if is_squad and c.key.rpartition(".")[2] == "context"]
        or [c for c in columns if c.is_tokens]
    )
    if not by_name and (sides := [c for c in in_chat if "." in c.key and c.is_prose]):
        return sides  # turns in a layout of their own, such as pairs

    # A record's short lists, such as its authors or tags, do not compete with its text.
    most = max(map(_weight, columns))
    rivals = [c for c in columns if not (c.is_list or "." in c.name) or 2 * _weight(c) >= most]
    found = by_name or [c for c in rivals if c.is_prose] or [c for c in rivals if c.has_letters] or columns
    others = [c for c in columns if c not in found and c.key not in ("system", "system_prompt")]
    distinct = set(found[0].values)
    misses_most = sum(map(_weight, others)) > sum(map(len, distinct))
    is_labels = bool(others) and not found[0].is_prose and 2 * len(distinct) <= len(found[0].values)
    if len(found) > 1 or (not by_name and (misses_most or is_labels)):
        plain = " To read it as plain text, pass unit='line'." * (suffixes(table.path)[0] not in FORMATS)
        raise VocabMoveError(
            f"{table.path} has the columns {listed([c.name for c in columns])}. Say which holds the text, "
            f"such as column={max(columns, key=_weight).name!r}, or list several.{plain}"
        )
    if misses_most:
        warn(
            f"read the column {found[0].name!r}, but most of the text is in others, such as "
            f"{max(others, key=_weight).name!r}. Say which you mean with column=, which also takes a list."
        )
    return found


def _weight(column: Column) -> int:
    """Its characters of text. What repeats counts once, and labels and identifiers do not count."""
    texts = set(column.values)
    return sum(
        map(len, texts if column.is_prose or column.is_tokens else filter(_LONG_WORD.fullmatch, texts))
    )
