"""Whitened hidden states, in which a change to a head is well conditioned."""

from typing import NamedTuple

import numpy as np

RIDGE = 0.2  # keeps directions that hardly vary from being blown up


class Features(NamedTuple):
    """`states @ matrix + offset` has uncorrelated columns of about unit variance, then a column of ones.

    So weights on the features are a change of `weights @ matrix.T` to a head's rows, and of
    `weights @ offset` to its bias.
    """

    matrix: np.ndarray
    offset: np.ndarray

    def of(self, states: np.ndarray) -> np.ndarray:
        return states @ self.matrix + self.offset


def find_features(states: np.ndarray, *, has_bias: bool) -> Features:
    """Without a bias the offset is zero: a direction u with u·h ≈ 1 stands in for the ones."""
    mean, whitening = whiten(states, np.ones(len(states)))
    width = len(mean)
    matrix = np.column_stack([whitening, np.zeros(width)])
    offset = np.append(-mean @ whitening, 1)
    if not has_bias:
        exact = states.astype(np.float64)
        moments = exact.T @ exact / len(exact)
        ridge = np.diag(1e-4 * exact.var(axis=0) + 1e-10 * moments.diagonal().mean() + 1e-30)
        unit = np.linalg.solve(moments + ridge, mean)
        matrix, offset = matrix + np.outer(unit, offset), np.zeros(width + 1)
    return Features(matrix.astype(np.float32), offset.astype(np.float32))


def whiten(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean, and the matrix that decorrelates the rows about it."""
    shares = weights / weights.sum()
    mean = shares @ rows
    centred = ((rows - mean) * np.sqrt(shares)[:, None]).astype(np.float32)
    spread = np.linalg.norm(centred, axis=0) + 1e-6
    centred /= spread
    variances, directions = np.linalg.eigh(centred.T @ centred)
    return mean, directions / np.sqrt(variances + RIDGE) / spread[:, None]
