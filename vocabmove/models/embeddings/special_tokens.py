"""Embeddings for the special tokens that a model has never had: each its own, and none of them likely."""

import dataclasses
import zlib

import numpy as np

from vocabmove.core.move import Move
from vocabmove.models.checkpoint.tokenizer_settings import listing
from vocabmove.models.embeddings.methods import Built

# A weighted mean of rows has a logit between theirs, so it is never the top one, whatever the text.
ROWS_IN_A_BLEND = 32
# A new end or start token stays this close to the old one, so that the model reads it alike.
LIKENESS = 0.9


def find_new_specials(move: Move) -> tuple[Move, list[int]]:
    """Their ids, and the move in which only a new end or start token has the old holder of its role."""
    old, new = move.old, move.new
    found = [
        id
        for id in sorted(new.fixed_ids - move.overridden)
        if new.pieces[id].role and all(old.tokens[source] in new.ids for source in move.sources[id])
        if new.tokens[id] not in old.ids
    ]
    sources, routes = list(move.sources), list(move.routes)
    for id in found:
        if new.pieces[id].role not in ("eos", "bos"):
            sources[id], routes[id] = (), "nothing"
    return dataclasses.replace(move, sources=tuple(sources), routes=tuple(routes)), found


def with_distinct_specials(built: Built, move: Move, specials: list[int], seed: int) -> Built:
    """Writes into `built`. No adapter could learn to tell apart tokens that share an embedding."""
    if not specials:
        return built
    routes = np.array(move.routes)
    pools = (np.flatnonzero(routes == route) for route in ("copied", "reread", "special", "nothing"))
    pool = max(pools, key=lambda ids: min(len(ids), ROWS_IN_A_BLEND))
    matrices = [matrix for matrix in vars(built.embeddings).values() if isinstance(matrix, np.ndarray)]
    for id in specials:
        # By its spelling, so that tokens added in separate moves differ too.
        random = np.random.default_rng([seed, zlib.crc32(move.new.tokens[id].encode())])
        blended, weights = random.choice(pool, ROWS_IN_A_BLEND), random.dirichlet(np.ones(ROWS_IN_A_BLEND))
        likeness = LIKENESS if move.sources[id] else 0.0
        for matrix in matrices:
            blend = weights @ matrix[blended].astype(np.float64)
            matrix[id] = likeness * matrix[id].astype(np.float64) + (1 - likeness) * blend
    names = listing(move.new.tokens[id] for id in specials)
    note = f"Each new special token has its own embedding, which means nothing until it is trained: {names}."
    return dataclasses.replace(built, notes=(*built.notes, note))
