"""Embeddings for a model that reads left to right, from token counts alone.

The old model, about to write `boul`+`anger`, raises the logit of `boul`; having read it, it goes on from
`anger`. So a new token's output embedding is its first piece's, and its input one leans to its last.
"""

import numpy as np

from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import head_of

DECAY = 0.6  # each piece's weight in an input embedding, against the next piece's
PSEUDO_COUNT = 0.5
# About how far a plausible token's logit stands above the mean logit, in nats.
LOGIT_MARGIN = 11.0


def first_piece_embeddings(old: Embeddings, move: Move, counts: np.ndarray) -> Embeddings:
    """The head is untied. New tokens with one first piece share its probability in proportion to `counts`."""
    head = head_of(old).astype(np.float32)
    output, prior = move.apply(head, combine="first"), log_shares(move, counts + PSEUDO_COUNT)
    if old.bias is not None:
        bias = move.apply(old.bias.astype(np.float32), combine="first") + prior
        return Embeddings(late_weighted(old.input, move), output, bias)
    # There is no bias to hold the prior. Drawing a row towards the mean row lowers its logit about as
    # much wherever the token is plausible, and needs no knowledge of the hidden states.
    output += np.expm1(prior / LOGIT_MARGIN)[:, None] * (output - head.mean(axis=0))
    return Embeddings(late_weighted(old.input, move), output)


def log_shares(move: Move, weights: np.ndarray) -> np.ndarray:
    """The log of each token's share of the weight of all those that begin with its first piece.

    Special tokens keep their whole probability: a corpus says nothing of how often a text ends.
    """
    sharing = np.flatnonzero([route in ("copied", "reread") for route in move.routes])
    sharing = sharing[~np.isin(sharing, list(move.overridden))]
    first = np.array([move.sources[index][0] for index in sharing], np.int64)
    shares = np.zeros(len(weights), np.float32)
    shares[sharing] = np.log(weights[sharing] / np.bincount(first, weights[sharing])[first])
    return shares


def late_weighted(matrix: np.ndarray, move: Move) -> np.ndarray:
    rows = move.apply(matrix)
    for index, ids in enumerate(move.sources):
        if len(ids) > 1:
            pieces = matrix[list(ids)].astype(np.float32)
            row = DECAY ** np.arange(len(ids))[::-1] @ pieces
            if norm := np.linalg.norm(row):  # a mean is shorter than any row that the model has seen
                rows[index] = row * np.linalg.norm(pieces, axis=1).mean() / norm
    return rows
