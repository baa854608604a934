"""A moved model's folder, and what its record and saved move say about the model before it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, absolute
from vocabmove.core import move as moving
from vocabmove.models.checkpoint.read import Checkpoint, open_checkpoint
from vocabmove.models.checkpoint.record import MOVE, RECORD, read_record, saved_move
from vocabmove.models.checkpoint.weights import FLOATS

MEANS = ("mean", "text-mean")
TENSORS_COMPARED = 12


class History:
    """The last move of a model, with any calibration since."""

    def __init__(self, moved: PathLike) -> None:
        if not isinstance(moved, str | os.PathLike):
            raise VocabMoveError(
                f"moved must be the result of move_model, or its folder, not a {type(moved).__name__}."
            )
        self.model = open_checkpoint(moved)
        records = []
        record = read_record(self.model.files)
        while isinstance(record, dict):
            records.append(record)
            record = record.get("earlier")
        if not records:
            raise VocabMoveError(
                f"{moved} has no {RECORD}, so it is not a moved model. Pass the folder that move_model wrote."
            )
        moves = [record for record in records if "calibration" not in record]
        self.record: dict[str, Any] = moves[0] if moves else records[-1]
        self.was_moved_before = len(moves) > 1
        # How the rows that are there now were built, or None once they have been trained.
        self.method: str | None = records[0].get("method")
        vocabulary = self.model.vocabulary
        move = saved_move(self.model.files) if moves else moving.move(vocabulary, vocabulary)
        if move is None or move.new.tokens != vocabulary.tokens:
            raise VocabMoveError(
                f"The {MOVE} of {moved} is missing, or does not lead to the folder's tokenizer. "
                "Move the model again."
            )
        self.move = move

    @property
    def rows_are_means(self) -> bool:
        """Whether the tables follow from the move alone, so that each surviving token has its old row."""
        return self.method in MEANS

    @property
    def source(self) -> str:
        """The hub name of the model before the move, or the name of its folder."""
        return str(self.record.get("source"))

    @property
    def depth(self) -> int | None:
        """How many layers the model has, if its config says so by a usual name."""
        return self.model.config.get("num_hidden_layers") or self.model.config.get("n_layer")

    @property
    def old_height(self) -> int:
        return self.record.get("rows", {}).get("old", len(self.move.old))

    @property
    def advice(self) -> str:
        """The next step, for a refusal of something that was made for another vocabulary."""
        if self.was_moved_before:
            return (
                "This model was moved more than once, and its folder holds only the last move. Carry it "
                f"through each folder in turn, with {self.source!r} just before this one."
            )
        return f"Pass one that was made for {self.source!r}, the model that was moved."

    @cached_property
    def survivors(self) -> dict[int, int]:
        """The new id of each old token that is still there, as itself or in its role."""
        old, new = self.move.old, self.move.new
        found = {old.roles[role]: new.roles[role] for role in old.roles if role in new.roles}
        found = {was: now for was, now in found.items() if self.move.sources[now] == (was,)}
        for now, (rows, route) in enumerate(zip(self.move.sources, self.move.routes, strict=True)):
            if len(rows) == 1 and old.tokens[rows[0]] == new.tokens[now]:
                found[rows[0]] = now
            elif len(rows) == 1 and (route == "copied" or rows[0] == now):  # or a slot that was renamed
                found.setdefault(rows[0], now)
        return found

    def shares_body_with(self, other: Checkpoint) -> bool:
        """Whether a sample of the weights that no move touches is the same in the other model."""
        mine, theirs = self.model.stored, other.stored
        names = [
            name
            for name in sorted(mine.keys() & theirs.keys() - {*self.model.layout.names})
            if len(mine[name].shape) == 2 and mine[name].dtype in FLOATS and "position" not in name
        ]
        return all(
            mine[name].shape == theirs[name].shape
            and is_rounding(mine[name].read()[:64], theirs[name].read()[:64])
            for name in names[:: max(len(names) // TENSORS_COMPARED, 1)]
        )

    def refuse_to_replace(self, output: PathLike, inputs: Iterable[Path]) -> None:
        """An earlier output may be replaced, but not while it is an input."""
        target = absolute(output)
        for path in (self.model.files.folder, *inputs):
            if path.resolve().is_relative_to(target):
                raise VocabMoveError(
                    f"Writing {output} would replace {path}, which is an input. Use another name."
                )
        if any(part.name.startswith("models--") and (part / "snapshots").is_dir() for part in target.parents):
            raise VocabMoveError(f"{output} is in a hub cache, which is never written. Use another name.")


def is_rounding(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays differ by no more than a cast to half precision would make them."""
    return np.allclose(first.astype(np.float32), second.astype(np.float32), rtol=2**-7, atol=1e-6)
