"""A GGUF's token tables, with the moved model's rows. A row that did not change keeps its bytes."""

from __future__ import annotations

import re

import gguf
import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.export.gguf import quantising
from vocabmove.models.export.gguf.files import ARCHITECTURE, File, Tensor
from vocabmove.models.export.gguf.matching import EMBEDDING, of_another_model
from vocabmove.models.export.history import History

HEAD, BIAS = "output.weight", "output.bias"
STAND_IN = gguf.GGMLQuantizationType.Q8_0  # for a table whose own type cannot be written
ROWS_AT_A_TIME = 1024
# llama.cpp may round a row a little worse than it is rounded here, as when it weighs its errors.
SLACK = 1.25
_PER_TOKEN = re.compile(r"token_embd|embed_tokens|head|vocab|^output\.|d2t|tid2")


def new_tensors(file: File, history: History, notes: list[str], cautions: list[str]) -> dict[str, Tensor]:
    model, old = history.model, file.tensors
    height = old[EMBEDDING].shape[0]
    for name, tensor in old.items():
        is_table = len(tensor.shape) > 1 and tensor.shape[0] == height and _PER_TOKEN.search(name)
        if is_table and name not in (EMBEDDING, HEAD):
            raise VocabMoveError(f"The GGUF's {name} is a further token table, which cannot be moved.")

    tables = model.embeddings()
    wanted = {EMBEDDING: tables.input}
    if HEAD in old or (tables.output is not None and model.kind in ("causal", "seq2seq")):
        wanted[HEAD] = tables.input if tables.output is None else tables.output
    if HEAD in wanted and HEAD not in old:
        if file.architecture and gguf.MODEL_TENSOR.OUTPUT not in gguf.MODEL_TENSORS[file.architecture]:
            raise VocabMoveError(
                f"The move untied the head, and llama.cpp always ties it for {file.get(ARCHITECTURE)}. "
                "Move the model again with keep_tied=True."
            )
        notes.append(f"The moved model's head is not tied, so the file gains {HEAD}.")
    if BIAS in old:
        if tables.bias is None:
            raise of_another_model("its head has a bias", history)
        wanted[BIAS] = tables.bias[:, None]

    tensors = dict(old)
    for name, rows in wanted.items():
        before = old.get(name, old[EMBEDDING])
        before = Tensor(before.type, before.data.reshape(len(before.data), -1))
        if before.shape != (height, rows.shape[1]):
            raise of_another_model(f"its {name} has the shape {before.shape}", history)
        after, built = _rebuild(before, rows, history)
        tensors[name] = Tensor(after.type, after.data.reshape(-1)) if name == BIAS else after
        if after.type == before.type:
            notes.append(
                f"{name}: {len(rows) - built:,} rows keep their {after.type.name} bytes, "
                f"and {built:,} are new."
            )
        else:
            cautions.append(
                f"{name} has {built:,} new rows, which cannot be written as {before.type.name}. "
                f"The whole table is now {after.type.name}, which is larger and more exact."
            )
    return tensors


def _rebuild(old: Tensor, rows: np.ndarray, history: History) -> tuple[Tensor, int]:
    """The new table, and how many of its rows could not be copied."""
    sources = np.array([ids[0] if len(ids) == 1 else -1 for ids in history.move.sources])
    sources[sources >= len(old.data)] = -1
    data, copied = old.data[sources], np.zeros(len(rows), bool)
    # After an earlier move or calibration, the file may have the right tokens and older rows.
    if history.rows_are_means and not history.record.get("earlier"):
        copied[list(history.survivors.values())] = True
        copied &= sources >= 0
    writable = quantising.can_write(old.type)
    for ids in _in_batches(np.flatnonzero(~copied)):
        values = rows[ids].astype(np.float32)
        if writable:
            fresh = _quantise(values, old.type)
            rounding = _errors(fresh, old.type, values)
        else:
            rounding = 2 * quantising.usual_error(old.type) * np.linalg.norm(values, axis=1)
        # A method or a calibration may have changed a copied row. Its old bytes serve if they are as near.
        copied[ids] = (sources[ids] >= 0) & (_errors(data[ids], old.type, values) <= SLACK * rounding)
        if writable:
            data[ids] = np.where(copied[ids, None], data[ids], fresh)
    built = int((~copied).sum())
    if writable or not built:
        return Tensor(old.type, data), built
    batches = [_quantise(rows[ids], STAND_IN) for ids in _in_batches(np.arange(len(rows)))]
    return Tensor(STAND_IN, np.concatenate(batches)), built


def _quantise(values: np.ndarray, kind: gguf.GGMLQuantizationType) -> np.ndarray:
    with np.errstate(over="raise"):
        try:
            return quantising.quantise(values, kind)
        except FloatingPointError:
            raise VocabMoveError(
                f"A moved row is too large for {kind.name}. Use a BF16 or F32 GGUF."
            ) from None


def _errors(data: np.ndarray, kind: gguf.GGMLQuantizationType, values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(quantising.dequantise(data, kind) - values, axis=1)


def _in_batches(ids: np.ndarray) -> list[np.ndarray]:
    return [ids[at : at + ROWS_AT_A_TIME] for at in range(0, len(ids), ROWS_AT_A_TIME)]
