"""DH-BPE and its baselines, against their descriptions written out plainly."""

import math
import random
import re
import warnings
from collections import Counter
from fractions import Fraction

import oracle
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from shortest_cuts import exposure, shortest_cuts

import vocabmove as vm
from vocabmove.trainers.pruning import PRUNERS

counts = st.dictionaries(st.text("abĠ", min_size=2, max_size=7), st.integers(1, 9), min_size=6, max_size=14)


def merges_of(counts):
    merges = list(oracle.merges([(oracle.spell(word), count) for word, count in counts.items()]))
    assume(len({token for _, _, token, _ in merges}) == len(merges))
    return merges


def exposure_under_merges(counts, merges):
    uses = Counter()
    for word, count in counts.items():
        spaced = "|" + "||".join(word) + "|"
        for left, right, token, _ in merges:
            spaced = spaced.replace(f"|{left}||{right}|", f"|{token}|")
        for token in spaced.strip("|").split("||"):
            uses[token] += count
    return uses


def described(scheme, counts, merges, slots, overshoot, ratio, protect):
    """The chosen tokens, which are too few if the pool is short."""
    pool = merges[: math.ceil(Fraction(str(overshoot)) * slots)]
    tokens = [token for _, _, token, _ in pool]
    uses = exposure(counts, tokens) if scheme == "dh-bpe" else exposure_under_merges(counts, pool)
    protected = [token for token in tokens if protect and token.startswith("ĠĠ")]
    threshold = Fraction(str(ratio)) * merges[slots - 1][3]
    eligible = [token for token in tokens if token not in protected and uses[token] >= threshold]
    return sorted([*protected, *eligible][:slots], key=tokens.index)


def length(counts, tokens):
    return sum(count * len(shortest_cuts(word, {*tokens, *word})[0]) for word, count in counts.items())


@pytest.fixture(scope="module")
def code():
    return list(vm.read_corpus("python"))[:900]


@pytest.fixture(scope="module")
def fitted(code):
    return {scheme: vm.fit(code, scheme=scheme, size=800) for scheme in PRUNERS}


@pytest.mark.parametrize("scheme", ["dh-bpe", "pruned-bpe"])
@given(counts, st.integers(1, 7), st.sampled_from([1, 1.3, 2]), st.sampled_from([0, 0.3, 0.7]), st.booleans())
def test_an_explicit_overshoot_follows_the_description(scheme, counts, slots, overshoot, ratio, protect):
    merges = merges_of(counts)
    assume(len(merges) >= slots)
    expected = described(scheme, counts, merges, slots, overshoot, ratio, protect)
    options = {"overshoot": overshoot, "ratio": ratio, "protect_spaces": protect}
    if len(expected) == slots:
        assert PRUNERS[scheme](counts, slots, str.__add__, **options) == expected
    else:
        with pytest.raises(vm.VocabMoveError, match=f": {slots - len(expected)} short"):
            PRUNERS[scheme](counts, slots, str.__add__, **options)


