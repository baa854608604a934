import random
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vocabmove import VocabMoveError, read_corpus
from vocabmove.trainers import batched_merges, linked_list
from vocabmove.trainers import bpe as merging
from vocabmove.trainers.bpe import Words, learn_merges, to_symbols
from vocabmove.trainers.rules import Rules, kind_of
from vocabmove.trainers.word_counts import WordCounts
from vocabmove.trainers.wordpiece import learn_wordpiece

FOUR_WORDS = {"low": 5, "lower": 2, "newest": 6, "widest": 3}

word_counts = st.dictionaries(st.text("abc", min_size=1, max_size=24), st.integers(1, 9), max_size=12)
# With FEW at 0 every step takes the NumPy form, and at 3 the two forms alternate. Surveys shrink with it.
both_forms = pytest.mark.parametrize("few", [0, 3, linked_list.FEW])


def spelled(counts, **markers):
    return [(oracle.spell(word, **markers), count) for word, count in counts.items()]


def join_inner(left, right):
    return left + right.removeprefix("##")


def as_words(spellings):
    names = sorted({symbol for symbols, _ in spellings for symbol in symbols})
    symbols = [names.index(symbol) for symbols, _ in spellings for symbol in symbols]
    lengths, counts = [len(symbols) for symbols, _ in spellings], [count for _, count in spellings]
    return Words(np.array(symbols, int), np.array(lengths, int), np.array(counts, int), names)


def test_four_words():
    merges = learn_merges(to_symbols(FOUR_WORDS, end="</w>"), str.__add__)
    assert [merge.token for merge in islice(merges, 6)] == [
        "es",
        "est</w>",
        "lo",
        "ew",
        "ewest</w>",
        "newest</w>",
    ]


@given(st.dictionaries(st.text(max_size=6), st.integers(1, 9)), st.sampled_from(["", "</w>"]), st.booleans())
def test_to_symbols_marks_positions(counts, end, continued):
    markers = {"end": end, "inner": "##" * continued}
    words = to_symbols(counts, **markers)
    expected = [symbol for word in counts if word for symbol in oracle.spell(word, **markers)]
    assert [words.names[symbol] for symbol in words.symbols] == expected
    assert words.names == sorted(set(expected))


@both_forms
@given(word_counts, st.sampled_from(["smallest", "first"]), st.integers(1, 3), st.sampled_from(["", "</w>"]))
def test_merges_are_the_oracles(few, counts, ties, min_count, end):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linked_list, "FEW", few)
        patch.setattr(merging, "FIRST_SURVEY", few + 1)
        merges = list(learn_merges(to_symbols(counts, end=end), str.__add__, min_count=min_count, ties=ties))
    assert merges == list(oracle.merges(spelled(counts, end=end), min_count=min_count, ties=ties))


@both_forms
@given(word_counts, st.sampled_from([1, 10**9]))
def test_wordpiece_merges_are_the_oracles(few, counts, scale):
    counts = {word: count * scale + len(word) % 2 for word, count in counts.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linked_list, "FEW", few)
        patch.setattr(merging, "FIRST_SURVEY", few + 1)
        merges = list(learn_wordpiece(to_symbols(counts, inner="##"), join_inner))
    assert merges == list(oracle.merges(spelled(counts, inner="##"), join_inner, likelihood=True))


@both_forms
@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from(["a", "b", "ab", "ba", "aa"]), max_size=16), st.integers(1, 4))
    ),
    st.sampled_from(["smallest", "first"]),
)
def test_tokens_that_exist_already_and_refused_pairs(few, spellings, ties):
    def join(left, right):
        return None if left + right in ("bb", "aba") else left + right

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linked_list, "FEW", few)
        patch.setattr(merging, "FIRST_SURVEY", few + 1)
        words = as_words(spellings)
        assert list(learn_merges(words, join, ties=ties)) == list(oracle.merges(spellings, join, ties=ties))
        assert list(learn_wordpiece(words, join)) == list(oracle.merges(spellings, join, likelihood=True))


