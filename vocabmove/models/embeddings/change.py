"""What a move does to a vocabulary, in the terms on which its training depends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings

# An extension this small is not worth untying the head: a share of the old tokens, or so many tokens.
SMALL_SHARE, SMALL_ROWS = 0.005, 16


@dataclass(frozen=True)
class Change:
    move: Move

    @cached_property
    def built(self) -> np.ndarray:
        """The new ids whose embedding is not a copy of an old one. Special tokens are left out."""
        move = self.move
        return np.flatnonzero(
            [
                route != "copied" and not piece.role
                for route, piece in zip(move.routes, move.new.pieces, strict=True)
            ]
        )

    @cached_property
    def trainable(self) -> np.ndarray:
        """The built ids that the user did not choose an embedding for."""
        return self.built[~np.isin(self.built, list(self.move.overridden))]

    @cached_property
    def copies(self) -> np.ndarray:
        """For each old id, the new id that copies it, or -1 if the token was dropped."""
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
        """With most old tokens gone, the old domain is given up, and every embedding may suit the corpus."""
        return self.kept_share < 0.5

    @property
    def extends(self) -> bool:
        return bool(len(self.trainable)) and not self.replaces

    @property
    def needs_training(self) -> bool:
        """Where every token is an old one, as after a trim, the mean copies exactly."""
        return any(self.move.routes[id] == "reread" for id in self.trainable)

    @property
    def is_small(self) -> bool:
        return len(self.trainable) <= max(SMALL_SHARE * len(self.move.old), SMALL_ROWS)

    def pieces_at(self, place: int) -> np.ndarray:
        """For each new token, the first (0) or the last (-1) of its old ids, and 0 if it has none."""
        return np.array([rows[place] if rows else 0 for rows in self.move.sources])

    def frozen(self, *, freeze_old: bool) -> np.ndarray:
        """The new ids whose embeddings no method may change."""
        is_frozen = np.full(len(self.move.new), freeze_old)
        is_frozen[self.built] = False
        is_frozen[list(self.move.overridden)] = True
        return np.flatnonzero(is_frozen)


def each_matrix(embeddings: Embeddings, build: Callable[[np.ndarray], np.ndarray]) -> Embeddings:
    output, bias = (
        None if values is None else build(values) for values in (embeddings.output, embeddings.bias)
    )
    return Embeddings(build(embeddings.input), output, bias)


def with_rows_from(embeddings: Embeddings, source: Embeddings, ids: np.ndarray) -> Embeddings:
    """The embeddings, with those of `ids` put back as `source` has them."""

    def mixed(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        if ours is theirs:
            return ours
        rows = ours.copy()
        for part in np.array_split(ids, len(ids) // 4096 + 1):  # a large model's matrix takes gigabytes
            rows[part] = theirs[part]
        return rows

    return Embeddings(
        mixed(embeddings.input, source.input),
        None if embeddings.output is None else mixed(embeddings.output, head_of(source)),
        None if embeddings.bias is None or source.bias is None else mixed(embeddings.bias, source.bias),
        embeddings.body,
    )


def head_of(embeddings: Embeddings) -> np.ndarray:
    return embeddings.input if embeddings.output is None else embeddings.output
