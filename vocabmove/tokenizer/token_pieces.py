"""What each token of a spec stands for: a role, or a piece of text."""

from collections.abc import Mapping, Sequence

from vocabmove.core.pieces import ROLES, Markers, Piece
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.spec import Spec, ids_of, markers_of, unknown_of
from vocabmove.tokenizer.terms import other_added_tokens, term_pieces, without_term_matching


def roles_of(backend: Backend) -> dict[str, int]:
    """The id of the special token that has each role."""
    names = {role: backend.settings.get(f"{role}_token") for role in ROLES}
    # GPT-2 calls its end-of-text token unknown too, but never emits it as that.
    nominal = list(names.values()).count(names["unk"]) > 1
    names["unk"] = unknown_of(backend.spec) or (None if nominal else names["unk"])
    ids = ids_of(backend.spec, filter(None, names.values()))
    return {role: ids[name] for role, name in names.items() if name in ids}


def pieces_of(spec: Spec, tokens: Sequence[str], roles: Mapping[str, int]) -> list[Piece]:
    """The piece of each of the spec's tokens, in id order."""
    markers = markers_of(spec)
    pieces = list(map(markers.read, tokens))
    for id in _isolated_ids(spec, tokens, markers):
        pieces[id] = Piece(pieces[id].data)
    for id, piece in added_pieces(spec).items():
        pieces[id] = piece
    for added in spec["added_tokens"]:
        if added["special"]:
            pieces[added["id"]] = Piece(added["content"].encode(), role="reserved")
    for role, id in reversed(list(roles.items())):
        pieces[id] = Piece(tokens[id].encode(), role=role)
    return pieces


def added_pieces(spec: Spec) -> dict[int, Piece]:
    """The text that each added token and each term matches, by id."""
    read = markers_of(spec).read_added
    added = other_added_tokens(spec)
    return {t["id"]: read(t["content"], whole_word=t["single_word"]) for t in added} | term_pieces(spec)


def _isolated_ids(spec: Spec, tokens: Sequence[str], markers: Markers) -> list[int]:
    """Tokens that the pre-tokenizer always splits off, like BERT's comma. They claim no position."""
    if markers.space:
        return []
    engine = pipeline(without_term_matching(spec))
    return [
        id
        for id, token in enumerate(tokens)
        if (markers.whole_words or (markers.inner and len(token) == 1))
        and len(engine.split(engine.normalise(token * 2))) > 1
    ]
