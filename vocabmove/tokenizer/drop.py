"""Removing tokens from a tokenizer's files."""

from collections.abc import Collection

from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.settings import LISTED, NAMED
from vocabmove.tokenizer.spec import markers_of, tokens_of
from vocabmove.tokenizer.terms import drop_terms


def without_tokens(backend: Backend, dropped: Collection[str]) -> Backend:
    """The same files without these tokens, and without the merges that use or make them."""
    glue, dropped = markers_of(backend.spec).glue, set(dropped)
    tokens = [token for token in tokens_of(backend.spec) if token not in dropped]
    merges = [(a, b) for a, b in backend.merges if dropped.isdisjoint((a, b, glue(a, b)))]
    spec = drop_terms(backend.spec, dropped)
    spec |= {"added_tokens": [token for token in spec["added_tokens"] if token["content"] not in dropped]}
    lists = {
        key: [token for token in listed if token not in dropped]
        for key in (LISTED, NAMED)
        if isinstance(listed := backend.settings.get(key), list)
    }
    return Backend(*Backend(spec, backend.settings | lists).with_tokens(tokens, merges, None))
