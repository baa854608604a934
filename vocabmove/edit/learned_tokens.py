"""Learning more tokens: BPE training goes on from the way that a vocabulary tokenizes a corpus."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, islice

import numpy as np

from vocabmove._support.memory import collector_paused
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.alphabet import count_letters
from vocabmove.edit.append import append_tokens
from vocabmove.tokenizer.spec import listed_symbols
from vocabmove.trainers.bpe import Words, learn_merges
from vocabmove.trainers.rules import rules_of, text_of


@collector_paused()
def learn_tokens(old: Vocabulary, counts: Mapping[str, int], add: int) -> Vocabulary:
    """The vocabulary with up to `add` more tokens, learned from these words."""
    # Letters that the corpus repeats and the vocabulary lacks come first: no merge can reach across one.
    seen = count_letters(counts, old.markers)
    missing = Counter({letter: uses for letter, uses in seen.items() if uses > 1 and letter not in old.ids})
    letters = dict(missing.most_common(add))
    total = sum(len(word) * count for word, count in counts.items())
    base = append_tokens(old, letters, [], total) if letters else old
    joins = rules_of(old.backend).joiner(old.markers)
    fixed = {*(old.tokens[id] for id in old.fixed_ids), *listed_symbols(old.backend.spec)}

    def join(left: str, right: str) -> str | None:
        token = joins(left, right)
        # Making an old token again could set off old merges, which this training does not replay.
        return None if left in fixed or right in fixed or token in base.ids else token

    words = _tokenize(base, counts)
    slots = add - len(letters)
    merges = list(track(islice(learn_merges(words, join), slots), "Merging", total=slots, unit="merge"))
    learned = {merge.token: merge.count for merge in merges}
    return append_tokens(
        base, learned, [(m.left, m.right) for m in merges], int(words.lengths @ words.counts)
    )


def lengthened_words(old: Vocabulary, new: Vocabulary, counts: Mapping[str, int]) -> list[str]:
    """The words that now take more tokens than they did, the most frequent first."""
    words, unknown = sorted(counts, key=lambda word: -counts[word]), old.roles.get("unk")
    before, after = old.backend.engine.segment(words), new.backend.engine.segment(words)
    return [
        text_of(word, old.markers).strip()
        for word, was, now in zip(words, before, after, strict=True)
        if len(now) > len(was) and unknown not in was
    ]


def _tokenize(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Words:
    encoded = vocabulary.backend.engine.segment(list(counts))
    return Words(
        symbols=np.fromiter(chain.from_iterable(encoded), np.int32),
        lengths=np.fromiter(map(len, encoded), np.int64),
        counts=np.fromiter(counts.values(), np.int64),
        names=list(vocabulary.tokens),
    )
