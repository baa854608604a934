"""Learning more tokens: merging goes on from where a vocabulary's own reading of a corpus stops."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, islice

import numpy as np

from vocabmove._support.memory import collector_paused
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.appending import with_more
from vocabmove.tokenizer.spec import listed_symbols
from vocabmove.trainers.bpe import Words, learn_merges, to_symbols
from vocabmove.trainers.rules import rules_of, text_of


@collector_paused()
def learn_more(old: Vocabulary, counts: Mapping[str, int], add: int) -> Vocabulary:
    """The vocabulary with up to `add` more tokens, learned from these words."""
    letters = dict(_missing_letters(old, counts).most_common(add))
    total = sum(len(word) * count for word, count in counts.items())
    base = with_more(old, letters, [], total) if letters else old
    joins = rules_of(old.backend).joiner(old.markers)
    fixed = {*(old.tokens[id] for id in old.fixed_ids), *listed_symbols(old.backend.spec)}

    def join(left: str, right: str) -> str | None:
        token = joins(left, right)
        # Making an old token again could set off old merges, and the reading would no longer be this one.
        return None if left in fixed or right in fixed or token in base.ids else token

    words = _read(base, counts)
    slots = add - len(letters)
    merges = list(track(islice(learn_merges(words, join), slots), "Merging", total=slots, unit="merge"))
    learned = {merge.token: merge.count for merge in merges}
    return with_more(base, learned, [(m.left, m.right) for m in merges], int(words.lengths @ words.counts))


def recut_words(old: Vocabulary, new: Vocabulary, counts: Mapping[str, int]) -> list[str]:
    """The words that now take more tokens than they did, the most frequent first."""
    words, unknown = sorted(counts, key=lambda word: -counts[word]), old.roles.get("unk")
    before, after = old.backend.engine.segment(words), new.backend.engine.segment(words)
    return [
        text_of(word, old.markers).strip()
        for word, was, now in zip(words, before, after, strict=True)
        if len(now) > len(was) and unknown not in was
    ]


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
