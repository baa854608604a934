"""Several corpora as one argument, each with a weight."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import Texts, is_counts

Corpora = Texts | Mapping[str, Texts] | Sequence[Texts]
Weights = Mapping[str, float] | Sequence[float]


def weigh(texts: Corpora, weights: Weights | None) -> list[tuple[Any, float]]:
    """Each corpus that counts, with its weight. A list holds corpora only where it comes with weights."""
    corpora: dict[Any, Any] = {}
    if isinstance(texts, Mapping) and is_counts(texts):
        corpora = dict(texts) if _is_corpus(next(iter(texts.values()), None)) else {}
    elif isinstance(texts, list | tuple) and weights is not None:
        corpora = dict(enumerate(texts))
    if not corpora or not all(map(_is_corpus, corpora.values())):
        if weights is None:
            return [(texts, 1.0)]
        raise VocabMoveError('weights needs several corpora, as in {"news": texts, "chat": others}.')
    shares = _shares(list(corpora), weights)
    return [(corpora[name], share / max(shares.values())) for name, share in shares.items() if share]


def _is_corpus(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _shares(names: list[Any], weights: Weights | None) -> dict[Any, float]:
    if weights is None:
        return dict.fromkeys(names, 1.0)
    if isinstance(weights, Mapping):
        shares = [weights[name] for name in names] if weights.keys() == set(names) else []
    else:
        shares = list(weights) if _is_corpus(weights) else []
    if len(shares) != len(names):
        raise VocabMoveError(f"weights must have one number for each corpus, {names}, not {weights!r}.")
    are_numbers = all(isinstance(share, Real) and not isinstance(share, bool) for share in shares)
    if not (are_numbers and all(0 <= share < math.inf for share in shares) and any(shares)):
        raise VocabMoveError(f"weights must be numbers, 0 or more and not all 0, not {weights!r}.")
    return dict(zip(names, map(float, shares), strict=True))
