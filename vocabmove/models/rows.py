"""The row methods: from a model's tables and a move to the tables of the new vocabulary."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.errors import require_choice
from vocabmove.models.tables import Rows, Tables

if TYPE_CHECKING:
    from vocabmove.models.source import Source
    from vocabmove.moving import Move

METHODS = ("auto", "noise", "text-mean", "mean")


def build_rows(
    source: Source,
    move: Move,
    *,
    method: str,
    corpus: Iterable[str] | None = None,
    donor: Any = None,
    keep_tied: bool = False,
    seed: int = 0,
) -> Rows:
    from vocabmove import moving

    require_choice("method", method, METHODS)
    old = source.tables()
    if method == "text-mean":
        move = moving.move(move.old, move.new, via="text")
    random = np.random.default_rng(seed)

    def build(table: np.ndarray) -> np.ndarray:
        if method != "noise":
            return move.apply(table)
        values = table.astype(np.float32)
        return random.normal(values.mean(0), values.std(0), (len(move.new), *table.shape[1:])).astype(np.float32)

    output, bias = (None if table is None else build(table) for table in (old.output, old.bias))
    return Rows(Tables(build(old.input), output, bias), "mean" if method == "auto" else method)
