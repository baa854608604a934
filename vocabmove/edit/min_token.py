"""Any vocabulary's tokens under the encoder that uses the fewest of them."""

from __future__ import annotations

import warnings

from vocabmove._support.errors import VocabMoveWarning
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load


def min_token(vocabulary: VocabularySource) -> Vocabulary:
    """The same tokens and ids, with each word cut into as few tokens as possible.

    Of two equally short cuts it takes the one whose last token is longer: `a|bc`, not `ab|c`. A word that
    the tokens cannot spell is cut so that the fewest characters go to the unknown token.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.min_token(vm.fit(words, merges=3)).scheme
    'min-token'
    """
    old = load(vocabulary)
    if old.markers.whole_words or old.scheme == "min-token":
        return old  # a word-level vocabulary has only one way to cut a text
    new = Vocabulary(*old.backend.with_min_token_encoder())
    if old.markers.end or old.markers.inner:
        new.encode("")  # markers that cannot be stored should fail here, not at the first use
    if old.markers.byte_fallback and (letters := _only_in_longer_tokens(old)):
        warnings.warn(
            f"Some characters, such as {min(letters)!r}, occur only in longer tokens, which always win "
            "over the characters' bytes. A word that holds one may not get its shortest cut.",
            VocabMoveWarning,
            stacklevel=2,
        )
    return new


def _only_in_longer_tokens(vocabulary: Vocabulary) -> set[str]:
    ordinary = (token for id, token in enumerate(vocabulary.tokens) if id not in vocabulary.fixed_ids)
    letters = {letter for token in ordinary for letter in vocabulary.markers.letters_of(token)}
    return letters - vocabulary.ids.keys()
