import pytest

import vocabmove as vm
from vocabmove.notebook.compare_schemes import compare_schemes


def test_savings_are_those_of_encoding_the_texts():
    train, held_out = vm.split_corpus(list(vm.read_corpus("python"))[:900])
    runs = [
        {"scheme": "byte-bpe", "size": 600},
        {"scheme": "dh-bpe", "size": 700},
        {"scheme": "dh-bpe", "size": 700, "overshoot": 1.0},
    ]
    frame = compare_schemes(iter(train), {"held out": iter(held_out)}, runs)

    def length(vocabulary):
        return sum(map(len, vocabulary.encode_batch(held_out)))

    for run, saved in zip(runs[:2], frame["held out"], strict=False):
        baseline = vm.min_token(vm.fit(train, scheme="byte-bpe", size=run["size"]))
        assert saved == pytest.approx(100 - 100 * length(vm.fit(train, **run)) / length(baseline))
    assert frame["held out"].isna().tolist() == [False, False, True]
    assert list(frame.index)[1:] == [("dh-bpe", 700, "default"), ("dh-bpe", 700, 1.0)]


@pytest.mark.parametrize(
    ("corpora", "runs", "message"),
    [
        (["ab"], [{"scheme": "dh-bpe", "size": 257}], "Name the corpora"),
        ({"a": ["ab"]}, ["dh-bpe"], "needs a scheme and a size"),
        ({"a": ["ab"]}, [{"scheme": "word", "size": 257}], "not one of"),
        ({"a": ["ab"]}, [{"scheme": "dh-bpe", "size": 257, "ratio": -1}], "ratio must be"),
    ],
)
def test_bad_input_is_named(corpora, runs, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        compare_schemes(["ab ab"], corpora, runs)


def test_the_savings_on_books(shared):
    text = "".join(vm.read_corpus(shared / "corpora" / "books.txt"))
    train = [text[start : start + 20_000] for start in range(0, len(text), 20_000)]
    held_out = train[9::10]
    del train[9::10]
    runs = [{"scheme": scheme, "size": 12_000} for scheme in ("dh-bpe", "affinity")]
    dh_bpe, affinity = compare_schemes(train, {"held out": held_out}, runs)["held out"]
    assert dh_bpe >= 0.5 and affinity >= 1.0
