"""The warnings of an edit, which name the tokens that they are about."""

import warnings
from collections.abc import Sequence

from vocabmove._support.errors import VocabMoveWarning

_MOST_NAMED = 20


def naming(what: str, items: Sequence[str]) -> list[str]:
    """One sentence about these items, or none if there are none."""
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return [f"{what}: {', '.join(map(repr, items[:_MOST_NAMED]))}{more}."] if items else []


def warn_all(messages: Sequence[str], *, stacklevel: int) -> None:
    for message in messages:
        warnings.warn(message, VocabMoveWarning, stacklevel=stacklevel + 1)
