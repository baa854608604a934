"""What a move does to a vocabulary, in the terms on which the choice of lessons depends."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings

# An extension this small is not worth a second table: a share of the old rows, or so many rows.
SMALL_SHARE, SMALL_ROWS = 0.005, 16


@dataclass(frozen=True)
class Change:
    move: Move

    @cached_property
    def built(self) -> np.ndarray:
        """The new ids whose rows are not just one old row. Special tokens are left out."""
        move = self.move
        return np.flatnonzero(
            [
                route != "copied" and not piece.role
                for route, piece in zip(move.routes, move.new.pieces, strict=True)
            ]
        )

    @cached_property
    def taught(self) -> np.ndarray:
        """The built ids that the user did not choose rows for."""
        return self.built[~np.isin(self.built, list(self.move.overridden))]

    @cached_property
    def copies(self) -> np.ndarray:
        """For each old id, the new id that has its row, or -1 if the token was lost."""
        found = np.full(len(self.move.old), -1)
        for id in reversed(np.delete(np.arange(len(self.move.new)), self.built)):
            if len(self.move.sources[id]) == 1:
                found[self.move.sources[id][0]] = id
        return found

    @cached_property
    def kept_share(self) -> float:
        return float(np.mean(self.copies >= 0))

    @property
    def replaces(self) -> bool:
        """With most old tokens gone, the old domain is given up, and every row may suit the corpus."""
        return self.kept_share < 0.5

    @property
    def is_small(self) -> bool:
        return len(self.taught) <= max(SMALL_SHARE * len(self.move.old), SMALL_ROWS)

    def pieces_at(self, place: int) -> np.ndarray:
        """For each new token, the first (0) or the last (-1) of its old ids, and 0 if it has none."""
        return np.array([rows[place] if rows else 0 for rows in self.move.sources])

    def fixed(self, *, freeze_old: bool) -> np.ndarray:
        """The new ids whose rows no method may change."""
        is_fixed = np.full(len(self.move.new), freeze_old)
        is_fixed[self.built] = False
        is_fixed[list(self.move.overridden)] = True
        return np.flatnonzero(is_fixed)


def with_rows_from(tables: Embeddings, source: Embeddings, ids: np.ndarray) -> Embeddings:
    """The tables, with the rows of those ids put back as `source` has them."""

    def mixed(table: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        rows = table.copy()
        rows[ids] = theirs[ids]
        return rows

    return Embeddings(
        mixed(tables.input, source.input),
        None if tables.output is None else mixed(tables.output, head_of(source)),
        None if tables.bias is None or source.bias is None else mixed(tables.bias, source.bias),
    )


def head_of(tables: Embeddings) -> np.ndarray:
    return tables.input if tables.output is None else tables.output
