"""Terms in llama.cpp, which cannot run the regex that finds them as whole words.

Each term is an ordinary token there too, so the model can generate it. But llama.cpp's encoder must not
find it where the vocabulary would not, so it reads the term's old pieces. Where the encoder would find
the only spelling that decodes rightly, the token is hidden: the model then writes the old pieces too.
"""

from __future__ import annotations

from collections.abc import Collection

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.gguf.phrases import source_spec
from vocabmove.models.export.notes import Notes
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.merges import merge_ranks, replay_merges
from vocabmove.tokenizer.spec import without_prefix_space
from vocabmove.tokenizer.terms import term_ids


def unmerged_terms(vocabulary: Vocabulary) -> set[int]:
    """The terms that no merge makes."""
    ids = term_ids(vocabulary.backend.spec)
    merged = {left + right for left, right in vocabulary.merges} if ids else set()
    return {id for id in ids if vocabulary.tokens[id] not in merged}


def decoded_spellings(vocabulary: Vocabulary, encoder: str) -> dict[int, str]:
    """SentencePiece's encoders turn each space into `▁`, so a token with a real one is only ever decoded."""
    if encoder not in ("llama", "t5"):
        return {}
    start = int(encoder == "t5")  # Unigram's scores find a single word just as the vocabulary does
    tokens = {id: vocabulary.tokens[id] for id in unmerged_terms(vocabulary)}
    return {id: token.replace("▁", " ") for id, token in tokens.items() if "▁" in token[start:]}


def found_too_often(vocabulary: Vocabulary, encoder: str, *, ignores_merges: bool) -> set[int]:
    """The terms that llama.cpp would find where the vocabulary does not, and that have no other spelling."""
    ids, tokens = unmerged_terms(vocabulary), vocabulary.tokens
    if ids and encoder == "llama":  # it joins any two neighbours that spell a token
        ranks = merge_ranks(vocabulary.backend)
        return {id for id in ids if "▁" not in tokens[id] and len(replay_merges(tokens[id], ranks)) == 2}
    if ids and encoder == "gpt2" and ignores_merges:  # its regex makes a word of `cardio` in `cardio2`
        words = single_words(vocabulary, ids)
        return {id for id in words if id not in vocabulary.encode(f"{_text(vocabulary, id)}2")}
    return set()


def hide(spelling: str, encoder: str) -> str:
    """With a space after it, which no encoder leaves there."""
    return spelling + ("Ġ" if encoder == "gpt2" else " ")


def describe(
    vocabulary: Vocabulary, encoder: str, hidden: set[int], notes: Notes, *, ignores_merges: bool
) -> None:
    """Tell the user where llama.cpp's ids will not be the vocabulary's."""
    as_pieces = ids = unmerged_terms(vocabulary)
    if ids and encoder == "t5":
        as_pieces = set(decoded_spellings(vocabulary, encoder))
    elif ids and (encoder == "bert" or (encoder == "gpt2" and ignores_merges)):
        as_pieces = ids - (single_words(vocabulary, ids) - hidden)
    if not as_pieces:
        return
    example, unwritten = _text(vocabulary, min(as_pieces)).strip(), ids & hidden
    caution = (
        f"llama.cpp cannot run the regex that finds terms. It reads {len(as_pieces):,} of the terms' tokens, "
        f"such as {example!r}, as their old pieces, so they shorten no prompt."
    )
    if unwritten:
        caution += (
            f" It would find {len(unwritten):,}, such as {_text(vocabulary, min(unwritten))!r}, inside "
            "longer words, so those are hidden from it, and it writes their old pieces too."
        )
    notes.cautions.append(caution)


def single_words(vocabulary: Vocabulary, ids: Collection[int]) -> set[int]:
    """The tokens that the source's pre-tokenizer leaves whole."""
    words_of = pipeline(without_prefix_space(source_spec(vocabulary))).split
    return {id for id in ids if len(words_of(_text(vocabulary, id))) == 1}


def _text(vocabulary: Vocabulary, id: int) -> str:
    return vocabulary.pieces[id].spaced.decode(errors="replace")
