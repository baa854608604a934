"""Any vocabulary's tokens under the encoder that uses the fewest of them."""

import warnings
from typing import Any

from vocabmove.errors import VocabMoveWarning
from vocabmove.formats.min_token import min_token_spec
from vocabmove.vocabulary import Vocabulary, load


def min_token(vocabulary: Any) -> Vocabulary:
    """The same tokens and ids, with each word cut into as few tokens as possible.

    Of two equally short cuts it takes the one whose last token is longer: `a|bc`, not `ab|c`. A word that
    the tokens cannot spell is cut so that the fewest characters go to the unknown token.
    """
    old = load(vocabulary)
    if old.markers.whole_words or old.scheme == "min-token":
        return old  # a word-level vocabulary has only one way to cut a text
    settings = {key: value for key, value in old._settings.items() if key != "wordpiece_merges"}
    new = Vocabulary(min_token_spec(old._spec), settings)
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
    ordinary = (token for id, token in enumerate(vocabulary.tokens) if id not in vocabulary._fixed_ids)
    letters = {letter for token in ordinary for letter in vocabulary.markers.spell_out(token)}
    return letters - vocabulary._ids.keys()
