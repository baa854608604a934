"""Building the new embedding matrix, by combining the old embeddings that a move names."""

import warnings
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice, require_count

Combine = Literal["mean", "length", "frequency", "longest", "first", "last"]
Fill = Literal["mean", "random", "error"]
_BLOCK_ROWS = 1024  # gathered at a time, so that the work stays in cache and memory stays flat


def combine_embeddings(
    table: ArrayLike,
    sources: Sequence[Sequence[int]],
    lengths: Sequence[int],
    *,
    combine: Combine,
    fill: Fill,
    counts: ArrayLike | None,
    seed: int,
) -> np.ndarray:
    """`Move.apply`, given each new token's old ids (`sources`) and each old piece's length in bytes."""
    require_choice("combine", combine, get_args(Combine))
    require_choice("fill", fill, get_args(Fill))
    require_count("seed", seed)
    table = _check_table(table, len(lengths))
    weights = _weights(combine, lengths, counts)
    old = table.reshape(len(table), -1)
    exact = np.float64 if old.dtype == np.float64 else np.float32  # half precision cannot add up
    new = np.empty((len(sources), old.shape[1]), old.dtype)

    # Tokens with the same number of sources are built together.
    sizes = np.fromiter(map(len, sources), np.int64, len(sources))
    for size in np.unique(sizes[sizes > 0]).tolist():
        group = np.flatnonzero(sizes == size)
        step = max(_BLOCK_ROWS // size, 1)
        for rows in np.split(group, range(step, len(group), step)):
            ids = np.array([sources[row] for row in rows.tolist()])
            new[rows] = block = _combine(old, ids, combine, weights[ids], exact)
            if not np.isfinite(block).all():
                _refuse_non_finite(old)
    if not sizes.all():
        new[sizes == 0] = _fill(old, int((sizes == 0).sum()), fill, seed, exact)

    built = np.flatnonzero(sizes != 1)
    zero = [row for row in built[new[built, 0] == 0].tolist() if not new[row].any()] if table.ndim > 1 else []
    if zero:
        message = f"{len(zero)} built embeddings are all zero (the first has id {zero[0]})."
        warnings.warn(
            f"{message} In an LM head, a zero vector can take all the probability.", VocabMoveWarning, 3
        )
    return new.reshape(len(new), *table.shape[1:])


def _combine(old: np.ndarray, ids: np.ndarray, combine: str, weights: np.ndarray, exact: type) -> np.ndarray:
    if ids.shape[1] == 1 or combine in {"first", "last"}:
        return old[ids[:, -1 if combine == "last" else 0]]
    if combine == "longest":
        return old[ids[np.arange(len(ids)), weights.argmax(axis=1)]]
    weights[weights.sum(axis=1) == 0] = 1  # pieces that were never seen count alike
    weights = weights.astype(exact)
    return np.einsum("rp,rpw->rw", weights, old[ids].astype(exact, copy=False)) / weights.sum(axis=1)[:, None]


def _fill(old: np.ndarray, rows: int, fill: str, seed: int, exact: type) -> np.ndarray:
    if fill == "error":
        raise VocabMoveError(
            f"{rows:,} new tokens have no old rows (see the no_rows column of to_frame). "
            'Give them rows with overrides=, or use fill="mean" or fill="random".'
        )
    blocks = np.split(old, range(_BLOCK_ROWS, len(old), _BLOCK_ROWS))
    mean = sum(block.astype(exact).sum(axis=0, dtype=np.float64) for block in blocks) / len(old)
    if not np.isfinite(mean).all():
        _refuse_non_finite(old)
    if fill == "mean":
        return np.asarray(mean)
    variance = sum(np.square(block.astype(exact) - mean).sum(axis=0) for block in blocks) / len(old)
    return np.random.default_rng(seed).normal(mean, np.sqrt(variance), (rows, old.shape[1]))


def _weights(combine: str, lengths: Sequence[int], counts: ArrayLike | None) -> np.ndarray:
    if combine != "frequency":
        return np.ones(len(lengths)) if combine == "mean" else np.array(lengths, float)
    weights = np.asarray(counts)
    if (
        weights.shape != (len(lengths),)
        or weights.dtype.kind not in "iuf"
        or not (np.isfinite(weights) & (weights >= 0)).all()
    ):
        raise VocabMoveError(
            f'combine="frequency" needs counts=: {len(lengths):,} numbers, 0 or more, one an old token, '
            "such as numpy.bincount(ids, minlength=len(old))."
        )
    return weights.astype(float)


def _check_table(table: ArrayLike, height: int) -> np.ndarray:
    try:
        array = np.asarray(table)
    except (TypeError, ValueError, RuntimeError) as error:
        raise VocabMoveError(f"table must be a NumPy array of numbers: {error}") from None
    if array.dtype.kind in "OSUcmM" or array.ndim not in {1, 2} or 0 in array.shape[1:]:
        raise VocabMoveError(
            f"table must be a matrix or a vector of numbers, not {array.dtype} {array.shape}."
        )
    if len(array) != height:
        padded = " If its last rows are padding, pass table[:len(old)]." if len(array) > height else ""
        raise VocabMoveError(
            f"table has {len(array):,} rows, but the old vocabulary has {height:,} tokens.{padded}"
        )
    return array.astype(float) if array.dtype.kind in "iub" else array


def _refuse_non_finite(old: np.ndarray) -> None:
    first = int(np.argmin(np.isfinite(old).all(axis=1)))
    raise VocabMoveError(f"The old embedding matrix holds NaN or infinite values, first in row {first}.")
