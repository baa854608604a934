"""How llama.cpp tokenizes, and whether it would give the new vocabulary's ids.

A GGUF holds tokens, merges and scores, but only the names of its encoder and its pre-tokenizer, which
llama.cpp has built in. So a vocabulary can be written if it asks nothing of them that the old one did not.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import gguf

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.gguf import phrases, terms
from vocabmove.models.export.gguf.files import KEYS, GGUFFile
from vocabmove.models.export.gguf.pre_tokenizers import BY_NAME, PRE_TOKENIZERS
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.merges import replay_merges
from vocabmove.tokenizer.phrases import phrase_ids
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, steps
from vocabmove.tokenizer.terms import other_added_tokens, term_ids

# llama.cpp's name for each of its encoders, and the scheme that it runs.
SCHEMES = {"gpt2": "byte-bpe", "llama": "bpe", "t5": "unigram", "bert": "wordpiece"}
SENTENCEPIECE = ("llama", "t5")
LIKE = "Make the vocabulary with trim, extend(add=) or fit(like=) from the model's own."
_OPTIONS = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges", "dropout")
# In a file whose name says Phi-3, every special token but these takes the white space after it.
_PHI3, _PHI3_KEEP_SPACES = re.compile("phi-?3", re.IGNORECASE), ("<unk>", "<s>", "<|endoftext|>")


def check_tokenizer(file: GGUFFile, moved: MovedFolder) -> None:
    old, new, encoder = moved.old, moved.new, file.get(KEYS.MODEL)
    if encoder not in SCHEMES:
        raise VocabMoveError(
            f"The GGUF's tokenizer is of the kind {encoder!r}. Only {', '.join(SCHEMES)} can be written."
        )
    if new.scheme != SCHEMES[encoder]:
        raise _differs(f"it runs this file's as {SCHEMES[encoder]}, and the new one is {new.scheme}")
    _check_added_tokens(file, old, new)
    if encoder == "gpt2" and not new.merges:
        raise VocabMoveError("llama.cpp cannot load a vocabulary with no merges. Keep a few more tokens.")
    if encoder in SENTENCEPIECE:
        _check_spaces(old, new)
    before, after = _pipeline(old), _pipeline(new)
    if encoder == "gpt2" and _built_in_name(new):  # then the file can name it, and needs no more of the old
        before = {key: rule for key, rule in before.items() if key in after}
        before |= {key: after[key] for key in ("pre_tokenizer", "ignore_merges") if key in after}
    if changed := [key for key in (*before, *after) if before.get(key) != after.get(key)]:
        raise _differs(
            f"it has the old vocabulary's rules built in, and the new one has another {changed[0]}"
        )
    if encoder == "gpt2" and not _built_in_name(new):
        _check_splits(file.get(KEYS.PRE) or "default", old, new)


def new_pre_tokenizer(file: GGUFFile, moved: MovedFolder) -> str | None:
    """llama.cpp's name for the new vocabulary's pre-tokenizer, if the file's would not do.

    The file's may never have been the old vocabulary's. That starts to matter once tokens are added.
    """
    old, new = moved.old, moved.new
    if file.get(KEYS.MODEL) != "gpt2" or not (name := _built_in_name(new)):
        return None
    current = file.get(KEYS.PRE)
    if _pipeline(old) == _pipeline(new) and (
        BY_NAME.get(current) == BY_NAME[name] or not _learned_ids(old, new)
    ):
        name = current
    if name in BY_NAME and ignores_merges(name, new) and _is_better_without_look_up(moved):
        name = BY_NAME[name].name(ignore_merges=False)  # or it would find `cardio` in `cardio2`
    return None if name == current else name


def hidden_ids(file: GGUFFile, moved: MovedFolder) -> set[int]:
    """The tokens that llama.cpp's encoder must not find, and that it would under their own spellings."""
    new, encoder, looks_up = moved.new, file.get(KEYS.MODEL), looks_words_up(file, moved)
    unread = phrases.unread_ids(moved, encoder)
    if encoder == "gpt2":  # it has no merges for them, so only a look-up could find one
        unread = terms.single_words(new, unread) if looks_up else set()
    return unread | terms.found_too_often(new, encoder, ignores_merges=looks_up)


