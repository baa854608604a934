"""Refuse a GGUF that is not of the model that was moved."""

from __future__ import annotations

import re
from collections.abc import Collection

import gguf
import numpy as np
from gguf import TokenType

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import withheld_ids
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.gguf import body, quants, terms
from vocabmove.models.export.gguf.files import (
    ARCHITECTURE,
    EMBEDDING,
    HEAD,
    KEYS,
    SUPPRESSED,
    GGUFFile,
    Tensor,
)
from vocabmove.models.export.gguf.tokenizer import added_ids, is_spelling, token_texts
from vocabmove.models.export.moved_folder import MovedFolder, mapped

_PER_TOKEN = re.compile(r"token_embd|embed_tokens|head|vocab|^output\.|d2t|tid2")


def check_tokens(file: GGUFFile, moved: MovedFolder) -> None:
    listed, old, encoder = file.get(KEYS.LIST), moved.old, file.get(KEYS.MODEL)
    if not isinstance(listed, list) or not file.get(ARCHITECTURE):
        raise VocabMoveError("The GGUF has no vocabulary. Pass the file of the whole language model.")
    difference = _first_difference(file, old, encoder, withheld_ids(moved.move))
    if difference and not _first_difference(file, moved.new, encoder):
        raise VocabMoveError("The GGUF has the moved vocabulary already. Pass the original model's.")
    if difference:
        raise moved.mismatch(difference)
    if moved.was_moved_before:  # the first move may have added no more tokens than there are padding rows
        types = file.get(KEYS.TOKEN_TYPE, [])
        for id in sorted(old.fixed_ids):
            if id >= len(listed) or types[id : id + 1] == [TokenType.UNUSED]:
                raise moved.mismatch(f"it lacks {old.tokens[id]!r}")


def check_shapes(file: GGUFFile, moved: MovedFolder) -> None:
    model = moved.model
    if model.layout.per_layer or model.architecture.extra_rows or model.architecture.needs_tokenizer_class:
        raise VocabMoveError(
            f"A GGUF of a {model.config.get('model_type')} model has further tensors or ids that follow its "
            "vocabulary, which are not moved here. Convert the moved folder with llama.cpp's own converter."
        )
    if EMBEDDING not in file.tensors:
        raise VocabMoveError(f"The GGUF has no {EMBEDDING}. Pass the file of the whole language model.")
    shape, width = file.tensors[EMBEDDING].shape, moved.model.stored[moved.model.layout.inputs[0]].shape[1]
    if shape[1:] != (width,) or shape[0] < min(moved.original_height, len(moved.old)):
        raise moved.mismatch(f"its embedding has the shape {shape}, not {moved.original_height, width}")
    layers = file.get(file.architecture_key(gguf.Keys.LLM.BLOCK_COUNT))
    if layers and layers < (moved.layers or 0):  # a converter may count further layers of its own
        raise moved.mismatch(f"it has {layers} layers, not {moved.layers}")
    for name, tensor in file.tensors.items():
        is_per_token = len(tensor.shape) > 1 and tensor.shape[0] == shape[0] and _PER_TOKEN.search(name)
        if is_per_token and name not in (EMBEDDING, HEAD):
            raise VocabMoveError(f"The GGUF's {name} is a further embedding matrix, which cannot be moved.")


def check_weights(file: GGUFFile, moved: MovedFolder) -> None:
    """The moved embeddings were made for one body, so even a lightly tuned copy is refused."""
    same = list(body.compare(file, moved))
    if different := [name for name, agrees in same if not agrees]:
        raise moved.mismatch(f"it has the same tokens, but other weights, as in {different[0]}")
    layout, matrices = moved.model.layout, {}
    if moved.used_mean or (not same and not moved.changed_body and moved.method and moved.method.keeps_old):
        matrices[EMBEDDING] = layout.inputs[0]
    # An earlier export gave some tokens' first pieces their original rows in the head.
    was_silenced = moved.was_moved_before and SUPPRESSED in file.metadata
    if moved.used_mean and HEAD in file.tensors and not was_silenced:  # its rows would be copied too
        matrices[HEAD] = (layout.outputs or layout.inputs)[0]
    for name, key in matrices.items():
        tensor = file.tensors[name]
        suppressed = set(file.get(SUPPRESSED, ()))  # an earlier export may have replaced their rows
        pairs = [(was, now) for was, now in moved.new_ids.items() if was < len(tensor.data)]
        pairs = [pair for pair in pairs if pair[0] not in suppressed]
        old_ids, new_ids = np.array(pairs[:: max(len(pairs) // 1024, 1)], int).reshape(-1, 2).T
        rows = mapped(moved.model.stored[key])[new_ids]
        if pairs and not _agrees(Tensor(tensor.type, tensor.data[old_ids]), rows):
            raise moved.mismatch(f"it has the same tokens, but other rows for them in {name}")


def _first_difference(
    file: GGUFFile, vocabulary: Vocabulary, encoder: str, withheld: Collection[int] = ()
) -> str | None:
    """Added tokens are not compared, since converters respell them, or leave them out."""
    listed, types = file.get(KEYS.LIST), file.get(KEYS.TOKEN_TYPE, [])
    texts, added = token_texts(vocabulary, encoder), added_ids(vocabulary)
    for id in range(max(len(listed), len(vocabulary))):
        kind = types[id] if id < len(types) else None
        if id >= len(vocabulary):
            if kind == TokenType.NORMAL:
                return f"it has {len(listed):,} tokens, not {len(vocabulary):,}"
        elif id not in added:
            if id >= len(listed):
                return f"it has {len(listed):,} tokens, not {len(vocabulary):,}"
            is_plain = kind == TokenType.USER_DEFINED and listed[id] == vocabulary.tokens[id].replace(
                "▁", " "
            )
            is_hidden = listed[id] == terms.hide(texts[id], encoder)
            if not (is_spelling(listed[id], texts[id], encoder) or is_plain or is_hidden or id in withheld):
                return f"its token {id} is {listed[id]!r}, not {texts[id]!r}"
    return None


def _agrees(tensor: Tensor, values: np.ndarray) -> bool:
    """Whether the tensor is these values, but for the error of its type."""
    values = values.astype(np.float32)
    if tensor.shape != values.shape:
        return False
    error = np.linalg.norm(quants.dequantise(tensor.data, tensor.type) - values)
    return quants.is_rounding(float(error), values, tensor.type)
