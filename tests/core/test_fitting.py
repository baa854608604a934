import hashlib
import os
import subprocess
import sys
import warnings
from collections import Counter

import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, MIXED, SCRIPTS, TOKENIZERS, published, train_sentencepiece

import vocabmove as vm
from vocabmove.core.fit import fit_sizes

WORDS = st.lists(st.text("abcé", min_size=1, max_size=7), min_size=1, max_size=25)


def test_the_four_words_by_hand():
    ten = vm.fit(FOUR_WORDS, merges=10)
    assert [" ".join(pair) for pair in ten.merges] == [
        *("e s", "es t</w>", "l o", "e w", "ew est</w>"),
        *("n ewest</w>", "lo w</w>", "d est</w>", "i dest</w>", "w idest</w>"),
    ]
    assert ten.tokens[:13] == (
        "[UNK]",
        "d",
        "e",
        "i",
        "l",
        "n",
        "o",
        "r</w>",
        "s",
        "t</w>",
        "w",
        "w</w>",
        "es",
    )
    assert ten == vm.fit(FOUR_WORDS, size=22) == vm.fit(Counter(FOUR_WORDS).elements(), merges=10)


@given(WORDS)
def test_bpe_learns_and_replays_the_oracles_merges(words):
    counts = [(oracle.spell(word, end="</w>"), count) for word, count in Counter(words).items()]
    expected = list(oracle.merges(counts))
    vocabulary = vm.fit([" ".join(words)])
    assert list(vocabulary.merges) == [merge[:2] for merge in expected]
    symbols = oracle.spell(words[0], end="</w>")
    for left, right, token, _ in expected:
        symbols = oracle.replace(symbols, (left, right), token)
    assert vocabulary.tokenize(words[0]) == symbols


@given(WORDS)
def test_wordpiece_learns_the_oracles_merges(words):
    counts = [(oracle.spell(word, inner="##"), count) for word, count in Counter(words).items()]
    expected = oracle.merges(counts, join=lambda left, right: left + right[2:], likelihood=True)
    assert list(vm.fit(words, scheme="wordpiece").merges) == [merge[:2] for merge in expected]


def test_byte_level_has_every_byte_and_no_unknown():
    vocabulary = vm.fit(FOUR_WORDS, scheme="byte-bpe", size=266)
    assert [piece.data for piece in vocabulary.pieces[:256]] == [bytes([byte]) for byte in range(256)]
    assert (len(vocabulary.merges), dict(vocabulary.roles)) == (10, {})


def test_a_fit_is_repeatable_to_the_byte(tmp_path):
    train_sentencepiece(tmp_path / "like.model")
    code = f"""
import vocabmove as vm
texts = vm.read_corpus("reports")
fits = [vm.fit(texts, scheme=scheme) for scheme in ("bpe", "wordpiece", "byte-bpe", "stream-bpe", "word")]
unigram = vm.load({str(tmp_path / "like.model")!r})
fits += [vm.fit(texts, like=unigram, size=90), vm.extend(unigram, texts, add=20)]
fits += [vm.trim(unigram, texts, size=400)]
print(ascii([fit.backend.files() for fit in fits]))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert len({hashlib.sha256(run).digest() for run in runs}) == 1


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe"])
def test_many_sizes_equal_separate_fits(scheme):
    sizes = [420, 400, 440]
    assert fit_sizes(SCRIPTS * 2, sizes, scheme=scheme)[0] == [
        vm.fit(SCRIPTS * 2, size=s, scheme=scheme) for s in sizes
    ]


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word"])
def test_like_one_of_our_own_is_that_scheme(scheme):
    template = vm.fit(FOUR_WORDS, scheme=scheme)
    assert vm.fit(SCRIPTS * 2, like=template) == vm.fit(SCRIPTS * 2, scheme=scheme)


def test_a_corpus_that_runs_out_says_so():
    with pytest.warns(vm.VocabMoveWarning, match="25 tokens, short of 100"):
        assert len(vm.fit(FOUR_WORDS, size=100)) == 25


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "empty"),
        (["", " \n"], {}, "empty"),
        (["", " \n"], {"scheme": "byte-bpe"}, "empty"),
        ("low lower", {}, r"\[text\].*read_corpus\(path\)"),
        (FOUR_WORDS, {"size": 11}, "need 12 tokens"),
        (FOUR_WORDS, {"size": 255, "scheme": "byte-bpe"}, "need 256 tokens"),
        (FOUR_WORDS, {"size": 20, "merges": 3}, "not both"),
        (FOUR_WORDS, {"size": "20"}, "whole number"),
        (FOUR_WORDS, {"merges": -1}, "whole number"),
        (FOUR_WORDS, {"scheme": "BPE"}, "not one of: bpe"),
        (FOUR_WORDS, {"scheme": "word", "merges": 2}, "no merges"),
        (FOUR_WORDS, {"sizes": 20}, "no option 'sizes'"),
        (FOUR_WORDS, {"like": vm.fit(FOUR_WORDS), "scheme": "wordpiece"}, "does not go with"),
    ],
)
def test_bad_requests_are_named(texts, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.fit(texts, **options)


def check_like(like):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        new = vm.fit(MIXED, like=like, size=1200)
    assert (len(new), len(set(new.tokens)), new.scheme, new.markers) == (
        1200,
        1200,
        like.scheme,
        like.markers,
    )
    assert {role: new.tokens[id] for role, id in new.roles.items()} == {
        role: like.tokens[id] for role, id in like.roles.items()
    }
    readings = new.encode_batch(MIXED)
    assert not any(new.roles.get("unk") in ids for ids in readings)
    assert sum(map(len, readings)) < sum(map(len, MIXED)) / 2.2
    assert new.decode(new.encode(SCRIPTS[0])) == like.decode(like.encode(SCRIPTS[0]))
    return new


@pytest.mark.hub
@pytest.mark.parametrize("name", TOKENIZERS)
def test_like_each_published_family(name):
    like = published(name)
    new = check_like(like)
    framed = [[v.tokens[id] for id in v.backend.engine._library.encode("").ids] for v in (like, new)]
    assert framed[0] == framed[1]


@pytest.mark.parametrize("options", [{"model_type": "unigram"}, {"model_type": "bpe", "byte_fallback": True}])
def test_like_sentencepiece(options, tmp_path):
    check_like(vm.load(train_sentencepiece(tmp_path / "sp.model", **options)))


@pytest.mark.hub
def test_like_keeps_structural_ids():
    roberta = vm.fit(MIXED, like=published("FacebookAI/roberta-base"), size=600)
    assert (*roberta.tokens[:4], roberta.tokens[-1]) == ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
    t5 = vm.fit(MIXED, like=published("google-t5/t5-small"), size=600)
    assert (t5.tokens[0], *t5.tokens[-2:]) == ("<pad>", "<extra_id_1>", "<extra_id_0>")
