"""How llama.cpp tokenizes, and whether it would give the new vocabulary's ids.

A GGUF holds tokens, merges and scores, but only the names of its encoder and its pre-tokenizer, which
llama.cpp has built in. So a vocabulary can be written if it asks nothing of them that the old one did not.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.gguf.files import KEYS, GGUFFile
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.tokenizer.merges import replay_merges
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, steps
from vocabmove.tokenizer.terms import other_added_tokens, term_ids, without_term_matching

# llama.cpp's name for each of its encoders, and the scheme that it runs.
SCHEMES = {"gpt2": "byte-bpe", "llama": "bpe", "t5": "unigram", "bert": "wordpiece"}
SENTENCEPIECE = ("llama", "t5")
LIKE = "Make the vocabulary with trim, extend(add=) or fit(like=) from the model's own."
_OPTIONS = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges", "dropout")
_GPT2_PIPELINE = {"pre_tokenizer": [{"type": "ByteLevel", "use_regex": True}]}


def check_tokenizer(file: GGUFFile, moved: MovedFolder) -> None:
    old, new, encoder = moved.old, moved.new, file.get(KEYS.MODEL)
    if encoder not in SCHEMES:
        raise VocabMoveError(
            f"The GGUF's tokenizer is of the kind {encoder!r}. Only {', '.join(SCHEMES)} can be written."
        )
    if new.scheme != SCHEMES[encoder]:
        raise _differs(f"it runs this file's as {SCHEMES[encoder]}, and the new one is {new.scheme}")
    _check_terms(old, new)
    _check_added_tokens(old, new, encoder)
    if encoder == "gpt2" and not new.merges:
        raise VocabMoveError("llama.cpp cannot load a vocabulary with no merges. Keep a few more tokens.")
    if encoder in SENTENCEPIECE:
        _check_spaces(old, new)
    before, after = _pipeline(old), _pipeline(new)
    if after not in (before, _GPT2_PIPELINE):
        changed = next(key for key in (*before, *after) if before.get(key) != after.get(key))
        raise _differs(f"it has the old vocabulary's rules built in, and the new one has another {changed}")


def new_pre_tokenizer(moved: MovedFolder) -> str | None:
    """llama.cpp's name for the new vocabulary's pre-tokenizer, if that is no longer the file's."""
    return "gpt-2" if _pipeline(moved.old) != _pipeline(moved.new) == _GPT2_PIPELINE else None


def token_text(vocabulary: Vocabulary, id: int, encoder: str) -> str:
    """llama.cpp marks the start of a WordPiece word where the file marks its continuation."""
    token, inner = vocabulary.tokens[id], vocabulary.markers.inner
    if encoder != "bert" or id in vocabulary.fixed_ids:
        return token
    return token.removeprefix(inner) if inner and token.startswith(inner) else f"▁{token}"


def merge_scores(vocabulary: Vocabulary, ordinary: Collection[int]) -> dict[int, float]:
    """The scores under which llama.cpp's SentencePiece encoder makes the vocabulary's own merges.

    That encoder reads no merges. It joins any two neighbours that spell a token, highest score first. Only
    one pair can ever meet to spell a given token: the one that is left when the token is encoded alone.
    """
    ranks = {pair: (rank, "".join(pair)) for rank, pair in enumerate(vocabulary.merges)}
    scores = {}
    for id in ordinary:
        parts = tuple(replay_merges(vocabulary.tokens[id], ranks, until=2))
        if len(parts) == 2 and parts not in ranks:
            raise _differs(f"it would join {parts[0]!r} and {parts[1]!r}, which no merge does")
        scores[id] = -float(ranks[parts][0] if len(parts) == 2 else len(ranks))
    return scores


def _check_terms(old: Vocabulary, new: Vocabulary) -> None:
    inherited = {old.tokens[id] for id in term_ids(old.backend.spec)}
    if added := [id for id in term_ids(new.backend.spec) if new.tokens[id] not in inherited]:
        term = new.decode([min(added)]).strip()
        raise _differs(
            f"it would also find the term {term!r} inside longer words, since a GGUF cannot say that a token "
            "is a whole word",
            "Learn the tokens from text with extend(add=), or run this model with transformers.",
        )


def _check_added_tokens(old: Vocabulary, new: Vocabulary, encoder: str) -> None:
    """llama.cpp finds an added token wherever its exact spelling stands, and reads none of its options."""
    inherited = {entry["content"]: entry | {"id": None} for entry in old.backend.added_tokens}
    changes_text = "normalizer" in _pipeline(new) and encoder != "gpt2"
    for entry in other_added_tokens(new.backend.spec):
        token = entry["content"]
        if inherited.get(token) == entry | {"id": None}:
            continue
        if entry["single_word"]:
            raise _differs(f"it would also find {token!r} inside longer words")
        if entry["lstrip"] or entry["rstrip"]:
            raise _differs(f"it would not let {token!r} take the spaces beside it")
        if not entry["special"] and (encoder in SENTENCEPIECE or (entry["normalized"] and changes_text)):
            raise _differs(f"it would look for {token!r} before the text is normalised")


def _check_spaces(old: Vocabulary, new: Vocabulary) -> None:
    """llama.cpp's SentencePiece encoders do not split at spaces, so they would find a token across one."""
    pre_tokenizers = steps(new.backend.spec, "pre_tokenizer")
    if any(step.get("split") or step == SPLIT_BEFORE_SPACES for step in pre_tokenizers):
        for id, token in enumerate(new.tokens):
            if token not in old.ids and id not in new.fixed_ids and re.search("[^▁]▁", token):
                raise _differs(f"it would find {token!r} across a space")


def _pipeline(vocabulary: Vocabulary) -> dict[str, Any]:
    """All that decides the ids apart from the tokens, without what is switched off or only sets offsets."""
    spec = without_term_matching(vocabulary.backend.spec)
    rules = {option: spec["model"].get(option) for option in _OPTIONS}
    for stage in ("normalizer", "pre_tokenizer"):
        rules[stage] = [
            {key: value for key, value in step.items() if value is not False and key != "trim_offsets"}
            for step in steps(spec, stage)
            if step != SPLIT_BEFORE_SPACES
        ]
    return {name: rule for name, rule in rules.items() if rule}


def _differs(reason: str, advice: str = LIKE) -> VocabMoveError:
    return VocabMoveError(
        f"llama.cpp would tokenize text differently from the new vocabulary: {reason}. {advice}"
    )
