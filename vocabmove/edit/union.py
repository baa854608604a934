"""The union of two vocabularies: adding the tokens that another has and this one lacks."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from vocabmove.core.pieces import Piece
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.append import append_tokens
from vocabmove.tokenizer.merges import merge_ranks, replay_merges
from vocabmove.tokenizer.spec import RESERVED, Pair
from vocabmove.tokenizer.terms import plain_pipeline, without_term_matching

_RARE = 10**8  # the other's Unigram token has no count, so it scores just above its best rival


class VocabularyUnion(NamedTuple):
    vocabulary: Vocabulary  # with the other's pieces
    terms: list[str]  # the other's whole words and added tokens, which are still to be added
    specials: list[str]  # its special tokens without a role, likewise
    bridges: list[str]  # tokens of neither, which BPE needs to reach one of the other's
    refused: list[str]  # tokens that this vocabulary's normaliser or pre-tokenizer breaks up


def union(old: Vocabulary, other: Vocabulary) -> VocabularyUnion:
    """The old vocabulary with the other's pieces, respelled with its own markers."""
    stays_whole = _stays_whole(old, other)
    wanted, terms, specials, refused = [], [], [], []
    for id, (token, piece) in enumerate(zip(other.tokens, other.pieces, strict=True)):
        if piece.role or RESERVED.fullmatch(token):
            specials += [token] if piece.role == "reserved" and token not in old.ids else []
        elif id in other.fixed_ids or other.markers.whole_words:
            terms += [piece.data.decode()] if piece.data.decode().strip() else []
        elif not other.markers.is_fallback(token):
            spelling = token if other.markers == old.markers else old.markers.write(piece)
            if spelling is None or (spelling not in old.ids and not stays_whole(piece)):
                refused.append(token)
            elif spelling not in old.ids:
                wanted.append(spelling)
    tokens, merges = _merges_to(old, wanted) if old.backend.model_type == "BPE" else (wanted, [])
    new = append_tokens(old, dict.fromkeys(tokens, 0), merges, _RARE) if tokens else old
    return VocabularyUnion(new, terms, specials, sorted(set(tokens).difference(wanted)), refused)


def _stays_whole(old: Vocabulary, other: Vocabulary) -> Callable[[Piece], bool]:
    """A test of whether the old normaliser and pre-tokenizer leave one of the other's pieces whole."""
    ours, theirs = (without_term_matching(vocabulary.backend.spec) for vocabulary in (old, other))
    if all(ours[stage] == theirs[stage] for stage in ("normalizer", "pre_tokenizer")):
        return lambda _: True
    engine = plain_pipeline(ours)

    def stays_whole(piece: Piece) -> bool:
        data = piece.spaced if old.markers.space else piece.data
        text = data.decode(errors="replace")
        if text.encode() != data:
            return True  # the pipeline cannot be asked about part of a character
        return list(map(old.markers.to_bytes, engine.split(engine.normalise(text)))) == [data]

    return stays_whole


def _merges_to(old: Vocabulary, wanted: list[str]) -> tuple[list[str], list[Pair]]:
    """The tokens to add, and merges that reach each one from where the earlier merges leave its letters.

    The other vocabulary's own merges would not do: the old ones go first, and take their letters away.
    """
    markers = old.markers
    ranks = merge_ranks(old.backend)
    known = {*old.tokens, *wanted}
    merges: list[Pair] = []
    bridges: dict[str, None] = {}
    for token in sorted(wanted, key=lambda token: len(markers.letters_of(token))):
        parts = markers.letters_of(token)
        bridges |= dict.fromkeys(letter for letter in parts if letter not in known)
        while len(parts := replay_merges(parts, ranks)) > 1:
            pairs = list(pairwise(parts))
            pair = next((pair for pair in pairs if markers.glue(*pair) in known), pairs[0])
            made = markers.glue(*pair)
            ranks[pair] = (len(old.merges) + len(merges), made)
            merges.append(pair)
            if made not in known:
                bridges[made] = None
    return [*dict.fromkeys(wanted), *bridges], merges
