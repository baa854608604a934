"""How much shorter a text gets with each token that `extend` learned, in the order of learning."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from vocabmove._support.texts import Texts
from vocabmove.core.move import move
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.drop import without_tokens
from vocabmove.trainers.token_counts import uses_in_texts


def head(vocabulary: Vocabulary, size: int) -> Vocabulary:
    """The vocabulary as it was when it had so many tokens."""
    backend = without_tokens(vocabulary.backend, vocabulary.tokens[size:])
    return Vocabulary(backend.spec, backend.settings)


def savings(old: Vocabulary, new: Vocabulary, texts: Texts) -> Callable[[int], float]:
    """A function from a number of the new tokens to the share of the texts' old tokens that they save."""
    uses = uses_in_texts(new.backend.engine, texts)
    if old.backend.model_type != "BPE":  # other encoders cut a word anew, so each size must be tried

        @cache
        def length(added: int) -> int:
            return int(uses_in_texts(head(new, len(old) + added).backend.engine, texts).sum())

        return lambda added: 1 - length(added) / max(length(0), 1)

    # Without its last merge, BPE reads that token as its halves. A letter or a term falls into its sources.
    ids, glue = new.ids, new.markers.glue
    parts = {ids[glue(a, b)]: (ids[a], ids[b]) for a, b in reversed(new.merges[len(old.merges) :])}
    sources = move(old, new).sources if len(parts) < len(new) - len(old) else ()
    lengths = [int(uses.sum())]
    for id in reversed(range(len(old), len(new))):
        pieces = parts.get(id) or sources[id] or (0,)  # a special token has no sources
        for piece in pieces:
            uses[piece] += uses[id]
        lengths.append(lengths[-1] + int(uses[id]) * (len(pieces) - 1))
    return lambda added: 1 - lengths[-1 - added] / max(lengths[-1], 1)


def fewest_that_save(saved: Callable[[int], float], most: int, share: float) -> int:
    """The fewest tokens that save this share, or more than `most` if none do."""
    return bisect_left(range(most + 1), share, key=saved) if saved(most) >= share else most + 1
