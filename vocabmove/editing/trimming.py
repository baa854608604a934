"""Trimming a vocabulary: dropping the tokens that a corpus needs least."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.formats.spec import Pair
from vocabmove.learning.counting import count_for
from vocabmove.learning.merging import replay_merges
from vocabmove.learning.uses import uses_in_words

_SHARE_PER_ROUND = 0.2  # of the tokens in use, dropped before the corpus is read again


def trim(
    vocabulary: VocabularySource, texts: Texts, *, size: int, executor: Executor | None = None
) -> Vocabulary:
    """The vocabulary cut to `size` rows, in their old order.

    Special tokens, added tokens and the alphabet stay, so that any text that could be encoded still can.
    A text whose tokens all survive is cut exactly as before.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings whose tokens matter, or a mapping of word counts.
        size: How many rows to keep.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.trim(vm.fit(words), ["low low"], size=14).tokenize("low")
    ['low</w>']
    """
    require_count("size", size)
    old = load(vocabulary)
    if old.scheme == "word":
        raise VocabMoveError(
            "A word vocabulary has no pieces to fall back on. Use fit(texts, like=..., size=...)."
        )
    essential = _essential(old)
    if not len(essential) <= size <= len(old):
        raise VocabMoveError(
            f"size={size:,} is out of range. The vocabulary has {len(old):,} rows, and its alphabet and "
            f"special tokens need {len(essential):,} of them."
        )
    counts = count_for(old.backend, texts, executor)
    drop = _drop_leaves if old.backend.model_type == "BPE" else _drop_in_rounds
    return drop(old, counts, essential, size)


def _essential(vocabulary: Vocabulary) -> set[str]:
    """The tokens that nothing smaller can stand in for."""
    markers, ids = vocabulary.markers, vocabulary.ids
    essential = {vocabulary.tokens[id] for id in vocabulary.fixed_ids}
    for token in vocabulary.tokens:
        letters = markers.letters_of(token)
        if markers.byte_fallback:
            needed = markers.is_fallback(token) or token == markers.space
        else:
            needed = len(letters) == 1 or not all(letter in ids for letter in letters)
        if needed:
            essential.add(token)
    return essential


def _drop_leaves(old: Vocabulary, counts: Mapping[str, int], essential: set[str], size: int) -> Vocabulary:
    """BPE: a token goes only once nothing is built from it, and its uses pass to its two halves."""
    uses = dict(zip(old.tokens, uses_in_words(old.backend.engine, counts).tolist(), strict=True))
    halves = _halves(old)
    dependants = Counter(half for pair in halves.values() for half in pair)

    def entry(token: str) -> tuple[int, int, str]:
        return uses[token], -old.ids[token], token  # among equals, the token learned last goes first

    leaves = [entry(token) for token in old.tokens if not dependants[token] and token not in essential]
    heapq.heapify(leaves)
    dropped: set[str] = set()
    while len(old) - len(dropped) > size:
        if not leaves:
            least = len(old) - len(dropped)
            raise VocabMoveError(
                f"size={size:,} is too small: the tokens that must stay need {least:,} rows."
            )
        token = heapq.heappop(leaves)[-1]
        dropped.add(token)
        for half in halves.get(token, ()):
            uses[half] += uses[token]
            dependants[half] -= 1
            if not dependants[half] and half not in essential:
                heapq.heappush(leaves, entry(half))
    return _without(old, dropped)


def _halves(vocabulary: Vocabulary) -> dict[str, Pair]:
    """The one merge that really makes each token. Converted vocabularies list every possible one."""
    glue = vocabulary.markers.glue
    ranks = {pair: (rank, glue(*pair)) for rank, pair in enumerate(vocabulary.merges)}
    listed: dict[str, list[Pair]] = {}
    for pair in ranks:
        listed.setdefault(glue(*pair), []).append(pair)

    def replay(token: str) -> Pair:
        parts = replay_merges(vocabulary.markers.letters_of(token), ranks, until=2)
        return (parts[0], parts[1]) if tuple(parts) in ranks else listed[token][0]

    return {token: pairs[0] if len(pairs) == 1 else replay(token) for token, pairs in listed.items()}


def _drop_in_rounds(old: Vocabulary, counts: Mapping[str, int], essential: set[str], size: int) -> Vocabulary:
    """WordPiece and Unigram: any token can go, but then others take over its work, so count again."""
    new = old
    while len(new) > size:
        uses = uses_in_words(new.backend.engine, counts).tolist()
        spare = [id for id, token in enumerate(new.tokens) if token not in essential]
        spare.sort(key=lambda id: (uses[id], -id))
        in_use = sum(uses[id] > 0 for id in spare)
        batch = len(spare) - in_use + max(int(in_use * _SHARE_PER_ROUND), 1)
        new = _without(new, {new.tokens[id] for id in spare[: min(batch, len(new) - size)]})
    return new


def _without(old: Vocabulary, dropped: set[str]) -> Vocabulary:
    merges = [pair for pair in old.merges if dropped.isdisjoint((*pair, old.markers.glue(*pair)))]
    return old.with_tokens([token for token in old.tokens if token not in dropped], merges=merges)
