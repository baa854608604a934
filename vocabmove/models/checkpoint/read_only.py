"""Tokens that a model reads and never writes. It writes each one's spelling in other tokens instead."""

from collections.abc import Mapping

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import Move
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.record import Spellings, read_only_tokens
from vocabmove.tokenizer.phrases import phrase_ids


def is_read_only_by_default(source: Checkpoint, move: Move) -> bool:
    """A model that writes phrases has a far higher loss, and cannot quote its prompt.

    Tokens that are added to a read-only model are read-only too, since they may be built from its phrases.
    """
    added = {id for id, route in enumerate(move.routes) if route == "reread"}
    is_wanted = added & phrase_ids(move.new.backend.spec) or (added and read_only_tokens(source.files))
    return source.kind == "causal" and bool(is_wanted)


def spellings_after(source: Checkpoint, move: Move, kept: Mapping[int, int], *, read_only: bool) -> Spellings:
    """The source's own that survive, and with `read_only` the new tokens. `kept` maps old ids to new ones."""
    if read_only and source.kind != "causal":
        raise VocabMoveError(f"read_only=True is for causal models, and this is a {source.kind} one.")
    earlier = read_only_tokens(source.files)
    in_old_ids = {kept[id]: spelling for id, spelling in earlier.items() if id in kept}
    for id, (pieces, route) in enumerate(zip(move.sources, move.routes, strict=True)):
        if read_only and route == "reread" and not move.new.pieces[id].role:
            in_old_ids[id] = tuple(part for piece in pieces for part in earlier.get(piece, [piece]))
    if not all(part in kept for spelling in in_old_ids.values() for part in spelling):
        raise VocabMoveError(
            "A model writes a read-only token's text in the old tokens, and the new vocabulary drops some of "
            "those. Keep them, as vm.extend does, or move the original model with read_only=False."
        )
    return {id: tuple(kept[part] for part in spelling) for id, spelling in sorted(in_old_ids.items())}