def looks_words_up(file: GGUFFile, moved: MovedFolder) -> bool:
    """Whether llama.cpp will, in the new file."""
    return ignores_merges(new_pre_tokenizer(file, moved) or file.get(KEYS.PRE), moved.new)


def ignores_merges(name: str | None, vocabulary: Vocabulary) -> bool:
    """Whether llama.cpp looks whole words up. Under a name that is not known here, it does as the model."""
    if name in BY_NAME:
        return name in BY_NAME[name].ignoring_merges.split()
    return "ignore_merges" in _pipeline(vocabulary)


def added_ids(vocabulary: Vocabulary) -> frozenset[int]:
    """The tokens that are cut out of a text before it is encoded. A term is not one of them."""
    return vocabulary.fixed_ids - term_ids(vocabulary.backend.spec)


def token_texts(vocabulary: Vocabulary, encoder: str) -> list[str]:
    """Each token as llama.cpp spells it. It marks a WordPiece word's start, and not its continuation."""
    texts, inner = list(vocabulary.tokens), vocabulary.markers.inner
    if encoder == "bert":
        for id in set(range(len(texts))) - added_ids(vocabulary):
            texts[id] = (
                texts[id].removeprefix(inner) if inner and texts[id].startswith(inner) else f"▁{texts[id]}"
            )
    for id, text in terms.decoded_spellings(vocabulary, encoder).items():
        texts[id] = text
    return texts


def is_spelling(listed: str, text: str, encoder: str) -> bool:
    """Whether a converter may have written this for the text. Some leave BERT's `[unused0]` unmarked."""
    return listed == text or (encoder == "bert" and text == f"▁{listed}" and listed[:1] + listed[-1:] == "[]")


def merge_scores(vocabulary: Vocabulary, ordinary: Collection[int]) -> dict[int, float]:
    """The scores under which llama.cpp's SentencePiece encoder makes the vocabulary's own merges.

    That encoder reads no merges. It joins any two neighbours that spell a token, highest score first. Only
    one pair can ever meet to spell a given token: the one that is left when the token is encoded alone.
    """
    ranks = {pair: (rank, "".join(pair)) for rank, pair in enumerate(vocabulary.merges)}
    scores, unmerged = {}, terms.unmerged_terms(vocabulary)
    for id in ordinary:
        parts = () if id in unmerged else tuple(replay_merges(vocabulary.tokens[id], ranks, until=2))
        if len(parts) == 2 and parts not in ranks:
            raise _differs(f"it would join {parts[0]!r} and {parts[1]!r}, which no merge does")
        scores[id] = -float(ranks[parts][0] if len(parts) == 2 else len(ranks))
    return scores


def _is_better_without_look_up(moved: MovedFolder) -> bool:
    """Whether `ignore_merges` finds only tokens that llama.cpp should read as their old pieces."""
    new = moved.new
    unread = phrases.unread_ids(moved, "gpt2") | terms.unmerged_terms(new)
    if not unread:
        return False
    spec = phrases.source_spec(new)
    by_merges = Engine(spec | {"model": spec["model"] | {"ignore_merges": False}}).segment(new.tokens)
    return all(ids == [id] or id in unread or id in new.fixed_ids for id, ids in enumerate(by_merges))


