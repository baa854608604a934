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
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.record import MOVE, RECORD, read_record, saved_move
from vocabmove.models.checkpoint.weights import FLOATS
from vocabmove.models.embeddings.methods import recorded_method

TENSORS_COMPARED = 12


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
        return self.model.config.get("num_hidden_layers") or self.model.config.get("n_layer")

    @cached_property
    def new_ids(self) -> dict[int, int]:
        """The new id of each old token that is still there, as itself or in its role."""
        old, new = self.old, self.new
        ids = {old.roles[role]: new.roles[role] for role in old.roles if role in new.roles}
        ids = {was: now for was, now in ids.items() if self.move.sources[now] == (was,)}
        for now, (sources, route) in enumerate(zip(self.move.sources, self.move.routes, strict=True)):
            if len(sources) == 1 and old.tokens[sources[0]] == new.tokens[now]:
                ids[sources[0]] = now
            elif len(sources) == 1 and (route == "copied" or sources[0] == now):  # or a slot that was renamed
                ids.setdefault(sources[0], now)
        return ids

    def open_original(self, given: ModelSource) -> Checkpoint:
        original = open_checkpoint(given, tokenizer=self.old)
        if original.layout.height != self.original_height or not self.shares_body_with(original):
            raise VocabMoveError(f"original= is not the model that was moved, {self.original_name!r}.")
        return original

    def find_original(self, hint: str) -> Checkpoint:
        """The model before the move: on the hub, in the folder `hint`, or beside the moved folder."""
        if revision := self.record.get("revision"):
            return open_checkpoint(self.original_name, revision=revision, tokenizer=self.old)
        for path in (hint, self.model.files.folder.resolve().parent / self.original_name):
            found = open_if_local(path)
            if found and found.vocabulary.tokens == self.old.tokens and self.shares_body_with(found):
                return found
        raise VocabMoveError(
            f"To keep both the {self.subject}'s changes to the embeddings and the move's, the model before "
            f"the move is needed, and it was not found. Its record calls it {self.original_name!r}. "
            "Pass it as original=."
        )

    def shares_body_with(self, other: Checkpoint) -> bool:
        """Whether a sample of the weights that no move touches is the other model's, to half precision."""
        mine, theirs = self.model.stored, other.stored
        names = [
            name
            for name in sorted(mine.keys() & theirs.keys() - {*self.model.layout.names})
            if len(mine[name].shape) == 2 and mine[name].dtype in FLOATS and "position" not in name
        ]
        for name in names[:: max(len(names) // TENSORS_COMPARED, 1)]:
            first, second = (side[name].read()[:64].astype(np.float32) for side in (mine, theirs))
            if mine[name].shape != theirs[name].shape or not np.allclose(
                first, second, rtol=2**-7, atol=1e-6
            ):
                return False
        return True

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


def open_if_local(path: str | Path) -> Checkpoint | None:
    with suppress(VocabMoveError, OSError):  # such as a quantised copy, or a folder without its tokenizer
        if path and Path(path).is_dir():
            return open_checkpoint(path)
    return None
