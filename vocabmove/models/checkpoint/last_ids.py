"""Tokens that a model knows by their place at the end of its vocabulary, as Whisper does its timestamps."""

from dataclasses import replace

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.special_tokens import SpecialTokens
from vocabmove.tokenizer.settings import LISTED


def with_last_ids(model: Checkpoint, specials: SpecialTokens) -> SpecialTokens:
    """The vocabulary in an order that ends with those tokens, and any new ones before them."""
    new = specials.vocabulary
    last = [
        specials.counterparts.get(id, new.ids.get(model.vocabulary.tokens[id], -1)) for id in model.last_ids
    ]
    order = [*sorted(set(range(len(new))).difference(last)), *last]
    if not last or order == sorted(order):
        return specials
    tokens, place = [new.tokens[id] for id in order], {id: at for at, id in enumerate(order)}
    spec, settings = new.backend.with_tokens(tokens, new.merges, None)
    if LISTED in settings:  # Whisper's class takes the id after the last listed token for its first timestamp
        settings[LISTED] = sorted(settings[LISTED], key=lambda token: place[new.ids[token]])
    note = (
        f"The model knows its last {len(last):,} tokens by their places, so the new tokens come before "
        f"`{new.tokens[last[0]]}`. Encode with the folder's tokenizer, not the one that you passed."
    )
    return replace(
        specials,
        vocabulary=Vocabulary(spec, settings),
        counterparts={old_id: place[id] for old_id, id in specials.counterparts.items()},
        notes=(*specials.notes, note),
    )