def _check_added_tokens(file: GGUFFile, old: Vocabulary, new: Vocabulary) -> None:
    """llama.cpp finds an added token wherever its exact spelling stands, and reads none of its options."""
    encoder, is_phi3 = file.get(KEYS.MODEL), _PHI3.search(file.get(gguf.Keys.General.NAME, ""))
    if is_phi3 and (gone := [token for token in (*_PHI3_KEEP_SPACES, "</s>") if token not in new.ids]):
        raise VocabMoveError(
            f"llama.cpp cannot load a file named Phi-3 without {gone[0]!r}. Keep that token."
        )
    inherited = {entry["content"]: entry | {"id": None} for entry in old.backend.added_tokens}
    changes_text = "normalizer" in _pipeline(new) and encoder != "gpt2"
    for entry in other_added_tokens(new.backend.spec):
        token = entry["content"]
        if inherited.get(token) == entry | {"id": None}:
            continue
        strips = bool(is_phi3) and token not in _PHI3_KEEP_SPACES
        if entry["single_word"]:
            raise _differs(f"it would also find {token!r} inside longer words")
        if strips and not entry["rstrip"]:
            raise _differs(
                f"in a file named Phi-3, it lets {token!r} take the white space after it",
                "Use one of the model's placeholders with extend(rename=), or add the token in transformers "
                "as an AddedToken with rstrip=True.",
            )
        if entry["lstrip"] or (entry["rstrip"] and not strips):
            raise _differs(f"it would not let {token!r} take the spaces beside it")
        if token.isspace() and encoder == "t5" and not entry["normalized"]:
            continue  # a line break: both start a new word after it
        if not entry["special"] and (encoder in SENTENCEPIECE or (entry["normalized"] and changes_text)):
            raise _differs(f"it would look for {token!r} before the text is normalised")


def _check_splits(name: str, old: Vocabulary, new: Vocabulary) -> None:
    """The file's pre-tokenizer must leave each new token whole. One that is not known here is trusted."""
    if built_in := BY_NAME.get(name):
        for id in sorted(terms.single_words(new, _learned_ids(old, new))):
            text = new.pieces[id].spaced.decode(errors="ignore")
            if built_in.splits(text):
                raise _differs(
                    f"the file's pre-tokenizer, {name!r}, is not the model's, and splits the token {text!r}",
                    "Convert the original model again, with a current llama.cpp.",
                )


def _check_spaces(old: Vocabulary, new: Vocabulary) -> None:
    """llama.cpp's SentencePiece encoders do not split at spaces, so they would find a token across one."""
    if phrases.splits_at_spaces(new):
        for id in _learned_ids(old, new):
            if re.search("[^▁]▁", new.tokens[id]):
                raise _differs(f"it would find {new.tokens[id]!r} across a space")


def _learned_ids(old: Vocabulary, new: Vocabulary) -> list[int]:
    """The new tokens that the encoder itself has to make inside a word."""
    others = new.fixed_ids | phrase_ids(new.backend.spec)
    return [id for id, token in enumerate(new.tokens) if token not in old.ids and id not in others]


def _built_in_name(vocabulary: Vocabulary) -> str | None:
    rules = _pipeline(vocabulary)
    for built_in in PRE_TOKENIZERS:
        if _essentials(built_in.steps) == rules.get("pre_tokenizer"):
            return built_in.name(ignore_merges="ignore_merges" in rules)
    return None


def _pipeline(vocabulary: Vocabulary) -> dict[str, Any]:
    """All that decides the ids, apart from the tokens."""
    spec = phrases.source_spec(vocabulary)
    rules = {option: spec["model"].get(option) for option in _OPTIONS}
    rules |= {stage: _essentials(steps(spec, stage)) for stage in ("normalizer", "pre_tokenizer")}
    return {name: rule for name, rule in rules.items() if rule}


def _essentials(stage: list[Spec]) -> list[Spec]:
    """The steps without what is switched off or only sets offsets."""
    return [
        {key: value for key, value in step.items() if value is not False and key != "trim_offsets"}
        for step in stage
        if step != SPLIT_BEFORE_SPACES
    ]


def _differs(reason: str, advice: str = LIKE) -> VocabMoveError:
    return VocabMoveError(
        f"llama.cpp would tokenize text differently from the new vocabulary: {reason}. {advice}"
    )
