"""Which rows of a head may change, and what is known of them before it is fitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.first_piece import PSEUDO_COUNT, log_shares

MOST_TOKENS = 16_384  # the commonest rows are fitted; this bounds the time for a large vocabulary
UNSEEN_IN_REPLAY = 0.05  # as if a group's built tokens had been replayed this often, and its old one once


@dataclass(frozen=True)
class Groups:
    """`active` are the tokens that take part, and the other arrays have an entry for each of them.

    The priors are the log of a token's share of its group, on the corpus and on replayed text. They are what
    the head's rows still lack, so for a head that has been fitted before they are zero.
    """

    active: np.ndarray
    movable: np.ndarray
    first_pieces: np.ndarray
    features: np.ndarray
    prior: np.ndarray
    replay_prior: np.ndarray
    frequencies: np.ndarray  # each token's share of the whole corpus


def find_groups(
    change: Change,
    embeddings: Embeddings,
    counts: np.ndarray,
    replay_counts: np.ndarray,
    *,
    is_reset: bool,
    freeze_old: bool,
) -> Groups:
    """After an extension, the new tokens and their first pieces. After a replacement, all ordinary tokens.

    A model with nothing built, such as an original that is calibrated, has those that the corpus uses.
    """
    move = change.move
    ids = np.arange(len(move.new))
    counts = counts * [piece.role is None for piece in move.new.pieces]
    first = np.where(list(map(bool, move.sources)), change.pieces_at(0), len(move.old) + ids)
    takes_part = np.array([not piece.role for piece in move.new.pieces]) & ~np.isin(
        ids, list(move.overridden)
    )
    if not len(change.trainable):
        takes_part &= counts > 0
    elif not change.replaces:
        takes_part &= np.isin(first, first[change.trainable])
    active = ids[takes_part][np.argsort(-counts[takes_part], kind="stable")[:MOST_TOKENS]]

    is_built, prior = np.isin(ids, change.built), log_shares(move, counts + PSEUDO_COUNT)
    replay_prior = log_shares(move, replay_counts + np.where(is_built, UNSEEN_IN_REPLAY * np.exp(prior), 1))
    return Groups(
        active,
        ~np.isin(active, change.frozen(freeze_old=freeze_old)),
        first[active],
        _features(change, embeddings, active, counts[active], is_built[active], prior[active]),
        prior[active] * is_reset,
        replay_prior[active] * is_reset,
        counts[active] / counts.sum(),
    )


def _features(
    change: Change,
    embeddings: Embeddings,
    active: np.ndarray,
    counts: np.ndarray,
    is_built: np.ndarray,
    prior: np.ndarray,
) -> np.ndarray:
    """A token's rows, and what tells how it fares on other text: its kind, its share and its rarity."""
    rows = np.column_stack([head_of(embeddings)[active], embeddings.input[active]]).astype(np.float32)
    rarity = -np.log((counts + 1) / (counts.mean() + 1))
    plain = [is_built, prior * is_built, prior * ~is_built, rarity, counts == 0]
    return np.column_stack([rows, *plain]).astype(np.float32)
