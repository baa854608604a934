"""The folder that an export starts from: the moved model, its move, and the way back to the original."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, absolute
from vocabmove.core.move import move as plan_move
from vocabmove.core.move import starts_from
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.record import (
    MOVE,
    RECORD,
    changed_body,
    read_only_tokens,
    read_record,
    saved_move,
)
from vocabmove.models.checkpoint.weights import FLOATS, Stored
from vocabmove.models.embeddings.methods import recorded_method

ROWS_COMPARED, COLUMNS_COMPARED = 64, 512
FREEZE = "Move the model again with freeze_old=True, which leaves its body as it is."


class MovedFolder:
    """A model after its last move, with any calibration since. `subject` names the export in messages."""

    def __init__(self, path: PathLike, subject: str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise VocabMoveError(
                f"moved must be the result of move_model, or its folder, not a {type(path).__name__}."
            )
        self.model, self.subject = open_checkpoint(path), subject
        records = []
        record = read_record(self.model.files)
        while isinstance(record, dict):
            records.append(record)
            record = record.get("earlier")
        if not records:
            raise VocabMoveError(
                f"{path} has no {RECORD}, so it is not a moved model. Pass the folder that move_model wrote."
            )
        moves = [record for record in records if "calibration" not in record]
        vocabulary = self.model.vocabulary
        move = saved_move(self.model.files) if moves else plan_move(vocabulary, vocabulary)
        if move is None or move.new.tokens != vocabulary.tokens:
            raise VocabMoveError(
                f"The {MOVE} of {path} is missing, or does not lead to the folder's tokenizer. "
                "Move the model again."
            )
        self.move, self.old, self.new = move, move.old, move.new
        self.record: dict[str, Any] = moves[0] if moves else records[-1]
        self.records = records  # the latest first
        self.read_only = set(read_only_tokens(self.model.files))
        self.changed_body = changed_body(self.model.files)
        self.body_rank: int = sum(record.get("body", {}).get("rank", 0) for record in records)
        self.was_moved_before = len(moves) > 1
        self.original_name = str(self.record.get("source"))  # on the hub, or of its folder
        self.original_height: int = self.record.get("rows", {}).get("old", len(move.old))
        self.method = recorded_method(records[0])  # None once the embeddings have been calibrated
        # Then the embeddings follow from the move alone, and each surviving token has its old one.
        self.used_mean = bool(self.method and self.method.is_mean)
        has_own_head = self.model.kind == "causal" and not self.model.tied
        built_by = recorded_method(self.record)
        self.used_first_piece_head = has_own_head and bool(built_by and built_by.first_piece_head)

    @property
    def layers(self) -> int | None:
        """How many the model has, if its config says so by a usual name."""
        return self.model.text_config.get("num_hidden_layers") or self.model.text_config.get("n_layer")

    @cached_property
    def new_ids(self) -> dict[int, int]:
        """The new id of each old token that is still there, as itself or in its role."""
        old, new = self.old, self.new
        roles = sorted(old.roles.keys() & new.roles.keys(), key=lambda role: (role == "eos", role))
        ids = {old.roles[role]: new.roles[role] for role in roles}  # of a token's roles, the end counts most
        ids = {was: now for was, now in ids.items() if self.move.sources[now] == (was,)}
        for now, (sources, route) in enumerate(zip(self.move.sources, self.move.routes, strict=True)):
            if len(sources) == 1 and old.tokens[sources[0]] == new.tokens[now]:
                ids[sources[0]] = now
            elif len(sources) == 1 and (route == "copied" or sources[0] == now):  # or a slot that was renamed
                ids.setdefault(sources[0], now)
        return ids

    @cached_property
    def lost_special_tokens(self) -> list[str]:
        """The old special tokens that were renamed or left out."""
        named = [self.old.tokens[id] for id in sorted(self.old.fixed_ids) if self.old.pieces[id].role]
        return [token for token in named if token not in self.new.ids]

    def open_original(self, given: ModelSource) -> Checkpoint:
        """The hub name of the model that was moved stands for the revision and subfolder that were."""
        is_recorded = self.record.get("revision") and given == self.original_name
        where = {key: self.record.get(key) for key in ("revision", "subfolder") if is_recorded}
        original = open_checkpoint(given, tokenizer=self.old, **where)
        if not self._could_be_original(original):
            raise VocabMoveError(f"original= is not the model that was moved, {self.original_name!r}.")
        return original

    def find_original(self, hint: str) -> Checkpoint:
        """The model before the move: on the hub, in the folder `hint`, or beside the moved folder."""
        if self.record.get("revision"):
            return self.open_original(self.original_name)
        inside = Path(hint, self.record.get("subfolder", "")) if hint else ""
        for path in (inside, hint, self.model.files.folder.resolve().parent / self.original_name):
            found = open_if_local(path)
            if found and starts_from(self.move, found.vocabulary) and self._could_be_original(found):
                return found
        raise VocabMoveError(
            f"To keep both the {self.subject}'s changes to the embeddings and the move's, the model before "
            f"the move is needed, and it was not found. Its record calls it {self.original_name!r}. "
            "Pass it as original=."
        )

    def _could_be_original(self, other: Checkpoint) -> bool:
        """Whether it has every weight that the move is known to have left alone."""
        if other.layout.height != self.original_height or not self.shares_body_with(other):
            return False
        if not (self.method and self.method.keeps_old):
            return True
        kept = [(was, now) for was, now in self.new_ids.items() if was < self.original_height]
        kept = [(was, now) for was, now in kept if not self.old.pieces[was].role]
        old_ids, new_ids = np.array(kept[:: max(len(kept) // ROWS_COMPARED, 1)], int).reshape(-1, 2).T
        before, after = (mapped(model.stored[model.layout.inputs[0]]) for model in (other, self.model))
        return _are_close(before[old_ids], after[new_ids])

    def shares_body_with(self, other: Checkpoint) -> bool:
        """Whether some rows of each of the body's matrices are the other model's, but for our training."""
        # Some checkpoints give the whole body a prefix, such as `transformer.`, and some leave it out.
        theirs = {name.partition(".")[2]: tensor for name, tensor in other.stored.items()} | other.stored
        pairs = [
            (name, tensor, theirs.get(name) or theirs.get(name.partition(".")[2]))
            for name, tensor in self.model.stored.items()
            if len(tensor.shape) == 2 and tensor.dtype in FLOATS
            if name not in self.model.layout.names and "position" not in name
        ]
        same = [
            _is_same_matrix(mine, found, self.body_rank * (name in self.changed_body))
            for name, mine, found in pairs
            if found
        ]
        return all(same) and bool(same or not pairs)

    def check_not_an_input(self, output: PathLike, inputs: Iterable[Path]) -> None:
        """An earlier output may be replaced, but not while it is an input."""
        target = absolute(output)
        for path in (self.model.files.folder, *inputs):
            if path.resolve().is_relative_to(target):
                raise VocabMoveError(
                    f"Writing {output} would replace {path}, which is an input. Use another name."
                )
        if any(part.name.startswith("models--") and (part / "snapshots").is_dir() for part in target.parents):
            raise VocabMoveError(f"{output} is in a hub cache, which is never written. Use another name.")

    def mismatch(self, reason: str) -> VocabMoveError:
        """The refusal of an adapter or a GGUF that does not belong to the original model."""
        advice = f"Pass one that was made for {self.original_name!r}, the model that was moved."
        if self.was_moved_before:
            advice = (
                "This model was moved more than once, and its folder holds only the last move. Take it "
                f"through each folder in turn, with {self.original_name!r} just before this one."
            )
        return VocabMoveError(f"The {self.subject} was made for another model: {reason}. {advice}")


def mapped(tensor: Stored) -> np.ndarray:
    """Its values, of which only those that are used get read."""
    return np.memmap(tensor.path, tensor.float_type, "r", tensor.start, tensor.shape)


def compared_rows(height: int, rank: int = 0) -> np.ndarray:
    """From all over a matrix, which may be several that were fused."""
    return np.linspace(0, height - 1, min(ROWS_COMPARED + rank, height)).astype(int)


def norm_beyond_rank(difference: np.ndarray, rank: int) -> float:
    """How much of it no change of this rank can explain."""
    if rank and np.isfinite(difference).all():
        difference = np.linalg.svd(difference, compute_uv=False)[rank:]
    return float(np.linalg.norm(difference))


def _is_same_matrix(first: Stored, second: Stored, rank: int) -> bool:
    """But for a change of this rank."""
    if first.shape != second.shape:
        return False
    at = compared_rows(first.shape[0], rank)
    mine, theirs = (mapped(each)[at, :COLUMNS_COMPARED].astype(np.float32) for each in (first, second))
    if not rank:
        return _are_close(mine, theirs)
    return norm_beyond_rank(mine - theirs, rank) <= 2**-8 * float(np.linalg.norm(mine))


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """To half precision, since either model may be a copy in another type."""
    return first.shape == second.shape and np.allclose(
        first.astype(np.float32), second.astype(np.float32), rtol=2**-7, atol=1e-6
    )


def open_if_local(path: str | Path) -> Checkpoint | None:
    with suppress(VocabMoveError, OSError):  # such as a quantised copy, or a folder without its tokenizer
        if path and Path(path).is_dir():
            return open_checkpoint(path)
    return None
