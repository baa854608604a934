from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vocabmove as vm

TEXTS = ["low lower", "newest widest", "low newest", "low lower"]


@pytest.mark.parametrize(
    "make",
    [
        tuple,
        iter,
        np.array,
        pd.Series,
        pyarrow.array,
        Counter,
        lambda texts: Counter(" ".join(texts).split()),
    ],
)
def test_every_kind_of_iterable_gives_one_vocabulary(make):
    assert vm.fit(make(TEXTS)).tokens == vm.fit(TEXTS).tokens


def test_a_datasets_column():
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"text": TEXTS})
    assert vm.fit(table["text"]).tokens == vm.fit(TEXTS).tokens
    with pytest.raises(vm.VocabMoveError, match="columns text"):
        vm.fit(table)
    with pytest.raises(vm.VocabMoveError, match="splits train"):
        vm.fit(datasets.DatasetDict(train=table))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one text", r"\[text\].*read_corpus\(path\)"),
        (Path("corpus.txt"), r"read_corpus\(path\)"),
        ([Path("corpus.txt")], r"read_corpus\(paths\)"),
        (None, "Expected texts"),
        ([], "empty"),
        (["", " \n"], "empty"),
        ({"word": 0}, "empty"),
        (["a", b"b"], "position 1 is of type bytes"),
        ([["a", "b"]], "position 0 is of type list"),
        ([{"text": "a"}], "one field"),
        (["a", "b\udc80"], r"position 1 holds a lone surrogate, U\+DC80"),
        ({"b\udc80": 1}, "lone surrogate"),
        (pd.Series(["a", None]), "position 1 is missing.*dropna"),
        (pd.Series(["a", pd.NA], dtype="string"), "position 1 is missing"),
        (pd.DataFrame({"id": [1], "text": ["a"]}), "columns id, text"),
        (pd.Series(TEXTS).value_counts(), "to_dict"),
        ({1: 2}, "of type int"),
        *[({"word": count}, "count of 'word'") for count in (-1, 1.5, "2", True, None, float("nan"), 10**30)],
    ],
)
def test_bad_texts_are_named(texts, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.fit(texts)


def test_whole_counts_of_any_type():
    assert vm.fit({"low": np.int32(2), "lower": 3.0}).merges == vm.fit({"low": 2, "lower": 3}).merges


def test_the_last_tenth_is_held_out_by_size():
    assert vm.split_corpus(["a" * 45, "b" * 45, "c" * 5, "d" * 5]) == (
        ["a" * 45, "b" * 45],
        ["c" * 5, "d" * 5],
    )


@given(st.lists(st.text("a \n", max_size=9)).map(lambda texts: ["b", *texts, "c", ""]), st.floats(0.01, 0.99))
def test_a_split_loses_nothing_and_leaves_text_on_both_sides(texts, share):
    train, held_out = vm.split_corpus(iter(texts), held_out=share)
    assert train + held_out == texts
    assert "".join(train).strip()
    assert "".join(held_out).strip()


@pytest.mark.parametrize(
    ("texts", "share", "message"),
    [
        (["a", " "], 0.1, "two texts"),
        ({"a": 1, "b": 2}, 0.1, "counts"),
        (TEXTS, 10, "share"),
        (TEXTS, "0.1", "share"),
    ],
)
def test_splits_that_cannot_be_made(texts, share, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.split_corpus(texts, held_out=share)
