"""A GGUF's metadata about tokens: their spellings, types, scores and merges, and the ids that it stores."""

from __future__ import annotations

from collections import Counter

import gguf
from gguf import GGUFValue, TokenType
from gguf import GGUFValueType as Value

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.token_ids import stored_ids
from vocabmove.models.export.gguf import phrases, terms
from vocabmove.models.export.gguf.commands import ChatFormat
from vocabmove.models.export.gguf.files import ARCHITECTURE, KEYS, SUPPRESSED, GGUFFile, Metadata
from vocabmove.models.export.gguf.pre_tokenizers import BY_NAME
from vocabmove.models.export.gguf.tokenizer import (
    SENTENCEPIECE,
    added_ids,
    is_spelling,
    looks_words_up,
    merge_scores,
    new_pre_tokenizer,
    token_texts,
)
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes
from vocabmove.tokenizer.spec import post_processor_tokens, scores_of, unknown_of

ROLES = {
    KEYS.BOS_ID: "bos",
    KEYS.EOS_ID: "eos",
    KEYS.UNK_ID: "unk",
    KEYS.SEP_ID: "sep",
    KEYS.PAD_ID: "pad",
    KEYS.MASK_ID: "mask",
}
ENDS = (KEYS.EOS_ID, KEYS.EOT_ID, KEYS.EOM_ID)
# llama.cpp stops at these too, and gives the first two no other use.
SPARE_ENDS = (KEYS.EOM_ID, KEYS.FIM_PAD_ID, KEYS.EOT_ID)
# The ids that llama.cpp assumes where a file names none. They move too, so they must then be named.
DEFAULT_IDS = {
    "llama": {KEYS.UNK_ID: 0, KEYS.BOS_ID: 1, KEYS.EOS_ID: 2},
    "t5": {KEYS.PAD_ID: 0, KEYS.EOS_ID: 1, KEYS.UNK_ID: 2},
    "bert": {KEYS.PAD_ID: 0, KEYS.UNK_ID: 100, KEYS.BOS_ID: 101, KEYS.SEP_ID: 102, KEYS.MASK_ID: 103},
}


def move_metadata(file: GGUFFile, moved: MovedFolder, hidden: set[int], notes: Notes) -> Metadata:
    """The file's metadata, with every key that the move touches replaced."""
    new = moved.new
    metadata = {key: value for key, value in file.metadata.items() if not key.endswith("_token_id")}
    metadata |= _pre_tokenizer(file, moved, notes)
    metadata |= _vocabulary(file, moved, hidden)
    terms.describe(new, file.get(KEYS.MODEL), hidden, notes, ignores_merges=looks_words_up(file, moved))
    phrases.describe(moved, file.get(KEYS.MODEL), notes)
    metadata |= _suppressed_ids(file, moved, hidden)
    metadata |= {key: GGUFValue(id, Value.UINT32) for key, id in _special_ids(file, moved, notes).items()}
    if templates := _chat_templates(file, moved, notes):
        metadata = {key: field for key, field in metadata.items() if not key.startswith(KEYS.CHAT_TEMPLATE)}
        metadata |= templates
    if (size := file.architecture_key(gguf.Keys.LLM.VOCAB_SIZE)) in metadata:
        metadata[size] = GGUFValue(len(new), metadata[size].type)
    if KEYS.HF_JSON in metadata:
        metadata[KEYS.HF_JSON] = GGUFValue(new.backend.files()["tokenizer.json"], Value.STRING)
    return {key: field for key, field in metadata.items() if field.value != []}  # the library can write none


def chat_format(file: GGUFFile) -> ChatFormat:
    tokens, encoder = file.get(KEYS.LIST), file.get(KEYS.MODEL)
    bos, eos = (tokens[file.get(key)] if key in file.metadata else "" for key in (KEYS.BOS_ID, KEYS.EOS_ID))
    # Where the file does not say, llama.cpp goes by the encoder, or by Llama 3's pre-tokenizer.
    implied = encoder == "llama" or file.get(KEYS.PRE) in BY_NAME["llama-bpe"].ignoring_merges.split()
    return ChatFormat(file.get(KEYS.CHAT_TEMPLATE), bos, eos, file.get(KEYS.ADD_BOS, implied))


