"""The matrices of a GGUF's body: whether they are the original's, and those that training changed.

The gguf package knows their names, but not how a converter rearranged each one. That is found by trying.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import gguf
import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.layouts import text_name
from vocabmove.models.checkpoint.weights import FLOATS, Stored
from vocabmove.models.export.gguf import quants
from vocabmove.models.export.gguf.files import GGUFFile, Tensor
from vocabmove.models.export.moved_folder import (
    COLUMNS_COMPARED,
    FREEZE,
    MovedFolder,
    compared_rows,
    mapped,
    norm_beyond_rank,
)
from vocabmove.models.export.notes import Notes

# The matrices that every converter leaves as they are, and those whose rows it may reorder, split or fuse.
_PLAIN = re.compile(r"\.(attn_(v|output|o)|ffn_(up|gate|down)|ssm_in|channel_mix_key)\.weight$")
_REARRANGED = re.compile(r"\.(attn_(q|k|qkv)|ffn_(up|gate|down)_(exps|shexp)|ffn_gate_inp)\.weight$")
_EXPERT = re.compile(r"(?<=\.experts)\.(\d+)(?=\.)")
_REQUANTISE = "Pass an F16 or BF16 GGUF of the original, and run llama-quantize on the result"


class Layout(NamedTuple):
    """How a converter arranged a checkpoint's matrix."""

    transposed: bool  # as GPT-2's are
    order: np.ndarray  # of its rows

    def rows(self, stored: Stored, at: np.ndarray, columns: int | None = None) -> np.ndarray:
        values = mapped(stored).T if self.transposed else mapped(stored)
        return values[self.order[at], :columns].astype(np.float32)


def compare(file: GGUFFile, moved: MovedFolder) -> Iterator[tuple[str, bool]]:
    """Whether each matrix that training left alone is the folder's."""
    for key, name, tensor in _counterparts(file, moved):
        stored = moved.model.stored[key]
        if key in moved.changed_body:
            continue
        if _PLAIN.search(name):
            yield name, _find_layout(file, name, tensor, stored) is not None
        elif _REARRANGED.search(name) and tensor.shape in (stored.shape, stored.shape[::-1]):
            yield name, bool(_find_layout(file, name, tensor, stored)) or _has_same_rows(tensor, stored)


def move_body(file: GGUFFile, moved: MovedFolder, notes: Notes) -> dict[str, Callable[[], np.ndarray]]:
    """A function that makes each changed matrix, so that only one is in memory at a time."""
    if not moved.changed_body:
        return {}
    found = {key: (name, tensor) for key, name, tensor in _counterparts(file, moved)}
    makers: dict[str, Callable[[], np.ndarray]] = {}
    for key in sorted(moved.changed_body):
        stored, (name, tensor) = moved.model.stored[key], found.get(key, ("", None))
        # A file may hold DeepSeek's attn_kv_b both whole and split.
        if tensor is None or _EXPERT.search(key) or "attn_kv_b" in name:
            raise VocabMoveError(f"Training changed {key}, which is not one matrix of the GGUF. {FREEZE}")
        layout = _find_layout(file, name, tensor, stored, moved.body_rank)
        if layout is None:
            raise VocabMoveError(
                f"Training changed {key}, and the GGUF's {name} is not the original's in any layout that is "
                f"known here. Pass a GGUF of {moved.original_name!r}. If this is one: {FREEZE}"
            )
        if not quants.can_write(tensor.type):
            raise VocabMoveError(
                f"Training changed {name}, which cannot be written as {tensor.type.name}. {_REQUANTISE}."
            )
        makers[name] = partial(_quantised, stored, layout, tensor.type)
    kinds = sorted({file.tensors[name].type.name for name in makers})
    notes.append(f"Training changed {len(makers):,} matrices of the body. They stay {', '.join(kinds)}.")
    if any(key.startswith("quantize.imatrix") for key in file.metadata):
        notes.cautions.append(f"The changed matrices lose the file's importance matrix. {_REQUANTISE}.")
    elif any(kind.endswith("_K") for kind in kinds):
        notes.append(
            f"Their rounding error is up to a tenth above llama.cpp's. To avoid that: {_REQUANTISE}."
        )
    return makers


