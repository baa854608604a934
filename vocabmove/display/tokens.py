"""A vocabulary's tokens as coloured chips."""

from collections.abc import Sequence

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.display import markup
from vocabmove.display.markup import TINTS, Shown, visible

UNKNOWN_TINT, SPECIAL_TINT = "255,40,40", "128,128,128"


def token_parts(vocabulary: Vocabulary, id: int) -> tuple[str, str, str]:
    """A token as (marker, letters, marker), with byte names turned back into the text that they stand for."""
    piece, markers = vocabulary.pieces[id], vocabulary.markers
    letters = markup.shorten(visible(piece.spaced if markers.space else piece.data))
    return markers.inner if piece.starts is False else "", letters, visible(markers.end) if piece.ends else ""


def token_chips(vocabulary: Vocabulary, ids: Sequence[int], most: int) -> Shown:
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
