"""Whether llama.cpp would cut text as the new vocabulary does.

A GGUF holds tokens, merges and scores, but only the names of its encoder and its splitting rule, which
llama.cpp has built in. So a vocabulary can be written if it asks nothing of them that the old one did not.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, steps
from vocabmove.trainers.bpe import replay_merges

# llama.cpp's name for each of its encoders, and the scheme that it runs.
SCHEMES = {"gpt2": "byte-bpe", "llama": "bpe", "t5": "unigram", "bert": "wordpiece"}
LIKE = "Make the vocabulary with trim, extend(add=) or fit(like=) from the model's own."
_OPTIONS = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges", "dropout")
_GPT2_RULE = {"pre_tokenizer": [{"type": "ByteLevel", "use_regex": True}]}


def require_same_cuts(old: Vocabulary, new: Vocabulary, encoder: str) -> str | None:
    """Returns llama.cpp's name for the splitting rule, if that is no longer the source's."""
    if encoder not in SCHEMES:
        raise VocabMoveError(
            f"The GGUF's tokenizer is of the kind {encoder!r}. Only {', '.join(SCHEMES)} can be written."
        )
    if new.scheme != SCHEMES[encoder]:
        raise _cut_otherwise(f"it runs this file's as {SCHEMES[encoder]}, and the new one is {new.scheme}")
    _require_plain_added_tokens(old, new, encoder)
    if encoder == "gpt2" and not new.merges:
        raise VocabMoveError("llama.cpp cannot load a vocabulary with no merges. Keep a few more tokens.")
    if encoder in ("llama", "t5"):
        _require_whole_words(old, new)
    before, after = _rules(old.backend.spec), _rules(new.backend.spec)
    if before == after:
        return None
    if after == _GPT2_RULE:
        return "gpt-2"
    changed = next(key for key in (*before, *after) if before.get(key) != after.get(key))
    raise _cut_otherwise(f"it has the old vocabulary's rules built in, and the new one has another {changed}")


def merge_scores(vocabulary: Vocabulary, ordinary: Collection[int]) -> dict[int, float]:
    """The scores under which llama.cpp's SentencePiece encoder makes the vocabulary's own merges.

    That encoder reads no merges. It joins any two neighbours that spell a token, highest score first. Only
    one pair can ever meet to spell a given token: the one that is left when the token is encoded alone.
    """
    ranks = {pair: (rank, "".join(pair)) for rank, pair in enumerate(vocabulary.merges)}
    scores = {}
    for index in ordinary:
        parts = tuple(replay_merges(vocabulary.tokens[index], ranks, until=2))
        if len(parts) == 2 and parts not in ranks:
            raise _cut_otherwise(f"it would join {parts[0]!r} and {parts[1]!r}, which no merge does")
        scores[index] = -float(ranks[parts][0] if len(parts) == 2 else len(ranks))
    return scores


def _require_plain_added_tokens(old: Vocabulary, new: Vocabulary, encoder: str) -> None:
    """llama.cpp finds an added token wherever its exact spelling stands, and reads none of its options."""
    inherited = {entry["content"]: entry | {"id": None} for entry in old.backend.added_tokens}
    changes_text = bool(steps(new.backend.spec, "normalizer")) and encoder != "gpt2"
    for entry in new.backend.added_tokens:
        token = entry["content"]
        if inherited.get(token) == entry | {"id": None}:
            continue
        if entry["single_word"]:
            term = new.decode([entry["id"]]).strip()
            raise VocabMoveError(
                f"llama.cpp would cut text differently: it would also find the term {term!r} inside longer "
                "words, since a GGUF cannot say that a token is a whole word. Learn the tokens from text "
                "with extend(add=), or run this model with transformers."
            )
        if entry["lstrip"] or entry["rstrip"]:
            raise _cut_otherwise(f"it would not let {token!r} take the spaces beside it")
        if not entry["special"] and (encoder in ("llama", "t5") or (entry["normalized"] and changes_text)):
            raise _cut_otherwise(f"it would look for {token!r} before the text is normalised")


def _require_whole_words(old: Vocabulary, new: Vocabulary) -> None:
    """llama.cpp's SentencePiece encoders do not split at spaces, so they would find a token across one."""
    splitters = steps(new.backend.spec, "pre_tokenizer")
    if any(step.get("split") or step == SPLIT_BEFORE_SPACES for step in splitters):
        for index, token in enumerate(new.tokens):
            if token not in old.ids and index not in new.fixed_ids and re.search("[^▁]▁", token):
                raise _cut_otherwise(f"it would find {token!r} across a space")


def _rules(spec: Spec) -> dict[str, Any]:
    """All that decides the cuts apart from the tokens, without what is switched off or only sets offsets."""
    rules = {option: spec["model"].get(option) for option in _OPTIONS}
    for stage in ("normalizer", "pre_tokenizer"):
        rules[stage] = [
            {key: value for key, value in step.items() if value is not False and key != "trim_offsets"}
            for step in steps(spec, stage)
            if step != SPLIT_BEFORE_SPACES
        ]
    return {name: rule for name, rule in rules.items() if rule}


def _cut_otherwise(reason: str) -> VocabMoveError:
    return VocabMoveError(f"llama.cpp would cut text differently from the new vocabulary: {reason}. {LIKE}")