def _pre_tokenizer(file: GGUFFile, moved: MovedFolder, notes: Notes) -> Metadata:
    name, new = new_pre_tokenizer(file, moved), moved.new
    if name is None:
        return {}
    notes.append(f"llama.cpp now splits text by its rule {name!r}, as the new vocabulary does.")
    # Where the file does not say, the old name implied whether a start token is added.
    adds_bos = file.get(
        KEYS.ADD_BOS, new.roles.get("bos") in [id for _, id in post_processor_tokens(new.backend.spec)]
    )
    return {KEYS.PRE: GGUFValue(name, Value.STRING), KEYS.ADD_BOS: GGUFValue(adds_bos, Value.BOOL)}


def _vocabulary(file: GGUFFile, moved: MovedFolder, hidden: set[int]) -> Metadata:
    new, encoder = moved.new, file.get(KEYS.MODEL)
    tokens, types = _tokens_and_types(file, moved, hidden)
    metadata = {
        KEYS.LIST: GGUFValue(tokens, Value.ARRAY, Value.STRING),
        KEYS.TOKEN_TYPE: GGUFValue(types, Value.ARRAY, Value.INT32),
    }
    if encoder == "gpt2" or KEYS.MERGES in file.metadata:
        merges = new.merges[: phrases.usable_merges(moved, encoder)]
        metadata[KEYS.MERGES] = GGUFValue([" ".join(pair) for pair in merges], Value.ARRAY, Value.STRING)
    if encoder in SENTENCEPIECE or KEYS.SCORES in file.metadata:
        metadata[KEYS.SCORES] = GGUFValue(_scores(new, types, encoder), Value.ARRAY, Value.FLOAT32)
    return metadata


def _suppressed_ids(file: GGUFFile, moved: MovedFolder, hidden: set[int]) -> Metadata:
    tokens, texts = file.get(KEYS.LIST), moved.old.tokens
    listed = [id for id in file.get(SUPPRESSED, ()) if id in moved.new_ids]
    listed = [id for id in listed if tokens[id] != terms.hide(texts[id], file.get(KEYS.MODEL))]
    ids = {moved.new_ids[id] for id in listed}
    ids = ids.union(_newly_suppressed(moved), moved.read_only, hidden)
    return {SUPPRESSED: GGUFValue(sorted(ids), Value.ARRAY, Value.INT32)}


def _newly_suppressed(moved: MovedFolder) -> list[int]:
    """The tokens that the move keeps the model from generating."""
    listed = (moved.model.generation_config or {}).get("suppress_tokens") or ()
    is_old = {now for was, now in moved.new_ids.items() if moved.old.tokens[was] == moved.new.tokens[now]}
    return [id for id in listed if id < len(moved.new) and id not in is_old]


def _tokens_and_types(file: GGUFFile, moved: MovedFolder, hidden: set[int]) -> tuple[list[str], list[int]]:
    """Each token's spelling and type. One that the file already has keeps what its converter gave it."""
    old, new, encoder = moved.old, moved.new, file.get(KEYS.MODEL)
    listed, listed_types = file.get(KEYS.LIST), file.get(KEYS.TOKEN_TYPE, [])
    old_types, new_types = _types(old), _types(new)
    tokens, types = [], []
    for id, spelling in enumerate(token_texts(new, encoder)):
        kind, was = new_types[id], old.ids.get(new.tokens[id])
        if (
            was is not None
            and was < len(listed_types)
            and kind == old_types[was]
            and (is_spelling(listed[was], spelling, encoder) or listed_types[was] == TokenType.USER_DEFINED)
        ):
            spelling, kind = listed[was], listed_types[was]
        tokens.append(terms.hide(spelling, encoder) if id in hidden else spelling)
        types.append(int(kind))
    [(commonest, count)] = Counter(tokens).most_common(1)
    if count > 1:
        raise VocabMoveError(f"llama.cpp would spell two tokens alike, as {commonest!r}. Leave one out.")
    return tokens, types