@pytest.mark.parametrize("credit, walk", [(10**9, 256), (10**9, 2), (1000, 256)])
@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.lists(st.sampled_from("abcde"), max_size=20), st.integers(1, 6)), max_size=8),
    st.lists(
        st.tuples(st.lists(st.sampled_from(["a", "b", "ab", "cd"]), max_size=6), st.just(2)), max_size=1
    ),
    st.sets(st.text("abcde", min_size=2, max_size=3), max_size=12),
    st.integers(1, 3),
)
def test_rounds_give_the_oracles_merges_wherever_they_stop(credit, walk, letters, tokens, refused, min_count):
    def join(left, right):
        return None if left + right in refused else left + right

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "FEW_SYMBOLS", 1)
        patch.setattr(batched_merges, "CREDIT_PER_PLACE", credit)
        patch.setattr(batched_merges, "MAX_WALK", walk)
        merges = list(learn_merges(as_words(letters + tokens), join, min_count=min_count))
    assert merges == list(oracle.merges(letters + tokens, join, min_count=min_count))


@pytest.mark.parametrize("end", ["", "</w>"])
def test_rounds_alone_learn_real_text_as_single_merges_do(end, monkeypatch):
    words = to_symbols(Counter("".join(islice(read_corpus("python"), 1500)).split()), end=end)

    def join(left, right):
        return None if left[-1].isdigit() or len(left + right) > 12 else left + right

    with monkeypatch.context() as patch:
        patch.delattr(merging, "LinkedList")
        patch.setattr(batched_merges, "CREDIT_PER_PLACE", 100)
        in_rounds = list(learn_merges(words, join))
    monkeypatch.setattr(merging, "FEW_SYMBOLS", 2**31)
    assert in_rounds == list(learn_merges(words, join))


def cut_words(counts, is_forbidden, kind_of):
    words = WordCounts.of(counts)
    return words.cut([words.forbidden_pairs(is_forbidden, kind_of)]).as_dict()


@given(word_counts.filter(bool), st.sets(st.text("abc", min_size=2, max_size=2)))
def test_cutting_words_at_forbidden_pairs_keeps_the_merges(counts, forbidden):
    def join(left, right):
        return None if left[-1] + right[0] in forbidden else left + right

    parts = cut_words(counts, forbidden.__contains__, str)
    assert not any(pair in part for pair in forbidden for part in parts)
    assert list(oracle.merges(spelled(parts))) == list(oracle.merges(spelled(counts), join))


def test_a_skewed_corpus_to_its_last_merge(monkeypatch):
    monkeypatch.setattr(merging, "FIRST_SURVEY", 8)
    generator = random.Random(0)
    words = [
        "".join(generator.choices("etaoin", range(6, 0, -1), k=generator.randint(1, 9))) for _ in range(400)
    ]
    counts = Counter(generator.choices(words, [1 / rank for rank in range(1, 401)], k=20_000))
    assert list(learn_merges(to_symbols(counts), str.__add__)) == list(oracle.merges(spelled(counts)))


def test_a_run_of_one_letter_doubles():
    merges = list(learn_merges(to_symbols({"a" * 2**20: 1}), str.__add__))
    assert [len(merge.token) for merge in merges] == [2**power for power in range(1, 20)]


def test_a_long_repeated_word_meets_the_limit_instead_of_filling_memory():
    word = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz", k=60_000))
    with pytest.raises(VocabMoveError, match="limit of 33,554,432 characters"):
        list(learn_merges(to_symbols({word: 2}), str.__add__))


def test_keys_too_wide_to_pack_are_still_sorted():
    keys, positions = linked_list.sort_by_key(np.array([2**60, 1, 2**60, 1]), np.array([900, 70, 5, 600]), 10)
    assert keys.tolist() == [1, 1, 2**60, 2**60]
    assert positions.tolist() == [70, 600, 5, 900]


@given(st.text("a1▁ ,éяー字か\u0301٣\0", min_size=1, max_size=12), st.booleans(), st.booleans())
def test_one_character_of_each_kind_stands_for_all(word, split_digits, split_by_number):
    rules = Rules(split_digits, None, True, split_by_number, True)

    def is_forbidden(two):
        return not rules.allow(two.replace("▁", " "))

    cuts = [0, *(at for at in range(1, len(word)) if is_forbidden(word[at - 1 : at + 1])), len(word)]
    expected = Counter(word[start:stop] for start, stop in pairwise(cuts))
    assert cut_words({word: 1}, is_forbidden, kind_of) == expected
