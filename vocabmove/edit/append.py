"""Appending tokens to a vocabulary's model, so that each encodes to itself and no old id changes."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.spec import Pair, scores_of
from vocabmove.trainers.unigram import log_share

_MARGIN = 0.01  # by which a new Unigram token must beat every other way to spell it


def append_tokens(
    old: Vocabulary, counts: Mapping[str, int], merges: Sequence[Pair], total: int
) -> Vocabulary:
    """The vocabulary with these tokens and merges. A Unigram token is scored by its count among `total`."""
    scores = scores_of(old.backend.spec) if old.scheme == "unigram" else {}
    if scores:
        in_order = sorted([*scores, *counts])
        for token in sorted(counts, key=len):  # shortest first, since only shorter tokens compete
            rivals = _best_score(token, scores, in_order)
            scores[token] = round(max(log_share(counts[token], total), rivals + _MARGIN), 6)
    # Published WordPiece files list no merges, and a partial list would mislead.
    merges = [*old.merges, *merges] if old.merges or old.scheme != "wordpiece" else []
    return old.with_tokens([*old.tokens, *counts], merges=merges, scores=scores)


def _best_score(text: str, scores: Mapping[str, float], in_order: Sequence[str]) -> float:
    """The score of the best segmentation. A part is lengthened only while some token begins with it."""
    best = [0.0] + [-math.inf] * len(text)
    for start in range(len(text)):
        for stop in range(start + 1, len(text) + 1):
            part = text[start:stop]
            at = bisect_left(in_order, part)
            if at == len(in_order) or not in_order[at].startswith(part):
                break
            best[stop] = max(best[stop], best[start] + scores.get(part, -math.inf))
    return best[-1]