def _types(vocabulary: Vocabulary) -> list[TokenType]:
    is_fallback, unknown = vocabulary.markers.is_fallback, unknown_of(vocabulary.backend.spec)
    types = [TokenType.BYTE if is_fallback(token) else TokenType.NORMAL for token in vocabulary.tokens]
    for id in added_ids(vocabulary):
        named = TokenType.CONTROL if vocabulary.pieces[id].role else TokenType.USER_DEFINED
        types[id] = TokenType.UNKNOWN if vocabulary.tokens[id] == unknown else named
    return types


def _scores(vocabulary: Vocabulary, types: list[int], encoder: str) -> list[float]:
    if encoder == "t5":
        by_token = scores_of(vocabulary.backend.spec)
        return [by_token.get(token, 0.0) for token in vocabulary.tokens]
    ordinary = [id for id, kind in enumerate(types) if kind == TokenType.NORMAL]
    scores = merge_scores(vocabulary, ordinary) if encoder == "llama" else {}
    return [scores.get(id, 0.0) for id in range(len(types))]


def _special_ids(file: GGUFFile, moved: MovedFolder, notes: Notes) -> dict[str, int]:
    old, new, new_ids = moved.old, moved.new, moved.new_ids
    defaults = DEFAULT_IDS.get(file.get(KEYS.MODEL), {})
    stated = {key: file.get(key) for key in file.metadata if key.endswith("_token_id")}
    ids = {}
    for key, id in (defaults | stated).items():
        role = ROLES.get(key, "")
        if role in new.roles and (id == old.roles.get(role) or id not in new_ids):
            ids[key] = new.roles[role]
        elif id in new_ids:
            ids[key] = new_ids[id]
        elif key in stated:
            notes.append(f"Dropped {key}, whose token is gone.")
    for key, role in ROLES.items():  # a role that the move gave out, such as a first padding token
        if role in new.roles and new_ids.get(old.roles.get(role, -1)) != new.roles[role]:
            ids.setdefault(key, new.roles[role])

    stops = _stop_ids(moved, new_ids.get(file.get(KEYS.EOS_ID, defaults.get(KEYS.EOS_ID))))
    # Not every llama.cpp reads the list of suppressed tokens, so one that has the end's row must end a text.
    twins = [id for id in _newly_suppressed(moved) if moved.move.sources[id] == (old.roles.get("eos"),)]
    for id, keys in [*((id, (*ENDS, *SPARE_ENDS)) for id in stops), *((id, SPARE_ENDS) for id in twins)]:
        if id not in map(ids.get, (*ENDS, *SPARE_ENDS)):
            spare = next((key for key in keys if key not in ids), None)
            if spare is None:
                raise VocabMoveError(
                    f"llama.cpp could not stop at `{new.tokens[id]}`: a GGUF names at most four ends. Use "
                    "fewer tokens that end a text, or that start from the embedding of one that does."
                )
            ids[spare] = id
            notes.append(f"llama.cpp also stops at `{new.tokens[id]}`.")
    return ids


def _stop_ids(moved: MovedFolder, old_end: int | None) -> list[int]:
    """The ids that stop the moved model, and that the file would not otherwise name."""
    old, new, model = moved.old, moved.new, moved.model
    configs = (model.config, model.generation_config or {})
    ends = {id for config in configs for key, id in stored_ids(config) if key == "eos_token_id"}
    return sorted(id for id in ends if id == old_end or new.tokens[id] not in old.ids)


def _chat_templates(file: GGUFFile, moved: MovedFolder, notes: Notes) -> Metadata:
    """The file's own chat templates stay, unless the move changed the model's or a token that they use."""
    before, after = (side.backend.settings.get("chat_template") for side in (moved.old, moved.new))
    own = [str(file.get(key)) for key in file.metadata if key.startswith(KEYS.CHAT_TEMPLATE)]
    gone = [token for token in moved.lost_special_tokens if any(token in text for text in own)]
    if gone and not after:
        raise VocabMoveError(
            f"The GGUF's chat template uses {gone[0]!r}, which the moved model lacks. Keep that token, or "
            "give the new vocabulary a chat template of its own."
        )
    if not after or (after == before and not gone):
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
