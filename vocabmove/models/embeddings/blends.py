"""Embeddings as blends of the copied tokens', with the blend found in some other space."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.core.move import Move
from vocabmove.trainers.token_counts import count_ids

CONTEXTS = 512  # the commonest tokens, by whose nearness the others are described
OFFSETS = (-2, -1, 1, 2)
LEAST_COUNT = 3
CANDIDATES = 128
ATOMS = 32
BLOCK = 256

# For some vectors and the anchors' vectors: the anchors that each one uses, and their weights.
Solver = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Blend:
    """Weights on the copied tokens, for each other token in `known`. The rest keep their rows."""

    def __init__(self, move: Move, vectors: np.ndarray, known: np.ndarray, solve: Solver) -> None:
        routes = np.array(move.routes)[known]
        is_anchor, is_built = routes == "copied", np.isin(routes, ("reread", "nothing"))
        self.anchors, self.built = known[is_anchor], known[is_built]
        if len(self.built) and not len(self.anchors):
            raise VocabMoveError('This method blends copied rows, and there are none. Use method="mean".')
        centred = vectors - vectors[is_anchor].mean(axis=0) if len(self.anchors) else vectors
        anchors, built = centred[is_anchor], centred[is_built]
        starts = track(range(0, len(built), BLOCK), "Blending", unit="block")
        self.blocks = {at: solve(built[at : at + BLOCK], anchors) for at in starts}

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix` has a row for each new token, and is right for the copied ones."""
        rows = matrix.astype(np.float32)
        anchors = rows[self.anchors]
        mean = anchors.sum(axis=0) / max(len(anchors), 1)
        for at, (used, weights) in self.blocks.items():
            blended = np.einsum("tk,tk...->t...", weights, anchors[used] - mean)
            rows[self.built[at : at + BLOCK]] = mean + blended
        return rows


def co_occurrence(texts: Sequence[Sequence[int]], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of positive pointwise mutual information with nearby tokens, and the ids that have one."""
    counts = count_ids(texts, size)
    known = np.flatnonzero(counts >= LEAST_COUNT)
    contexts = np.argsort(-counts, kind="stable")[:CONTEXTS]
    row, column = np.full(size, -1), np.full(size, -1)
    row[known], column[contexts] = np.arange(len(known)), np.arange(len(contexts))
    ids = np.fromiter(chain.from_iterable(texts), np.int64)
    together = np.zeros((len(known), len(OFFSETS), len(contexts)), np.float32)
    for place, offset in enumerate(OFFSETS):
        rows, columns = row[ids], column[np.roll(ids, -offset)]
        both = (rows >= 0) & (columns >= 0)
        np.add.at(together[:, place], (rows[both], columns[both]), 1)
    chance = np.outer(counts[known], (counts[contexts] + 1) / max(len(ids), 1)).astype(np.float32)
    information = np.log(np.maximum(together / chance[:, None], 1))
    return information.reshape(len(known), len(OFFSETS) * len(contexts)), known


def sparsemax_of_cosines(vectors: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """FOCUS's weights: the point of the simplex that is nearest to the cosines."""
    cosines = _cosines(vectors, anchors)
    used = _largest(cosines)
    scores = np.take_along_axis(cosines, used, axis=1)
    thresholds = (scores.cumsum(axis=1) - 1) / np.arange(1, scores.shape[1] + 1)
    return used, np.maximum(scores - thresholds.max(axis=1, keepdims=True), 0)


def matching_pursuit(vectors: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal matching pursuit: add the anchor that best explains what is left, and fit all again."""
    candidates = _largest(np.abs(_cosines(vectors, anchors)))
    atoms = anchors[candidates]
    gram = (atoms @ atoms.transpose(0, 2, 1)).astype(np.float64)
    products = (atoms @ vectors[:, :, None]).astype(np.float64)
    squares = np.diagonal(gram, axis1=1, axis2=2) + 1e-30
    each = np.arange(len(vectors))[:, None]
    chosen, left = np.zeros((len(vectors), 0), np.int64), products
    for count in range(1, min(ATOMS, *atoms.shape[1:]) + 1):
        gains = left[:, :, 0] ** 2 / squares
        gains[each, chosen] = -1
        chosen = np.column_stack([chosen, gains.argmax(axis=1)])
        rows = gram[each, chosen]
        system = np.take_along_axis(rows, chosen[:, None, :], axis=2)
        ridge = 1e-6 * np.eye(count) * squares[each, chosen][:, None, :]  # two anchors may be one row
        weights = np.linalg.solve(system + ridge, products[each, chosen])
        left = products - rows.transpose(0, 2, 1) @ weights
    return candidates[each, chosen], weights[:, :, 0]


def _cosines(vectors: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    lengths = np.outer(np.linalg.norm(vectors, axis=1), np.linalg.norm(anchors, axis=1))
    return vectors @ anchors.T / (lengths + 1e-30)


def _largest(scores: np.ndarray) -> np.ndarray:
    """The columns of each row's largest scores, largest first."""
    count = min(CANDIDATES, scores.shape[1])
    columns = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(scores, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)
