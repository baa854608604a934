"""BPE's encoder in Python, for symbols that are not a whole word. The library encodes only whole words."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.spec import Pair, markers_of


def merge_ranks(backend: Backend) -> dict[Pair, tuple[int, str]]:
    """Each merge's rank, and the token that it makes."""
    glue = markers_of(backend.spec).glue
    return {(left, right): (rank, glue(left, right)) for rank, (left, right) in enumerate(backend.merges)}


def replay_merges(
    symbols: Sequence[str], ranks: Mapping[Pair, tuple[int, str]], *, until: int = 1
) -> list[str]:
    """Apply the lowest-ranked merge that fits, again and again, until none does or `until` parts are left."""
    parts = list(symbols)
    while len(parts) > until:
        found = [(ranks[pair][0], at) for at, pair in enumerate(pairwise(parts)) if pair in ranks]
        if not found:
            break
        at = min(found)[1]
        parts[at : at + 2] = [ranks[parts[at], parts[at + 1]][1]]
    return parts
