"""Extending a vocabulary: merging goes on from where its own reading of a corpus stops."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import chain, islice

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove._support.progress import track
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.formats.spec import Pair, scores_of
from vocabmove.learning.counting import count_for
from vocabmove.learning.merging import Words, learn_merges, to_symbols
from vocabmove.learning.unigram import log_share

_MARGIN = 0.01  # by which a new Unigram token must beat every other way to spell it


def extend(
    vocabulary: VocabularySource, texts: Texts, *, add: int, executor: Executor | None = None
) -> Vocabulary:
    """The vocabulary with `add` more tokens learned from the texts. Every old token keeps its id.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings to learn from, or a mapping of word counts.
        add: How many tokens to learn.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.extend(vm.fit(words, merges=3), words, add=2).tokens[-2:]
    ('ew', 'ewest</w>')
    """
    require_count("add", add)
    old = load(vocabulary)
    if old.scheme == "word":
        raise VocabMoveError(
            "A word vocabulary has no pieces to merge. Use fit or from_tokens for a longer list."
        )
    counts = count_for(old.backend, texts, executor)
    letters = dict(_missing_letters(old, counts).most_common(add))
    total = sum(len(word) * count for word, count in counts.items())
    base = _with_more(old, letters, [], total) if letters else old

    def join(left: str, right: str) -> str | None:
        token = base.markers.join(left, right)
        is_fixed = not base.fixed_ids.isdisjoint((base.ids.get(left), base.ids.get(right)))
        # Making an old token again could set off old merges, and the reading would no longer be this one.
        return None if is_fixed or token in base.ids else token

    words = _read(base, counts)
    slots = add - len(letters)
    merges = list(track(islice(learn_merges(words, join), slots), "Merging", total=slots, unit="merge"))
    learned = {merge.token: merge.count for merge in merges}
    new = _with_more(base, learned, [(m.left, m.right) for m in merges], int(words.lengths @ words.counts))
    if len(new) < len(old) + add:
        message = (
            f"The corpus ran out of things to learn after {len(new) - len(old):,} of {add:,} new tokens."
        )
        warnings.warn(f"{message} More text would fill the rest.", VocabMoveWarning, stacklevel=2)
    return new


def _missing_letters(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Counter[str]:
    """Letters that the corpus repeats and the vocabulary lacks. No merge can reach across one."""
    words = to_symbols(counts, end=vocabulary.markers.end, inner=vocabulary.markers.inner)
    uses = np.bincount(words.symbols, np.repeat(words.counts, words.lengths), len(words.names))
    seen = zip(words.names, uses.astype(int).tolist(), strict=True)
    return Counter({letter: count for letter, count in seen if count > 1 and letter not in vocabulary.ids})


def _read(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Words:
    readings = vocabulary.backend.engine.segment(list(counts))
    return Words(
        symbols=np.fromiter(chain.from_iterable(readings), np.int32),
        lengths=np.fromiter(map(len, readings), np.int64),
        counts=np.fromiter(counts.values(), np.int64),
        names=list(vocabulary.tokens),
    )


def _with_more(old: Vocabulary, counts: Mapping[str, int], merges: Sequence[Pair], total: int) -> Vocabulary:
    scores = scores_of(old.backend.spec) if old.scheme == "unigram" else {}
    if scores:
        for token in sorted(counts, key=len):  # shortest first, since only shorter tokens compete
            rivals = _best_score(token, scores)
            scores[token] = round(max(log_share(counts[token], total), rivals + _MARGIN), 6)
    # Published WordPiece files list no merges, and a partial list would mislead.
    merges = [*old.merges, *merges] if old.merges or old.scheme != "wordpiece" else []
    return old.with_tokens([*old.tokens, *counts], merges=merges, scores=scores)


def _best_score(text: str, scores: Mapping[str, float]) -> float:
    best = [0.0]
    for stop in range(1, len(text) + 1):
        best.append(max(best[start] + scores.get(text[start:stop], -np.inf) for start in range(stop)))
    return best[-1]
