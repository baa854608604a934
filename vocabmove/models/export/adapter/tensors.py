"""An adapter's tensors with a vocabulary axis, rebuilt for the moved model.

What moves is the adapter's change to each embedding. The embedding beneath it is the moved model's, however
that was built or trained.
"""

from __future__ import annotations

import math
import re
import warnings
from functools import cached_property

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.export.adapter.files import Adapter
from vocabmove.models.export.moved_folder import MovedFolder

# The two factors of LoRA on each matrix: the one with an entry for each token, and the other.
FACTORS = {"input": ("lora_embedding_A", "lora_embedding_B"), "output": ("lora_B", "lora_A")}


class TensorMover:
    def __init__(self, adapter: Adapter, moved: MovedFolder, original: Checkpoint | None) -> None:
        self.adapter, self.moved, self._given = adapter, moved, original

    @cached_property
    def original(self) -> Checkpoint:
        """Looked for only when a result depends on it, since that may take a download."""
        return self._given or self.moved.find_original(self.adapter.base)

    def move_all(self) -> dict[str, np.ndarray]:
        """Each tensor that has an entry for every token, or that depends on one."""
        tensors = {}
        for key, (module, part, matrix) in self.adapter.keys.items():
            match matrix, part:
                case "input", "lora_embedding_A":
                    values = self._move_rows(self._read(key).T, "input").T
                case "output", "lora_B" | "lora_B.bias":
                    values = self._move_rows(self._read(key), "output")
                case str(name), "weight" | "bias":
                    values = self._whole_matrix(self._read(key), name)
                case str(name), "lora_magnitude_vector":
                    values = self._dora_magnitudes(self._read(key), module, name)
                case _:
                    continue
            tensors[key] = values.astype(self.adapter.tensors[key].float_type)
        return tensors

    def whole_rows(self, values: np.ndarray, matrix: str, old_ids: list[int]) -> tuple[list[int], np.ndarray]:
        """The new ids that come from these old tokens, and their embeddings as the adapter has them."""
        moved, trained = self.moved, set(old_ids)
        kept = {moved.new_ids[id]: at for at, id in enumerate(old_ids) if id in moved.new_ids}
        sources = enumerate(moved.move.sources)
        built = [id for id, pieces in sources if id not in kept and not trained.isdisjoint(pieces)]
        if moved.used_mean and not built:
            return list(kept), values[list(kept.values())]
        before, now = self._unpadded(_matrix(self.original, matrix)), _matrix(moved.model, matrix)
        change = np.zeros_like(before)
        change[old_ids] = values.astype(np.float32) - before[old_ids]
        # In this order, a row that the move left alone stays exactly the adapter's.
        at = list(kept.values())
        survivors = values[at].astype(np.float32) + (now[list(kept)] - before[old_ids][at])
        others = now[built] + self._move_rows(change, matrix)[built]
        return [*kept, *built], np.concatenate([survivors, others]).astype(values.dtype)

    def _move_rows(self, values: np.ndarray, matrix: str) -> np.ndarray:
        """A new token takes what the adapter does to its pieces. A padding row takes nothing."""
        # A head that was built to write left to right raises a token where it raised its first piece.
        by_first = matrix != "input" and self.moved.used_first_piece_head
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VocabMoveWarning)  # here a row of zeros means no change
            rows = self.moved.move.apply(self._unpadded(values), combine="first" if by_first else "mean")
        padding = np.zeros((self.moved.model.layout.height - len(rows), *rows.shape[1:]), np.float32)
        return np.concatenate([rows, padding])

    def _whole_matrix(self, values: np.ndarray, matrix: str) -> np.ndarray:
        """A saved copy's difference from the original's is added to the moved model's."""
        rows = self._move_rows(values, matrix)
        if matrix == "bias" and not self.moved.model.layout.biases:
            return rows
        now = _matrix(self.moved.model, matrix)
        if not self.moved.used_mean:
            # In this order, a row that the move left alone stays exactly the adapter's.
            return rows + (now - self._move_rows(_matrix(self.original, matrix), matrix))
        adapted = [id for id, sources in enumerate(self.moved.move.sources) if sources]
        now[adapted] = rows[adapted]
        return now

    def _dora_magnitudes(self, magnitudes: np.ndarray, module: str, matrix: str) -> np.ndarray:
        """DoRA divides by the norm of the adapted weights, which the move changes. Keep the quotient.

        The embeddings have a norm for each column, across all tokens. The LM head has one for each token.
        """
        axis = int(matrix == "output")
        per_token, shared = (self._factor(module, part) for part in FACTORS[matrix])
        if matrix == "input":
            per_token, shared = per_token.T, shared.T
        shared *= self._lora_scale(module, rank=len(shared))
        if saved := self.adapter.find(module, "weight"):
            old = self._read(saved)
            new = self._whole_matrix(old, matrix)
        else:
            old, new = _matrix(self.original, matrix)[: len(per_token)], _matrix(self.moved.model, matrix)
        before = np.linalg.norm(old + per_token @ shared, axis=axis)
        after = np.linalg.norm(new + self._move_rows(per_token, matrix) @ shared, axis=axis)
        quotient = np.divide(magnitudes, before, out=np.ones_like(before), where=before > 0)
        return after * (1 + self._move_rows(quotient - 1, matrix) if axis else quotient)

    def _lora_scale(self, module: str, rank: int) -> float:
        config = self.adapter.config
        patterns = (config.get("alpha_pattern") or {}).items()
        alphas = (alpha for pattern, alpha in patterns if re.match(rf"(.*\.)?({pattern})$", module))
        alpha = next(alphas, config.get("lora_alpha", 8))
        return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)

    def _factor(self, module: str, part: str) -> np.ndarray:
        if key := self.adapter.find(module, part):
            return self._read(key)
        raise VocabMoveError(f"The adapter lacks the {part} of {module}. Save it again.")

    def _read(self, key: str) -> np.ndarray:
        return self.adapter.tensors[key].read().astype(np.float32)

    def _unpadded(self, values: np.ndarray) -> np.ndarray:
        """One row for each old token. A special token that had none counts as the mean row."""
        rows = values[: len(self.moved.old)]
        missing = len(self.moved.old) - len(rows)
        return np.concatenate([rows, rows.mean(axis=0, keepdims=True).repeat(missing, axis=0)])


def matrix_name(model: Checkpoint, matrix: str) -> str:
    layout = model.layout
    return {"input": layout.inputs, "output": layout.outputs or layout.inputs, "bias": layout.biases}[matrix][
        0
    ]


def _matrix(model: Checkpoint, matrix: str) -> np.ndarray:
    """As it is stored, with any padding rows."""
    values = model.tensor(matrix_name(model, matrix)).astype(np.float32)
    return values.reshape(-1) if matrix == "bias" else values