def _quantised(stored: Stored, layout: Layout, kind: gguf.GGMLQuantizationType) -> np.ndarray:
    """From the folder's weights. Added to the file's, a change smaller than a step would be rounded away."""
    batches = quants.in_batches(np.arange(len(layout.order)))
    return np.concatenate([quants.quantise(layout.rows(stored, at), kind) for at in batches])


def _counterparts(file: GGUFFile, moved: MovedFolder) -> Iterator[tuple[str, str, Tensor]]:
    """Each matrix's name in the folder and in the file, and the file's. A mixture's experts are stacked."""
    if file.architecture is None:
        return
    layers = file.get(file.architecture_key(gguf.Keys.LLM.BLOCK_COUNT), 0)
    names = gguf.get_tensor_name_map(file.architecture, layers)
    for key, stored in moved.model.stored.items():
        bare, expert = _EXPERT.sub("", text_name(key)), _EXPERT.search(key)
        prefixed = (bare, bare.partition(".")[2], f"transformer.{bare}", f"model.{bare}")
        name = next(filter(None, (names.get_name(each, try_suffixes=[".weight"]) for each in prefixed)), "")
        if name not in file.tensors or stored.dtype not in FLOATS:
            continue
        tensor = file.tensors[name]
        if expert and int(expert[1]) < len(tensor.data):
            tensor = Tensor(tensor.type, tensor.data[int(expert[1])])
        if len(stored.shape) == len(tensor.shape) == 2:
            yield key, name, tensor


def _find_layout(file: GGUFFile, name: str, tensor: Tensor, stored: Stored, rank: int = 0) -> Layout | None:
    """The one in which the file has this matrix, but for its type's error and a change of this rank."""
    at = compared_rows(len(tensor.data), rank)
    sample = quants.dequantise(tensor.data[at], tensor.type)[:, :COLUMNS_COMPARED]
    layouts = [
        Layout(transposed, order)
        for transposed, shape in ((False, stored.shape), (True, stored.shape[::-1]))
        if shape == tensor.shape
        for order in _row_orders(file, name, shape[0])
    ]
    if not layouts:
        return None
    best = min(layouts, key=lambda each: np.linalg.norm(each.rows(stored, at, COLUMNS_COMPARED) - sample))
    values = best.rows(stored, at, COLUMNS_COMPARED)
    return best if quants.is_rounding(norm_beyond_rank(values - sample, rank), values, tensor.type) else None


def _row_orders(file: GGUFFile, name: str, height: int) -> Iterator[np.ndarray]:
    rows = np.arange(height)
    yield rows
    keys = (gguf.Keys.Attention.HEAD_COUNT, gguf.Keys.Attention.HEAD_COUNT_KV)
    for heads in {int(count) for key in keys for count in np.ravel(file.get(file.architecture_key(key), ()))}:
        if heads and height % (2 * heads) == 0 and re.search(r"\.attn_[qk]\.", name):
            # llama.cpp rotates neighbours, and transformers halves.
            yield rows.reshape(heads, 2, -1).swapaxes(1, 2).ravel()
        if heads and height % (3 * heads) == 0 and ".attn_qkv." in name:
            # GPT-NeoX and BLOOM store each head's queries, keys and values together.
            yield rows.reshape(heads, 3, -1).swapaxes(0, 1).ravel()


def _has_same_rows(tensor: Tensor, stored: Stored) -> bool:
    """In an order that is not known here. Their sum is the same in any."""
    if tensor.shape != stored.shape:
        return False
    sums = mapped(stored).astype(np.float32).sum(axis=0)
    error = np.linalg.norm(quants.dequantise(tensor.data, tensor.type).sum(axis=0) - sums)
    return quants.is_rounding(float(error), sums, tensor.type)
