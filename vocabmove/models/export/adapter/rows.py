"""An adapter's tensors with a vocabulary axis, rebuilt for the moved model.

What is carried over is the adapter's change to each row. The row beneath it is the moved model's, however
that was built or trained.
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.export.adapter.matching import MERGE
from vocabmove.models.export.adapter.reading import Adapter
from vocabmove.models.export.history import History

# The two factors of LoRA on each table: the one with an entry for each token, and the other.
FACTORS = {"input": ("lora_embedding_A", "lora_embedding_B"), "output": ("lora_B", "lora_A")}


class Rebuilder:
    """`find_original` is called only if the answer depends on the model before the move."""

    def __init__(self, adapter: Adapter, history: History, find_original: Callable[[], Checkpoint]) -> None:
        self.adapter, self.history, self.move = adapter, history, history.move
        self._find_original = find_original

    @cached_property
    def original(self) -> Checkpoint:
        return self._find_original()

    def rebuild(self, key: str) -> np.ndarray | None:
        """The tensor for the moved model, or None if it stays as it is."""
        name, values = self.adapter.names[key], self.adapter.tensors[key].read()
        match name.table, name.part:
            case None, _:
                return None
            case "input", "lora_embedding_B":
                self.require_width(key, values.shape[0], "input")
                return None
            case "output", "lora_A":
                self.require_width(key, values.shape[-1], "output")
                return None
            case "input", "lora_embedding_A":
                rebuilt = self._change(key, values.T).T
            case "output", "lora_B" | "lora_B.bias":
                rebuilt = self._change(key, values)
            case str(table), "weight" | "bias":
                rebuilt = self._saved_table(key, values, table)
            case str(table), "lora_magnitude_vector":
                rebuilt = self._magnitudes(key, values, table)
            case _:
                kind = self.adapter.config["peft_type"]
                raise VocabMoveError(f"{kind} on a token table ({name.module}) cannot be moved. {MERGE}")
        return rebuilt.astype(values.dtype)

    def trained_rows(self, values: np.ndarray, table: str, old_ids: list[int]) -> np.ndarray:
        """Whole rows of some surviving tokens, with whatever the move has since changed in them."""
        if self.history.rows_are_means:
            return values
        new_ids = [self.history.survivors[index] for index in old_ids]
        change = _table(self.history.model, table)[new_ids] - self._old_table(table)[old_ids]
        return (values.astype(np.float32) + change).astype(values.dtype)

    def require_width(self, key: str, width: int, table: str) -> None:
        model = self.history.model
        if width != (wanted := model.stored[_name_of(model, table)].shape[-1]):
            raise VocabMoveError(
                f"The adapter was made for another model: {key} is for rows of {width} numbers, and the "
                f"moved model's have {wanted}. {self.history.advice}"
            )

    def _change(self, key: str, values: np.ndarray) -> np.ndarray:
        """A new token takes what the adapter does to its pieces. A padding row takes nothing."""
        if len(values) not in (self.history.old_height, len(self.move.old)):
            raise VocabMoveError(
                f"The adapter's {key} has {len(values):,} rows, and the model had "
                f"{self.history.old_height:,} before the move. If tokens were added for its training, merge "
                f"it into its base model and move the result. {self.history.advice}"
            )
        model, table = self.history.model, self.adapter.names[key].table
        # A head that was built to write left to right raises a token where it raised its first piece.
        writes = table != "input" and model.kind == "causal" and not model.tied
        by_first = writes and self.history.record.get("method") in ("first-piece", "fitted", "distilled")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VocabMoveWarning)  # here a row of zeros means no change
            moved = self.move.apply(self._one_row_a_token(values), combine="first" if by_first else "mean")
        padding = np.zeros((model.layout.height - len(moved), *moved.shape[1:]), np.float32)
        return np.concatenate([moved, padding])

    def _saved_table(self, key: str, values: np.ndarray, table: str) -> np.ndarray:
        model, rows = self.history.model, self._change(key, values)
        if table == "bias" and not model.layout.biases:
            return rows
        if table != "bias":
            self.require_width(key, values.shape[-1], table)
        now = _table(model, table)
        if not self.history.rows_are_means:
            # In this order, a row that the move left alone stays exactly the adapter's.
            return rows + (now - self._change(key, self._old_table(table)))
        adapted = [index for index, sources in enumerate(self.move.sources) if sources]
        now[adapted] = rows[adapted]
        return now

    def _magnitudes(self, key: str, values: np.ndarray, table: str) -> np.ndarray:
        """DoRA divides by the length of the adapted weights, which the move changes. Keep the quotient.

        An embedding has a length for each column, across all tokens. A head has one for each token.
        """
        module, axis = self.adapter.names[key].module, int(table == "output")
        saved = self.adapter.key(module, "weight")
        per_token, other = (self._factor(module, part) for part in FACTORS[table])
        old_factor, shared = (
            self._float(name) if axis else self._float(name).T for name in (per_token, other)
        )
        shared *= self._scale(module, rank=len(shared))
        if saved:
            old, new = self._float(saved), self._saved_table(saved, self._float(saved), table)
        else:
            old, new = _table(self.original, table)[: len(old_factor)], _table(self.history.model, table)
        before = np.linalg.norm(old + old_factor @ shared, axis=axis)
        after = np.linalg.norm(new + self._change(per_token, old_factor) @ shared, axis=axis)
        quotient = np.divide(values.astype(np.float32), before, out=np.ones_like(before), where=before > 0)
        return after * (1 + self._change(key, quotient - 1) if axis else quotient)

    def _scale(self, module: str, rank: int) -> float:
        config = self.adapter.config
        patterns = (config.get("alpha_pattern") or {}).items()
        alphas = (alpha for pattern, alpha in patterns if re.match(rf"(.*\.)?({pattern})$", module))
        return next(alphas, config.get("lora_alpha", 8)) / (
            math.sqrt(rank) if config.get("use_rslora") else rank
        )

    def _factor(self, module: str, part: str) -> str:
        if key := self.adapter.key(module, part):
            return key
        raise VocabMoveError(f"The adapter lacks the {part} of {module}. Save it again.")

    def _float(self, key: str) -> np.ndarray:
        return self.adapter.tensors[key].read().astype(np.float32)

    def _old_table(self, table: str) -> np.ndarray:
        return self._one_row_a_token(_table(self.original, table))

    def _one_row_a_token(self, values: np.ndarray) -> np.ndarray:
        """Padding rows are left out, and a special token that had no row counts as the mean row."""
        rows = values[: len(self.move.old)].astype(np.float32)
        missing = len(self.move.old) - len(rows)
        return np.concatenate([rows, rows.mean(axis=0, keepdims=True).repeat(missing, axis=0)])


def _name_of(model: Checkpoint, table: str) -> str:
    layout = model.layout
    names = {"input": layout.inputs, "output": layout.outputs or layout.inputs, "bias": layout.biases}
    return names[table][0]


def _table(model: Checkpoint, table: str) -> np.ndarray:
    """The table as it is stored, with any padding rows."""
    values = model.tensor(_name_of(model, table)).astype(np.float32)
    return values.reshape(-1) if table == "bias" else values
