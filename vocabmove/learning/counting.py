"""Counting words: the only step of a fit that grows with the corpus."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from vocabmove.corpora import as_texts
from vocabmove.formats.splitting import Splitter


def count_words(texts: Iterable[str], spec: Mapping[str, Any], *, executor: Any = None) -> dict[str, int]:
    weights = texts if isinstance(texts, Mapping) else Counter(as_texts(texts))
    counts: Counter[str] = Counter()
    for words, weight in zip(Splitter(spec).split(list(weights)), weights.values(), strict=True):
        for word in words:
            counts[word] += weight
    return dict(counts)
