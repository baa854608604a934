"""The numbers that calibration trains: a change to each input row, and one linear map that all rows share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.running.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor

# Adam's step sizes. Those for rows are in units of the table's own spread.
ROW_RATE = 0.03
MAP_RATE = 0.01
BIAS_RATE = 0.02
# In a tied head every row gets a tiny gradient at every step, which Adam must not blow up to a full step.
TIED_ROWS = {"lr": 0.01, "eps": 1e-4}


class Adjustment:
    """Hooks itself into a runner. Only the rows in `active` change.

    Most tokens are too rare to be learned one by one in a short run, but built rows are wrong in like ways.
    The shared map, from a row's traits to its change, carries what common tokens teach to the rare ones.
    """

    def __init__(self, runner: Runner, start: Tables, active: np.ndarray, built: np.ndarray) -> None:
        import torch

        self.runner, self.start, self.active = runner, start, active
        rows = start.input[active].astype(np.float32)
        self.scale = float(rows.std())
        self.is_tied = runner.head is not None and start.output is None
        # A tied head needs every row at every step, which the shared map would make slow.
        traits = np.zeros((len(rows), 0)) if self.is_tied else _traits(start, active, built[active])
        slots = np.full(len(start.input), len(active))  # the last slot is for the rows that stay
        slots[active] = np.arange(len(active))
        self.slots = torch.from_numpy(slots).to(runner.device)
        self.traits = runner.tensor(np.pad(traits, ((0, 1), (0, 0))))
        self.table = runner.tensor(start.input)
        self.rows, self.map, self.bias = (
            torch.zeros(shape, device=runner.device, requires_grad=True)
            for shape in ((len(active) + 1, rows.shape[1]), (traits.shape[1], rows.shape[1]), len(active))
        )
        rates = ((self.rows, ROW_RATE), (self.map, MAP_RATE), (self.bias, BIAS_RATE))
        self.groups = [{"params": [values], "lr": rate} for values, rate in rates]
        if self.is_tied:
            self.groups[0] |= TIED_ROWS

    def __enter__(self) -> None:
        self.runner.use(self.start)
        del self.runner.embedding.weight
        self._hooks = [self.runner.embedding.register_forward_pre_hook(self._look_up)]
        if self.is_tied:
            assert self.runner.head is not None
            self._hooks.append(self.runner.head.register_forward_hook(self._add_to_logits))

    def __exit__(self, *error: object) -> None:
        for hook in self._hooks:
            hook.remove()

    def tables(self) -> Tables:
        rows = self.start.input.astype(np.float32)
        rows[self.active] += self._changes(self.slots[self.active]).detach().cpu().numpy()
        bias = None if self.start.bias is None else self.start.bias.astype(np.float32)
        if bias is not None:
            bias[self.active] += self.bias.detach().cpu().numpy()
        return Tables(rows, self.start.output, bias)

    def _changes(self, slots: Tensor) -> Tensor:
        from torch.nn.functional import embedding

        own = embedding(slots, self.rows, padding_idx=len(self.active))
        return self.scale * (own + self.traits[slots] @ self.map)

    def _look_up(self, module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        """Give the layer a table of just this batch's rows, so that its own scaling still applies."""
        used, places = inputs[0].unique(return_inverse=True)
        module.weight = self.table[used] + self._changes(self.slots[used])
        return places

    def _add_to_logits(self, _: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
        extra = self.scale * inputs[0] @ self.rows[:-1].T
        if self.start.bias is not None:
            extra = extra + self.bias
        return logits.index_add(-1, self.slots.new_tensor(self.active), extra)


def _traits(start: Tables, active: np.ndarray, built: np.ndarray) -> np.ndarray:
    """Each input row; for a built token, also that row again and its output row (its first piece's)."""

    def standardised(table: np.ndarray) -> np.ndarray:
        centred = table[active].astype(np.float32)
        centred -= centred.mean(axis=0)
        return centred / (centred.std() * np.sqrt(centred.shape[1]) + 1e-12)

    tables = [standardised(table) for table in (start.input, start.output) if table is not None]
    return np.column_stack([tables[0], *(table * built[:, None] for table in tables if built.any())])
