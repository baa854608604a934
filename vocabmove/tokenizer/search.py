"""Finding tokens by what they say, and not only by how a file spells them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.core.pieces import Markers, Piece
from vocabmove.tokenizer.spec import Spec, markers_of
from vocabmove.tokenizer.terms import plain_pipeline

# The escapes that a display writes for whole characters.
_ESCAPE = re.compile(r"\\(?:[nrt\\]|x[0-7][0-9a-f]|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


def readable(pieces: Sequence[Piece], markers: Markers) -> list[str]:
    r"""What each piece says, with the space that it spells. Part of a character is an escape like `\xc3`."""
    return [(p.spaced if markers.space else p.data).decode(errors="backslashreplace") for p in pieces]


def find_ids(query: str, spec: Spec, pieces: Sequence[Piece], ids: Mapping[str, int]) -> list[int]:
    """The tokens that hold the query in any case, or as the normaliser writes it, the closest first."""
    if not isinstance(query, str) or not query or find_surrogate(query):
        raise VocabMoveError(
            f"find takes some text to look for, not {query!r:.60}. For an id, use tokens[id]."
        )
    normalised = markers_of(spec).to_text(plain_pipeline(spec).normalise(query))
    shown = query.removeprefix("◌").replace("␣", " ")
    unescaped = _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), shown)
    wanted = {text for text in (query, unescaped) if text}
    folded = {_fold(text) for text in (*wanted, normalised if normalised.strip() else query)}

    def distance(id: int, text: str) -> int:
        if text in wanted or ids.get(query) == id:
            return 0
        return 1 if text.strip() in wanted else 2 if _fold(text).strip() in folded else 3

    texts = [piece.spaced.decode(errors="backslashreplace") for piece in pieces]
    found = {id for id, text in enumerate(map(_fold, texts)) if any(map(text.__contains__, folded))}
    found.update([ids[query]] if query in ids else [])
    return sorted(found, key=lambda id: (distance(id, texts[id]), id))


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
