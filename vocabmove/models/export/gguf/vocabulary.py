"""A GGUF's metadata about tokens: their spellings, types, scores and merges, and the ids that it stores."""

from __future__ import annotations

from collections import Counter
from typing import Any

import gguf
from gguf import GGUFValue, TokenType
from gguf import GGUFValueType as Value

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.framing import framing_tokens
from vocabmove.models.checkpoint.stored_ids import stored_ids
from vocabmove.models.export.gguf import cutting
from vocabmove.models.export.gguf.files import ARCHITECTURE, File, Metadata
from vocabmove.models.export.gguf.matching import of_another_model
from vocabmove.models.export.history import History
from vocabmove.tokenizer.spec import scores_of, unknown_of

KEYS = gguf.Keys.Tokenizer
SUPPRESSED = "tokenizer.ggml.suppress_tokens"
ROLES = {
    KEYS.BOS_ID: "bos",
    KEYS.EOS_ID: "eos",
    KEYS.UNK_ID: "unk",
    KEYS.SEP_ID: "sep",
    KEYS.PAD_ID: "pad",
    KEYS.MASK_ID: "mask",
}
ENDS = (KEYS.EOS_ID, KEYS.EOT_ID, KEYS.EOM_ID)
# The ids that llama.cpp assumes where a file names none. They move too, so they must then be named.
ASSUMED = {
    "llama": {KEYS.UNK_ID: 0, KEYS.BOS_ID: 1, KEYS.EOS_ID: 2},
    "t5": {KEYS.PAD_ID: 0, KEYS.EOS_ID: 1, KEYS.UNK_ID: 2},
    "bert": {KEYS.PAD_ID: 0, KEYS.UNK_ID: 100, KEYS.BOS_ID: 101, KEYS.SEP_ID: 102, KEYS.MASK_ID: 103},
}


def require_same_tokens(file: File, history: History) -> None:
    listed, old, encoder = file.get(KEYS.LIST), history.move.old, file.get(KEYS.MODEL)
    if not isinstance(listed, list) or not file.get(ARCHITECTURE):
        raise VocabMoveError("The GGUF has no vocabulary. Pass the file of the whole language model.")
    difference = _first_difference(file, old, encoder)
    if difference and not _first_difference(file, history.move.new, encoder):
        raise VocabMoveError("The GGUF has the moved vocabulary already. Pass the original model's.")
    if difference:
        raise of_another_model(difference, history)
    if history.was_moved_before:  # the first move may have added no more tokens than there are padding rows
        types = file.get(KEYS.TOKEN_TYPE, [])
        for index in sorted(old.fixed_ids):
            if index >= len(listed) or types[index : index + 1] == [TokenType.UNUSED]:
                raise of_another_model(f"it lacks {old.tokens[index]!r}", history)


def new_metadata(file: File, history: History, notes: list[str]) -> Metadata:
    old, new, encoder = history.move.old, history.move.new, file.get(KEYS.MODEL)
    metadata = dict(file.metadata)
    if rule := cutting.require_same_cuts(old, new, encoder):
        metadata[KEYS.PRE] = GGUFValue(rule, Value.STRING)
        starts = new.roles.get("bos") in [index for _, index in framing_tokens(new)]
        metadata.setdefault(KEYS.ADD_BOS, GGUFValue(starts, Value.BOOL))  # the old rule's name implied it
        notes.append(f"llama.cpp now splits text by its rule {rule!r}, as the new vocabulary does.")

    tokens, types = _entries(file, history)
    lists: dict[str, tuple[list[Any], Value]] = {
        KEYS.LIST: (tokens, Value.STRING),
        KEYS.TOKEN_TYPE: (types, Value.INT32),
    }
    if encoder == "gpt2" or KEYS.MERGES in metadata:
        lists[KEYS.MERGES] = ([" ".join(pair) for pair in new.merges], Value.STRING)
    if encoder in ("llama", "t5") or KEYS.SCORES in metadata:
        lists[KEYS.SCORES] = (_scores(new, types, encoder), Value.FLOAT32)
    suppressed = [
        history.survivors[index] for index in file.get(SUPPRESSED, ()) if index in history.survivors
    ]
    lists[SUPPRESSED] = (suppressed, Value.INT32)
    for key, (values, kind) in lists.items():
        metadata[key] = GGUFValue(values, Value.ARRAY, kind)
        if not values:
            del metadata[key]

    for key in [key for key in metadata if key.endswith("_token_id")]:
        del metadata[key]
    metadata |= {key: GGUFValue(index, Value.UINT32) for key, index in _ids(file, history, notes).items()}
    if (size := f"{file.get(ARCHITECTURE)}.vocab_size") in metadata:
        metadata[size] = GGUFValue(len(new), metadata[size].type)
    if KEYS.HF_JSON in metadata:
        metadata[KEYS.HF_JSON] = GGUFValue(new.backend.files()["tokenizer.json"], Value.STRING)
    return metadata | _template(history, notes)


def _spelling(vocabulary: Vocabulary, index: int, encoder: str) -> str:
    """llama.cpp marks the start of a WordPiece word where the file marks its continuation."""
    token, inner = vocabulary.tokens[index], vocabulary.markers.inner
    if encoder != "bert" or index in vocabulary.fixed_ids:
        return token
    return token.removeprefix(inner) if inner and token.startswith(inner) else f"▁{token}"


