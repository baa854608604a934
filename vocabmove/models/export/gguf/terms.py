"""Terms in llama.cpp, which cannot run the regex that finds them as whole words.

Each term is an ordinary token there too, so the model can generate it. But llama.cpp's encoder must not
find it where the vocabulary would not, so as far as can be it reads the term's old pieces.
"""

from __future__ import annotations

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.notes import Notes
from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.merges import merge_ranks, replay_merges
from vocabmove.tokenizer.terms import plain_pipeline, term_ids, without_term_matching


def unmerged_terms(vocabulary: Vocabulary) -> set[int]:
    """The terms that no merge makes."""
    ids = term_ids(vocabulary.backend.spec)
    merged = {left + right for left, right in vocabulary.merges} if ids else set()
    return {id for id in ids if vocabulary.tokens[id] not in merged}


def hidden_spellings(vocabulary: Vocabulary, encoder: str) -> dict[int, str]:
    """SentencePiece's encoders turn each space into `▁`, so a token with a real one is only ever decoded."""
    if encoder not in ("llama", "t5"):
        return {}
    start = int(encoder == "t5")  # Unigram's scores find a single word just as the vocabulary does
    tokens = {id: vocabulary.tokens[id] for id in unmerged_terms(vocabulary)}
    return {id: token.replace("▁", " ") for id, token in tokens.items() if "▁" in token[start:]}


def only_terms_need_look_up(vocabulary: Vocabulary) -> bool:
    """Whether the merges make every token but some terms, so that `ignore_merges` adds only those."""
    if not unmerged_terms(vocabulary):
        return False
    spec = without_term_matching(vocabulary.backend.spec)
    by_merges = Engine(spec | {"model": spec["model"] | {"ignore_merges": False}}).segment(vocabulary.tokens)
    return all(ids == [id] or id in vocabulary.fixed_ids for id, ids in enumerate(by_merges))


def describe(vocabulary: Vocabulary, encoder: str, notes: Notes, *, ignores_merges: bool) -> None:
    """Tell the user where llama.cpp's ids will not be the vocabulary's."""
    ids = sorted(unmerged_terms(vocabulary))
    if not ids:
        return
    texts = {id: vocabulary.pieces[id].spaced.decode(errors="replace") for id in ids}
    as_pieces, too_often, where = ids, [], ""
    if encoder == "t5":
        as_pieces = sorted(hidden_spellings(vocabulary, encoder))
    elif encoder == "bert" or (encoder == "gpt2" and ignores_merges):
        words_of = plain_pipeline(vocabulary.backend.spec).split
        is_word = {id: len(words_of(texts[id])) == 1 for id in ids}
        as_pieces = [id for id in ids if not is_word[id]]
        too_often, where = [id for id in ids if is_word[id] and encoder == "gpt2"], "beside a digit or `_`"
    elif encoder == "llama":
        # It joins any two neighbours that spell a token, and a form with no space cannot be hidden.
        ranks, tokens = merge_ranks(vocabulary.backend), vocabulary.tokens
        counts = {id: len(replay_merges(tokens[id], ranks)) for id in ids if "▁" not in tokens[id]}
        as_pieces = [id for id in ids if counts.get(id, 3) > 2]
        too_often, where = [id for id in counts if counts[id] == 2], "inside longer words"
    sentences = []
    if as_pieces:
        sentences.append(
            f"It reads {len(as_pieces):,} of the terms' tokens, such as {texts[as_pieces[0]].strip()!r}, as "
            "their old pieces, so they shorten no prompt. The model can still generate them."
        )
    if too_often:
        sentences.append(
            f"It finds {len(too_often):,} of the terms' tokens, such as {texts[too_often[0]].strip()!r}, "
            f"{where} too, in place of the pieces that they were made from."
        )
    if sentences:
        notes.cautions.append(" ".join(["llama.cpp cannot run the regex that finds terms.", *sentences]))
