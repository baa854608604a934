from collections import Counter
from itertools import islice

import pytest

import vocabmove as vm
from vocabmove.edit.usage import count_repeats


@pytest.mark.parametrize(
    "options",
    [{"scheme": scheme} for scheme in ("bpe", "byte-bpe", "wordpiece", "stream-bpe")]
    + [{"byte_fallback": True}],
    ids=str,
)
def test_repeats_are_those_of_the_encoded_texts(options):
    texts = ["", "é é\n", *islice(vm.read_corpus("python"), 100)]
    vocabulary, expected = vm.fit(texts, merges=100, **options), Counter()
    for ids in vocabulary.encode_batch(texts):
        expected += Counter(ids) - Counter(set(ids))
    repeats = count_repeats(vocabulary, texts)
    assert expected
    assert repeats.tolist() == [expected[id] for id in range(len(vocabulary))]


def test_no_texts_have_no_repeats_and_build_no_pipeline(monkeypatch):
    vocabulary = vm.from_tokens(list("ACGT"))
    monkeypatch.delattr(type(vocabulary.backend), "counting_spec")
    assert count_repeats(vocabulary, []).tolist() == [0] * len(vocabulary)
