"""Correcting a head from hidden states, with forward passes and linear solves alone.

Tokens that share a first piece begin with one row, so the head cannot tell them apart. Each round regresses
the head's errors on the hidden states, and text set aside decides how much of each correction to take.
"""

from typing import NamedTuple

import numpy as np

from vocabmove._support.progress import track
from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.methods.features import find_features, whiten

ROUNDS = 3
MOST_TOKENS = 16_384  # the commonest rows are corrected; this bounds the time for a large vocabulary
RIDGE_TOKENS = 500.0  # a token's own errors count for half once it is expected this often
PSEUDO_COUNT = 0.05
BLOCK = 512


class Observed(NamedTuple):
    """What a head read at some positions, and the token that came next."""

    states: np.ndarray
    targets: np.ndarray


def fit_head(tables: Tables, learn: Observed, check: Observed, counts: np.ndarray) -> Tables:
    """Tables whose head does no worse on `check`. Only the rows of tokens with a count change."""
    assert tables.output is not None
    active = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_TOKENS)]
    shares = (counts[active] / counts.sum()).astype(np.float32)
    rows = tables.output.astype(np.float32)
    bias = np.zeros(len(rows), np.float32) if tables.bias is None else tables.bias.astype(np.float32)
    features = find_features(learn.states, has_bias=tables.bias is not None)
    learning, checking = (_Sample(observed, rows, bias, active) for observed in (learn, check))
    whitened = features.of(learn.states)
    traits = np.column_stack([rows[active], tables.input[active].astype(np.float32)])
    mean, whitening = whiten(traits, shares)
    traits = ((traits - mean) @ whitening).astype(np.float32)

    head = np.column_stack([rows, bias])[active]
    to_head = np.column_stack([features.matrix.T, features.offset])
    for _ in track(range(ROUNDS), "Fitting the head", unit="round"):
        expected, errors, log_ratios = learning.errors(head, whitened, shares)
        corrections = [
            np.outer(log_ratios, to_head[-1]),  # each token as common as in the whole corpus
            errors / (expected + RIDGE_TOKENS)[:, None] @ to_head[:-1],  # each token's own errors
            traits @ (traits.T @ errors / len(whitened) @ to_head[:-1]),  # those of tokens like it
            head - shares @ head,  # more confidence, or less
        ]
        for amount, correction in zip(checking.best_amounts(head, corrections), corrections, strict=True):
            head += np.float32(amount) * correction
    rows[active], bias[active] = head[:, :-1], head[:, -1]
    return Tables(tables.input, rows, None if tables.bias is None else bias)


class _Sample:
    """Positions seen through the active rows. All other tokens are one last class with a fixed logit."""

    def __init__(self, observed: Observed, rows: np.ndarray, bias: np.ndarray, active: np.ndarray) -> None:
        self.states = np.column_stack([observed.states, np.ones(len(observed.states), np.float32)])
        classes = np.full(len(rows), len(active))
        classes[active] = np.arange(len(active))
        self.targets = classes[observed.targets]
        self.blocks = [slice(at, at + BLOCK) for at in range(0, len(self.states), BLOCK)]
        others = np.column_stack([rows, bias])[classes == len(active)]
        self.others = np.full(len(self.states), -np.inf, np.float32)
        for block in self.blocks if len(others) else []:
            self.others[block] = _softmax(self.states[block] @ others.T)[1]

    def errors(
        self, head: np.ndarray, whitened: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each token's expected count, the features where it came less those where it was predicted,
        and the log of the factor that makes its expected count right."""
        predicted = np.zeros((len(head), whitened.shape[1]), np.float32)
        mass = np.zeros(len(head), np.float32)
        for block in self.blocks:
            probabilities = _softmax(self._logits(head, block))[0][:, :-1]
            predicted += probabilities.T @ whitened[block]
            mass += probabilities.sum(axis=0)
        seen = np.zeros((len(head) + 1, whitened.shape[1]), np.float32)
        np.add.at(seen, self.targets, whitened)
        ratios = (shares * len(whitened) + PSEUDO_COUNT) / (mass + PSEUDO_COUNT)
        return mass * ratios, (seen[:-1] - ratios[:, None] * predicted)[:, :-1], np.log(ratios)

    def best_amounts(self, head: np.ndarray, corrections: list[np.ndarray]) -> np.ndarray:
        """Newton's method on the few amounts. A step that does not lower the loss is halved."""
        logits = self._logits(head, slice(None))
        changes = np.zeros((len(corrections), *logits.shape), np.float32)
        for change, correction in zip(changes, corrections, strict=True):
            change[:, :-1] = self.states @ correction.T
        hits = np.arange(len(logits)), self.targets

        def assess(amounts: np.ndarray) -> tuple[float, np.ndarray]:
            moved = logits + np.tensordot(amounts.astype(np.float32), changes, 1)
            chosen = moved[hits]
            probabilities, totals = _softmax(moved)
            return float(np.sum(totals - chosen, dtype=np.float64)), probabilities

        amounts = np.zeros(len(corrections))
        loss, probabilities = assess(amounts)
        for _ in range(3):
            weighted = changes * probabilities
            means = weighted.sum(axis=2, dtype=np.float64)
            slope = (means - changes[:, hits[0], hits[1]]).sum(axis=1)
            curvature = np.array([[np.vdot(a, b) for a in weighted] for b in changes]) - means @ means.T
            step = np.linalg.lstsq(curvature, -slope, rcond=1e-7)[0]
            for size in (1, 1 / 2, 1 / 4, 1 / 16):
                trial = assess(amounts + size * step)
                if trial[0] < loss:
                    amounts, (loss, probabilities) = amounts + size * step, trial
                    break
        return amounts

    def _logits(self, head: np.ndarray, block: slice) -> np.ndarray:
        return np.column_stack([self.states[block] @ head.T, self.others[block]])


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, written over the logits, and the log of each row's total."""
    peaks = logits.max(axis=1, keepdims=True)
    logits -= peaks
    np.exp(np.maximum(logits, -40, out=logits), out=logits)  # subnormal numbers make products very slow
    totals = logits.sum(axis=1, keepdims=True)
    logits /= totals
    return logits, (peaks + np.log(totals))[:, 0]
