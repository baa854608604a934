"""Which column of a corpus holds the text, when `column=` does not say."""

import re
from collections.abc import Callable

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import CHAT_NAMES, TEXT_NAMES, has_letters, listed
from vocabmove.corpus.columns import Column, named, turns
from vocabmove.corpus.tables import Table

_LONG_WORD = 16  # a column of longer words is no column of labels
_IDENTIFIER_NAME = re.compile(r"(.*[\W_])?(u?u?ids?|urls?|path|file|filename|hash|date|time|timestamp)")
_IDENTIFIER = re.compile(r"\w+://\S+|\S+@\S+|(?=.*\d)[\da-fA-FTZ:.+-]+")


def guess_text_column(columns: list[Column], table: Table, warn: Callable[[str], None]) -> list[Column]:
    by_name = _by_name(columns)
    chats = {parent for column in columns if (parent := column.key.rpartition(".")[0]) in CHAT_NAMES}
    if not by_name and len(chats) == 1:  # turns in a layout of their own, such as pairs
        return named(chats.pop(), columns, table)
    found = by_name or _by_content(columns)
    if len(found) != 1:
        raise _ambiguous(columns, found, table)
    (chosen,) = found
    others = [c for c in columns if c is not chosen and c.key not in ("system", "system_prompt")]
    passed, kept = sum(map(_weight, others)), sum(map(len, set(chosen.values)))
    if not by_name and passed > 2 * kept:
        raise _ambiguous(columns, others, table)
    if passed > kept:
        warn(
            f"read the column {chosen.name!r}, but most of the text is in others, such as "
            f"{max(others, key=_weight).name!r}. Say which you mean with column=, which also takes a list."
        )
    elif others and not by_name and not chosen.is_prose and 2 * len(set(chosen.values)) <= len(chosen.values):
        warn(f"read the column {chosen.name!r}, which looks like labels. Say which you mean with column=.")
    return found


def _by_name(columns: list[Column]) -> list[Column]:
    said = turns(columns)
    is_squad = any(column.key.endswith("answers.text") for column in columns)
    tiers = (
        [column for column in columns if column.key == "text"],
        [column for column in columns if TEXT_NAMES.fullmatch(column.key)],
        [column for column in said if column.key.partition(".")[0] in CHAT_NAMES],
        said,
        [column for column in columns if is_squad and column.key.rpartition(".")[2] == "context"],
        [column for column in columns if column.is_tokens],
    )
    return next(filter(None, tiers), [])


def _by_content(columns: list[Column]) -> list[Column]:
    # A record's short lists, such as its authors or tags, do not compete with its text.
    sizes = {column: sum(map(len, column.values)) for column in columns if column.has_letters}
    rivals = [c for c in sizes if not (c.is_list or "." in c.name) or 2 * sizes[c] > max(sizes.values())]
    return (
        [column for column in rivals if column.is_prose] or rivals or (columns if len(columns) == 1 else [])
    )


def _weight(column: Column) -> int:
    """Its characters of text. What repeats counts once, and labels and identifiers do not count."""
    texts = set(filter(has_letters, column.values))
    length = sum(len(text) for text in texts if not _IDENTIFIER.fullmatch(text[:200]))
    is_long = length > _LONG_WORD * len(texts) and not _IDENTIFIER_NAME.fullmatch(column.key)
    return length if column.is_prose or column.is_tokens or is_long else 0


def _ambiguous(columns: list[Column], found: list[Column], table: Table) -> VocabMoveError:
    names = listed([column.name for column in columns])
    likely = max(found, key=lambda column: (_weight(column), len(column.values)), default=None)
    example = f", such as column={likely.name!r}, or list several" if likely else " with column="
    plain = " To read it as plain text, pass unit='line'." * (table.format not in table.path.name.lower())
    return VocabMoveError(f"{table.path} has the columns {names}. Say which holds the text{example}.{plain}")
