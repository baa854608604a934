"""An LM head under which llama.cpp does not write the tokens that it must not.

Not every build reads a file's list of suppressed tokens. So each gets the mean of the other rows. Its logit
is then the mean logit after any text, which is far below those that a sampler keeps.
"""

from __future__ import annotations

from collections.abc import Collection

import gguf
import numpy as np

from vocabmove.models.export.gguf import quants
from vocabmove.models.export.gguf.files import GGUFFile, Tensor
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.tokenizer.merges import merge_ranks, replay_merges


def is_always_tied(file: GGUFFile) -> bool:
    """Whether llama.cpp would ignore a head of its own."""
    return bool(file.architecture and gguf.MODEL_TENSOR.OUTPUT not in gguf.MODEL_TENSORS[file.architecture])


def silenced(rows: np.ndarray, ids: Collection[int]) -> np.ndarray:
    is_written = np.ones((len(rows), 1), bool)
    is_written[list(ids)] = False
    rows = rows.copy()
    rows[list(ids)] = rows.mean(axis=0, dtype=np.float32, where=is_written)
    return rows


def with_old_first_pieces(
    rows: np.ndarray, old: Tensor, moved: MovedFolder, ids: Collection[int]
) -> np.ndarray:
    """Training moves probability from a token's first piece to the token. These tokens give theirs back."""
    new, ranks = moved.new, merge_ranks(moved.new.backend)
    firsts = {new.ids.get(replay_merges(new.tokens[id], ranks)[0]) for id in ids}
    rows = rows.copy()
    for was, now in moved.new_ids.items():
        if now in firsts:
            rows[now] = quants.dequantise(old.data[was : was + 1], old.type)[0]
    return rows
