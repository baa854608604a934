"""Removing tokens from a tokenizer's files."""

from collections.abc import Collection, Mapping

from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.settings import LISTED, NAMED
from vocabmove.tokenizer.spec import markers_of, tokens_of
from vocabmove.tokenizer.term_model import stored_terms
from vocabmove.tokenizer.terms import with_decoding

# Keys of a vocabulary's settings. The first has the old tokens that `extend` was told to start a special
# token from. The second says that `drop=` removed some tokens, which a saved move must not give away.
SEED_TOKENS, HAS_DROPS = "vocabmove_rows", "vocabmove_dropped"


def without_tokens(backend: Backend, dropped: Collection[str]) -> Backend:
    """The same files without these tokens, and without the merges that use or make them."""
    return _without(backend, set(dropped), {})


def with_placeholders(backend: Backend, ids: Collection[int]) -> Backend:
    """The same files and ids, with a placeholder for the spelling of each of these tokens."""
    tokens = tokens_of(backend.spec)
    placeholders = {tokens[id]: f"<|dropped_{id}|>" for id in ids}
    return _without(backend, set(placeholders), placeholders)


def mark_drops(backend: Backend) -> Backend:
    """The same files, which say that the user asked for some tokens to go."""
    return Backend(backend.spec, backend.settings | {HAS_DROPS: True})


def _without(backend: Backend, dropped: set[str], placeholders: Mapping[str, str]) -> Backend:
    glue = markers_of(backend.spec).glue
    tokens = [placeholders.get(token, token) for token in tokens_of(backend.spec)]
    tokens = [token for token in tokens if token not in dropped]
    merges = [(a, b) for a, b in backend.merges if dropped.isdisjoint((a, b, glue(a, b)))]
    added = [token for token in backend.added_tokens if token["content"] not in dropped]
    settings = backend.settings | {
        key: [token for token in listed if token not in dropped]
        for key in (LISTED, NAMED)
        if isinstance(listed := backend.settings.get(key), list)
    }
    if seeds := backend.settings.get(SEED_TOKENS):
        terms = dropped.intersection(stored_terms(backend.spec))
        settings[SEED_TOKENS] = {
            t: old for t, old in seeds.items() if t not in dropped and terms.isdisjoint(old)
        }
    spec = backend.spec | {"added_tokens": added}
    if len(added) < len(backend.added_tokens):
        spec = with_decoding(spec)
    return Backend(*Backend(spec, settings).with_tokens(tokens, merges, None))