def _first_difference(file: File, vocabulary: Vocabulary, encoder: str) -> str | None:
    """Added tokens are not compared, since converters respell them, or leave them out."""
    listed, types = file.get(KEYS.LIST), file.get(KEYS.TOKEN_TYPE, [])
    for index in range(max(len(listed), len(vocabulary))):
        kind = types[index] if index < len(types) else None
        if index >= len(vocabulary):
            if kind == TokenType.NORMAL:
                return f"it has {len(listed):,} tokens, not {len(vocabulary):,}"
        elif index not in vocabulary.fixed_ids:
            if index >= len(listed):
                return f"it has {len(listed):,} tokens, not {len(vocabulary):,}"
            wanted = (_spelling(vocabulary, index, encoder), vocabulary.tokens[index].replace("▁", " "))
            if listed[index] not in wanted[: 1 + (kind == TokenType.USER_DEFINED)]:
                return f"its token {index} is {listed[index]!r}, not {wanted[0]!r}"
    return None


def _entries(file: File, history: History) -> tuple[list[str], list[int]]:
    """Each token's spelling and type. One that the file already has keeps what its converter gave it."""
    old, new, encoder = history.move.old, history.move.new, file.get(KEYS.MODEL)
    listed, listed_types = file.get(KEYS.LIST), file.get(KEYS.TOKEN_TYPE, [])
    tokens, types = [], []
    for index, token in enumerate(new.tokens):
        spelling, kind, was = _spelling(new, index, encoder), _type(new, index), old.ids.get(token)
        if was is not None and was < len(listed_types) and kind == _type(old, was):
            is_there = listed[was] == spelling or listed_types[was] == TokenType.USER_DEFINED
            if is_there:
                spelling, kind = listed[was], listed_types[was]
        tokens.append(spelling)
        types.append(int(kind))
    [(commonest, count)] = Counter(tokens).most_common(1)
    if count > 1:
        raise VocabMoveError(f"llama.cpp would spell two tokens alike, as {commonest!r}. Leave one out.")
    return tokens, types


def _type(vocabulary: Vocabulary, index: int) -> TokenType:
    token = vocabulary.tokens[index]
    if index not in vocabulary.fixed_ids:
        return TokenType.BYTE if vocabulary.markers.is_fallback(token) else TokenType.NORMAL
    if token == unknown_of(vocabulary.backend.spec):
        return TokenType.UNKNOWN
    return TokenType.CONTROL if vocabulary.pieces[index].role else TokenType.USER_DEFINED


def _scores(vocabulary: Vocabulary, types: list[int], encoder: str) -> list[float]:
    if encoder == "t5":
        by_token = scores_of(vocabulary.backend.spec)
        return [by_token.get(token, 0.0) for token in vocabulary.tokens]
    ordinary = [index for index, kind in enumerate(types) if kind == TokenType.NORMAL]
    scores = cutting.merge_scores(vocabulary, ordinary) if encoder == "llama" else {}
    return [scores.get(index, 0.0) for index in range(len(types))]


def _ids(file: File, history: History, notes: list[str]) -> dict[str, int]:
    old, new, survivors = history.move.old, history.move.new, history.survivors
    assumed = ASSUMED.get(file.get(KEYS.MODEL), {})
    stated = {key: file.get(key) for key in file.metadata if key.endswith("_token_id")}
    ids = {}
    for key, index in (assumed | stated).items():
        role = ROLES.get(key, "")
        if role in new.roles and (index == old.roles.get(role) or index not in survivors):
            ids[key] = new.roles[role]
        elif index in survivors:
            ids[key] = survivors[index]
        elif key in stated:
            notes.append(f"Dropped {key}, whose token is gone.")

    for index in _further_ends(history, survivors.get(file.get(KEYS.EOS_ID, assumed.get(KEYS.EOS_ID)))):
        if index not in map(ids.get, ENDS):
            spare = next((key for key in ENDS if key not in ids), None)
            if spare is None:
                raise VocabMoveError(
                    f"llama.cpp could not stop at `{new.tokens[index]}`: a GGUF names at most three ends."
                )
            ids[spare] = index
            notes.append(f"llama.cpp also stops at `{new.tokens[index]}`.")
    return ids


def _further_ends(history: History, old_end: int | None) -> list[int]:
    """The ids that stop the moved model, and that the file would not otherwise name."""
    old, new, model = history.move.old, history.move.new, history.model
    configs = (model.config, model.generation_config or {})
    ends = {index for config in configs for key, index in stored_ids(config) if key == "eos_token_id"}
    return sorted(index for index in ends if index == old_end or new.tokens[index] not in old.ids)


def _template(history: History, notes: list[str]) -> Metadata:
    """The file's own chat template stays, unless the move changed the model's."""
    before, after = (
        side.backend.settings.get("chat_template") for side in (history.move.old, history.move.new)
    )
    if not after or after == before:
        return {}
    writer = gguf.GGUFWriter(None, "")
    named = (
        [{"name": name, "template": text} for name, text in after.items()]
        if isinstance(after, dict)
        else after
    )
    writer.add_chat_template(named)
    notes.append("The chat template is the moved model's.")
    return {key: value for key, value in writer.kv_data[0].items() if key != ARCHITECTURE}
