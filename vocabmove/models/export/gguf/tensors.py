"""A GGUF's embeddings and LM head, with the moved model's rows. A row that did not change keeps its bytes."""

from __future__ import annotations

import gguf
import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.export.gguf import head, quants
from vocabmove.models.export.gguf.files import ARCHITECTURE, BIAS, EMBEDDING, HEAD, GGUFFile, Tensor
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes

FALLBACK_TYPE = gguf.GGMLQuantizationType.Q8_0  # for a matrix whose own type cannot be written
# llama.cpp may round a row a little worse than it is rounded here, as when it weighs its errors.
SLACK = 1.25


def move_tensors(file: GGUFFile, moved: MovedFolder, hidden: set[int], notes: Notes) -> dict[str, Tensor]:
    """Neither the `hidden` tokens nor the read-only ones are to be written."""
    model, old, height = moved.model, file.tensors, file.tensors[EMBEDDING].shape[0]
    embeddings, unwritten = model.embeddings(), moved.read_only | hidden
    writes, wanted = model.kind in ("causal", "seq2seq"), {EMBEDDING: embeddings.input}
    is_untied = writes and embeddings.output is not None
    if HEAD not in old and head.is_always_tied(file):
        always = f"llama.cpp always ties the head for {file.get(ARCHITECTURE)}"
        if is_untied:
            raise VocabMoveError(
                f"The move untied the head, and {always}. Move the model again with keep_tied=True."
            )
        if hidden:
            wanted[EMBEDDING] = head.silenced(embeddings.input, hidden)
            notes.cautions.append(f"Since {always}, hidden tokens lose their embeddings. Send it no ids.")
        if moved.read_only:
            notes.cautions.append(f"Since {always}, only `command` keeps it from writing read-only tokens.")
    elif HEAD in old or is_untied or (writes and unwritten):
        wanted[HEAD] = embeddings.input if embeddings.output is None else embeddings.output
        if HEAD not in old:
            why = "The moved model's head is not tied" if is_untied else "Some tokens must not be written"
            notes.append(f"{why}, so the file gains {HEAD}.")
        if moved.read_only:
            notes.append(f"llama.cpp does not write the {len(moved.read_only):,} read-only tokens.")
    if BIAS in old:
        if embeddings.bias is None:
            raise moved.mismatch("its head has a bias")
        wanted[BIAS] = embeddings.bias[:, None]

    tensors = dict(old)
    for name, rows in wanted.items():
        before = old.get(name, old[EMBEDDING])
        before = Tensor(before.type, before.data.reshape(len(before.data), -1))
        if before.shape != (height, rows.shape[1]):
            raise moved.mismatch(f"its {name} has the shape {before.shape}")
        if name != EMBEDDING and unwritten:
            rows = head.with_old_first_pieces(rows, before, moved, hidden - moved.read_only)
            rows = head.silenced(rows, unwritten)
        after, built = _rebuild(before, rows, moved)
        tensors[name] = Tensor(after.type, after.data.reshape(-1)) if name == BIAS else after
        if after.type == before.type:
            notes.append(
                f"{name}: {len(rows) - built:,} rows keep their {after.type.name} bytes, "
                f"and {built:,} are new."
            )
        else:
            notes.cautions.append(
                f"{name} has {built:,} new rows, which cannot be written as {before.type.name}. "
                f"The whole matrix is now {after.type.name}, which is larger and more exact."
            )
    return tensors


def _rebuild(old: Tensor, rows: np.ndarray, moved: MovedFolder) -> tuple[Tensor, int]:
    """The new matrix, and how many of its rows could not be copied."""
    sources = np.array([ids[0] if len(ids) == 1 else -1 for ids in moved.move.sources])
    sources[sources >= len(old.data)] = -1
    data, copied = old.data[sources], np.zeros(len(rows), bool)
    # After an earlier move or calibration, the file may have the right tokens and older rows.
    if moved.used_mean and not moved.record.get("earlier"):
        copied[list(moved.new_ids.values())] = True
        copied &= sources >= 0
    writable = quants.can_write(old.type)
    for ids in quants.in_batches(np.flatnonzero(~copied)):
        values = rows[ids].astype(np.float32)
        if writable:
            fresh = quants.quantise(values, old.type)
            rounding = _errors(fresh, old.type, values)
        else:
            rounding = 2 * quants.usual_error(old.type) * np.linalg.norm(values, axis=1)
        # A method or a calibration may have changed a copied row. Its old bytes serve if they are as near.
        copied[ids] = (sources[ids] >= 0) & (_errors(data[ids], old.type, values) <= SLACK * rounding)
        if writable:
            data[ids] = np.where(copied[ids, None], data[ids], fresh)
    built = int((~copied).sum())
    if writable or not built:
        return Tensor(old.type, data), built
    batches = [quants.quantise(rows[ids], FALLBACK_TYPE) for ids in quants.in_batches(np.arange(len(rows)))]
    return Tensor(FALLBACK_TYPE, np.concatenate(batches)), built


def _errors(data: np.ndarray, kind: gguf.GGMLQuantizationType, values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(quants.dequantise(data, kind) - values, axis=1)
