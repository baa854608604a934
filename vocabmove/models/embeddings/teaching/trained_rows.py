"""The numbers that train an input table: a change to each row, and one linear map that the rows share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.models.embeddings.teaching.descent import Rates
from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor


class TrainedRows:
    """Only the rows in `active` change, and `traits` has a line for each of them.

    Most tokens are too rare to be learned one by one in a short run, but built rows are wrong in like ways.
    The shared map, from a row's traits to its change, carries what common tokens teach to the rare ones.
    """

    def __init__(self, runner: Runner, table: np.ndarray, active: np.ndarray, traits: np.ndarray) -> None:
        import torch

        self.table, self.traits = runner.tensor(table), runner.tensor(traits)
        self.active = torch.from_numpy(active).to(runner.device)
        self.scale = float(self.table.std())
        self.own, self.map = (
            torch.zeros(height, table.shape[1], device=runner.device, requires_grad=True)
            for height in traits.shape
        )
        self._slots = torch.full((len(table),), -1, device=runner.device)
        self._slots[self.active] = torch.arange(len(active), device=runner.device)

    def rates(self, own_rate: float, map_rate: float, pace: float = 1) -> Rates:
        """Adam's steps are in units of the table's own spread."""
        return [{"params": [self.own], "lr": pace * own_rate}, {"params": [self.map], "lr": pace * map_rate}]

    def changes(self, slots: Tensor | slice = slice(None)) -> Tensor:
        return self.scale * (self.own[slots] + self.traits[slots] @ self.map)

    def rows(self, first: int = 0) -> Tensor:
        """The table as it stands, from a row that no active one comes before."""
        return self.table[first:].index_add(0, self.active - first, self.changes())

    @contextmanager
    def read_by(self, embedding: Any) -> Iterator[None]:
        """The layer gets a table of just each batch's rows, so that its own scaling still applies."""

        def look_up(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            used, places = inputs[0].unique(return_inverse=True)
            (trained,) = (self._slots[used] >= 0).nonzero(as_tuple=True)
            module.weight = self.table[used].index_add(0, trained, self.changes(self._slots[used[trained]]))
            return places

        weight = embedding.weight
        del embedding.weight
        try:
            with embedding.register_forward_pre_hook(look_up):
                yield
        finally:
            embedding.weight = weight


def standardised(rows: np.ndarray) -> np.ndarray:
    """Rows as traits: centred, and about one unit long."""
    centred = rows.astype(np.float32)
    centred -= centred.mean(axis=0)
    return centred / (centred.std() * np.sqrt(centred.shape[1]) + 1e-12)