@pytest.mark.parametrize("scheme", ["dh-bpe", "pruned-bpe"])
@given(counts, st.integers(1, 7))
def test_the_default_is_the_smallest_sufficient_overshoot(scheme, counts, slots):
    merges = merges_of(counts)
    assume(len(merges) >= slots)
    pools = (Fraction(size, slots) for size in range(slots, 3 * slots + 1))
    tried = (described(scheme, counts, merges, slots, factor, 0.5, True) for factor in pools)
    expected = next((tokens for tokens in tried if len(tokens) == slots), None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        chosen = PRUNERS[scheme](counts, slots, str.__add__, ratio=0.5, protect_spaces=True)
    assert len(set(chosen)) == slots
    if expected is None:
        assert "lowered from" in str(caught[0].message)
    else:
        assert chosen == expected and not caught


@given(counts, st.integers(1, 8))
def test_mingram_keeps_tokens_that_its_paths_use(counts, slots):
    pool = [token for _, _, token, _ in merges_of(counts)][: 2 * slots]
    on_a_path = {t for word in counts for cut in shortest_cuts(word, {*pool, *word}) for t in cut}
    on_every_path = {
        token for word in counts for token in set(pool).intersection(*shortest_cuts(word, {*pool, *word}))
    }
    chosen = set(PRUNERS["mingram"](counts, slots, str.__add__, overshoot=2))
    assert chosen <= set(pool) and len(chosen) == min(slots, len(pool))
    assert chosen <= on_a_path or chosen >= on_every_path


def test_mingram_drops_the_stepping_stone_and_the_rarest():
    counts = {"abc": 9, "de": 5, "fg": 3}
    assert PRUNERS["mingram"](counts, 2, str.__add__, overshoot=2) == ["abc", "de"]


@given(st.lists(st.permutations("abcde").map("".join), min_size=4, max_size=9), st.integers(2, 7))
def test_mingram_pp_drops_the_token_that_costs_least(words, slots):
    counts = {word: 2 + index for index, word in enumerate(words)}
    pool = [token for _, _, token, _ in merges_of(counts)][: slots + 1]
    assume(len(pool) > slots)
    chosen = PRUNERS["mingram-pp"](counts, slots, str.__add__, overshoot=1.01)
    assert length(counts, chosen) == min(length(counts, set(pool) - {token}) for token in pool)


@given(counts, st.integers(1, 6))
def test_affinity_is_never_longer_than_bpe_on_its_training_text(counts, slots):
    plain = [token for _, _, token, _ in merges_of(counts)][:slots]
    chosen = PRUNERS["affinity"](counts, slots, str.__add__)
    assert len(set(chosen)) == len(plain)
    assert length(counts, chosen) <= length(counts, plain)


def test_affinity_finds_tokens_that_no_merge_order_reaches_in_time():
    assert sorted(PRUNERS["affinity"]({"abcdef": 30, "uvwxyz": 20}, 2, str.__add__)) == ["abcdef", "uvwxyz"]


def test_affinity_does_not_spend_its_slots_on_every_length_of_a_rule():
    words = {"".join(random.Random(seed).choices("abcdefgh", k=3)): 10 for seed in range(40)}
    chosen = PRUNERS["affinity"](words | {"-" * 80: 5}, 30, str.__add__)
    assert 1 <= sum("-" in token for token in chosen) <= 3


@pytest.mark.parametrize("scheme", PRUNERS)
def test_the_size_is_exact_and_any_text_comes_back_shorter_than_under_bpe(scheme, fitted, code, tmp_path):
    vocabulary, text = fitted[scheme], "def  f():\r\n\t\0 naïve 中文 🙂"
    assert (len(vocabulary), vocabulary.scheme) == (800, "min-token")
    assert vocabulary.decode(vocabulary.encode(text)) == text
    plain = vm.min_token(vm.fit(code, scheme="byte-bpe", size=800))
    assert sum(map(len, vocabulary.encode_batch(code))) < 0.995 * sum(map(len, plain.encode_batch(code)))
    vocabulary.save(tmp_path / "saved")
    assert vm.load(tmp_path / "saved").encode(text) == vocabulary.encode(text)


@pytest.mark.parametrize("scheme", PRUNERS)
def test_the_order_of_the_texts_does_not_matter(scheme, fitted, code):
    assert vm.fit(code[::-1], scheme=scheme, size=800) == fitted[scheme]


def test_moves_to_and_from_dh_bpe_keep_every_byte(fitted, code):
    plain = vm.fit(code, scheme="byte-bpe", size=700)
    for old, new in [(plain, fitted["dh-bpe"]), (fitted["dh-bpe"], plain)]:
        for piece, sources in zip(new.pieces, vm.move(old, new).sources, strict=True):
            assert b"".join(old.pieces[id].spaced for id in sources) == piece.spaced


@pytest.mark.models
def test_transformers_reads_dh_bpe_with_the_same_ids(fitted, code):
    assert fitted["dh-bpe"].to_transformers()(code[:50])["input_ids"] == fitted["dh-bpe"].encode_batch(
        code[:50]
    )


@pytest.mark.hub
def test_reserved_tokens_count_towards_the_size(code):
    vocabulary = vm.fit(code, scheme="dh-bpe", like="distilbert/distilgpt2", size=600)
    assert (len(vocabulary), vocabulary.roles["eos"]) == (600, 599)
    assert vocabulary.encode("<|endoftext|>") == [599]


def test_protection_keeps_a_run_of_spaces_that_is_only_a_stepping_stone():
    texts = ["     ab\ncd\nef"] * 5
    options = {"scheme": "dh-bpe", "size": 258, "overshoot": 3}
    assert "ĠĠ" in vm.fit(texts, **options, ratio=0.3).tokens
    assert "ĠĠ" not in vm.fit(texts, **options, ratio=0.3, protect_spaces=False).tokens


def test_a_short_pool_names_its_shortfall(code):
    with pytest.raises(vm.VocabMoveError, match="Try another overshoot") as caught:
        vm.fit(code, scheme="dh-bpe", size=800, overshoot=1.01)
    eligible, slots, short = map(
        int, re.search(r"(\d+) cand.* (\d+) slots: (\d+)", str(caught.value)).groups()
    )
    assert (slots, eligible + short) == (544, 544)


@pytest.mark.parametrize("scheme", PRUNERS)
def test_a_corpus_that_runs_out_warns_and_no_slots_is_allowed(scheme):
    with pytest.warns(vm.VocabMoveWarning, match="ran out"):
        assert len(vm.fit(["ab ab"], scheme=scheme, size=300)) == 257
    assert len(vm.fit(["ab ab"], scheme=scheme, size=256)) == 256


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("scheme", PRUNERS)
def test_very_long_words(scheme):
    texts = ["a" * 3000, "".join(random.Random(0).choices("ACGT", k=3000))]
    vocabulary = vm.fit(texts, scheme=scheme, size=290)
    assert len(vocabulary) == 290
    assert [vocabulary.decode(ids) for ids in vocabulary.encode_batch(texts)] == texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "dh-bpe", "overshoot": 0.9}, "overshoot must be a number, 1 or more"),
        ({"scheme": "dh-bpe", "ratio": float("nan")}, "ratio must be a number"),
        ({"scheme": "dh-bpe", "protect_spaces": "no"}, "True or False"),
        ({"scheme": "dh-bpe", "f": 1.2}, "It takes: overshoot, ratio, protect_spaces"),
        ({"scheme": "mingram", "overshoot": None}, "overshoot must be"),
        ({"scheme": "mingram-pp", "overshoot": float("inf")}, "overshoot must be"),
        ({"scheme": "affinity", "ratio": "0.4"}, "ratio must be"),
        ({"scheme": "dh-bpe", "size": None}, "needs size"),
        ({"scheme": "dh-bpe", "size": 255}, "too small"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.fit(["ab ab"], **{"size": 257, **options})


def test_the_manuals_example_of_affinity():
    counts = {"the": 6, "of": 8}
    learned = {
        (scheme, rows): set(vm.fit(counts, scheme=scheme, size=256 + rows).tokens[256:])
        for scheme in ("byte-bpe", "affinity")
        for rows in (1, 2)
    }
    assert list(learned.values()) == [{"of"}, {"of", "he"}, {"the"}, {"the", "of"}]
