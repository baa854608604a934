"""Validating states of the tables, and keeping the best."""

import math

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import head_of
from vocabmove.models.tuning.objectives import Objective


class Keeper:
    """`best` holds the tables with the lowest validation loss so far, in the dtypes that are stored."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.best = self._stored = objective.runner.source.embeddings()
        objective.runner.use(self.best)
        self.history = [(0, objective.validate())]
        if not math.isfinite(self.history[0][1]):
            raise VocabMoveError("The model's loss is not a finite number. Check its weights for NaN.")

    def check(self, tables: Embeddings, spent: int) -> None:
        """Validate the tables, rounded as they would be written."""
        stored = self._stored
        with np.errstate(over="ignore"):  # an overflow makes the loss infinite
            rounded = Embeddings(
                tables.input.astype(stored.input.dtype),
                None if tables.output is None else tables.output.astype(head_of(stored).dtype),
                None if tables.bias is None or stored.bias is None else tables.bias.astype(stored.bias.dtype),
            )
        self.objective.runner.use(rounded)
        loss = self.objective.validate()
        if loss < min(earlier for _, earlier in self.history):
            self.best = rounded
        if math.isfinite(loss):
            self.history.append((spent, loss))
