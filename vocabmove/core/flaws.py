"""The flaws of a new token: the ways in which its old tokens differ from what it stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from vocabmove.core.pieces import Piece, spell
from vocabmove.tokenizer.fragments import FragmentEncoder


class Flaws(NamedTuple):
    """One token can have several flaws at once."""

    false_marker: bool = False  # the old pieces claim a word's edge where the new piece denies one
    reaches_unknown: bool = False  # one of its old tokens is the unknown one
    only_unknown: bool = False  # all of them are
    no_rows: bool = False  # it has no old tokens at all
    other_position: bool = False  # any clash about position: a false marker, or a true one lost
    lost_bytes: bool = False  # the old pieces do not spell the new piece, even after the old normaliser


def find_flaws(piece: Piece, sources: Sequence[int], old: FragmentEncoder, *, shifted: bool) -> Flaws:
    """Compare a new piece with the old pieces that `sources` names."""
    if not sources:
        return Flaws(no_rows=True)
    parts = [old.pieces[id] for id in sources]
    if piece.role or parts == [piece]:
        return Flaws()

    spelled = spell(parts)
    if old.markers.space:
        starts = spelled.startswith(b" ") if parts[0].role is None else None
        same_bytes = spelled in {piece.data, piece.spaced} or spelled in map(
            old.normalise, (piece.data, b" " + piece.data)
        )
        normalised = piece.data if same_bytes and not starts else old.normalise(piece.data)
    else:
        # Here a space is at most a marker, so only the other bytes can be compared.
        starts, normalised = parts[0].starts, old.normalise(piece.data)
        same_bytes = spelled.replace(b" ", b"") in {
            data.replace(b" ", b"") for data in (piece.data, normalised)
        }
        same_bytes &= not _drops_spaces(normalised, parts)

    # Whitespace at a piece's edge is a word's edge, whatever the piece itself claims.
    claims = [
        (None if normalised[:1].isspace() else piece.starts, starts),
        (None if normalised[-1:].isspace() else piece.ends, parts[-1].ends),
    ]
    false_marker = (False, True) in claims
    unknown = [part.role == "unk" or id in old.unknown for id, part in zip(sources, parts, strict=True)]
    return Flaws(
        false_marker=false_marker,
        reaches_unknown=any(unknown),
        only_unknown=all(unknown),
        other_position=shifted or false_marker or (True, False) in claims,
        lost_bytes=not same_bytes or any(part.role for part in parts),
    )


def _drops_spaces(data: bytes, parts: Sequence[Piece]) -> bool:
    """Whether a space that the piece holds is not even implied by the markers."""
    implied = spell(parts) + b" " * bool(parts[-1].ends)
    marks_edges = any(part.starts is not None or part.ends is not None for part in parts)
    return marks_edges and data.count(b" ") > implied.count(b" ")
