import json
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from vocabmove.trainers import viterbi
from vocabmove.trainers.viterbi import Viterbi
from vocabmove.trainers.word_counts import WordCounts

LETTERS = "ab\0😀"
scores = st.sampled_from([-1.0, -2.0, -0.1, -0.2, -0.3])  # so that readings tie, or nearly do


@given(
    st.dictionaries(st.text(LETTERS, min_size=1, max_size=12), st.integers(1, 10**15), min_size=1),
    st.fixed_dictionaries(dict.fromkeys(LETTERS, scores)),
    st.dictionaries(st.text(LETTERS, min_size=2, max_size=4), scores | st.just(-np.inf), min_size=8),
)
def test_uses_are_the_librarys(counts, letters, longer):
    table = letters | longer
    model = {"type": "Unigram", "unk_id": None, "vocab": [row for row in table.items() if row[1] > -np.inf]}
    library, expected = Tokenizer.from_str(json.dumps({"model": model})), Counter()
    for word, count in counts.items():
        for token in library.encode(word).tokens:
            expected[token] += count
    for words in counts, dict(sorted(counts.items())):
        uses = Viterbi(WordCounts.of(words), list(table)).uses(np.array(list(table.values())))
        assert uses.tolist() == [expected[token] for token in table]


def test_a_very_long_word_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(viterbi, "LONGEST", 3)
    assert Viterbi(WordCounts.of({"aaaaaaa": 2}), ["a", "aa"]).uses(-np.ones(2)).tolist() == [6, 4]
