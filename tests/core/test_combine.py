import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS

import vocabmove as vm

THREE, TEN = vm.fit(FOUR_WORDS, merges=3), vm.fit(FOUR_WORDS, merges=10)
GROW = vm.move(THREE, TEN)
WITH_GAPS = vm.move(THREE, vm.fit(FOUR_WORDS, scheme="byte-bpe", size=266))
TABLE = np.random.default_rng(0).normal(5, 2, (15, 8))


@pytest.mark.parametrize("combine", ["mean", "length", "frequency", "longest", "first", "last"])
@given(seed=st.integers(0, 1000), shape=st.sampled_from([(15,), (15, 3)]))
def test_each_way_to_combine_matches_a_plain_loop(combine, seed, shape):
    random = np.random.default_rng(seed)
    table, counts = random.normal(size=shape), random.integers(0, 3, 15)

    def row(ids):
        lengths = [len(THREE.tokens[id].removesuffix("</w>")) for id in ids]
        if combine in {"longest", "first", "last"}:
            return table[ids[{"longest": np.argmax(lengths), "first": 0, "last": -1}[combine]]]
        weights = {"mean": None, "length": lengths, "frequency": counts[ids] if counts[ids].any() else None}
        return np.average(table[ids], axis=0, weights=weights[combine])

    expected = [row(list(ids)) for ids in GROW.sources]
    np.testing.assert_allclose(GROW.apply(table, combine=combine, counts=counts), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_half_precision_keeps_its_type_and_adds_up(dtype):
    long = vm.move(THREE, TEN, overrides={"ew": ["e"] * 1000, "lo": []})
    table = long.apply(np.ones((15, 4), dtype))
    assert table.dtype == dtype
    assert (table == 1).all()


def test_copied_rows_are_exact_and_the_old_table_is_untouched():
    table = np.asfortranarray(TABLE.astype(np.float32))
    new = GROW.apply(table)
    assert new[:15].tobytes() == TABLE.astype(np.float32).tobytes() == table.tobytes()
    assert new.flags.c_contiguous


def test_whole_numbers_are_not_rounded():
    assert GROW.apply(np.arange(15))[TEN.tokens.index("ew")] == (2 + 10) / 2
    assert GROW.apply(np.arange(15))[TEN.tokens.index("low</w>")] == (14 + 11) / 2


def test_a_token_with_no_rows_gets_what_was_asked():
    np.testing.assert_allclose(WITH_GAPS.apply(TABLE)[32], TABLE.mean(axis=0))
    first, again, other = (WITH_GAPS.apply(TABLE, fill="random", seed=seed)[9:14] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()
    assert abs(first.mean() - 5) < 1
    with pytest.raises(vm.VocabMoveError, match="10 new tokens have no old rows"):
        WITH_GAPS.apply(TABLE, fill="error")


def test_a_zero_row_is_never_silent():
    table = TABLE.copy()
    table[THREE.tokens.index("w")] = -table[THREE.tokens.index("e")]
    with pytest.warns(vm.VocabMoveWarning, match="all zero"):
        GROW.apply(table)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE[:14], {}, "14 rows.* 15"),
        (np.ones((16, 2)), {}, "padding"),
        (np.ones((15, 2, 2)), {}, "matrix or a vector"),
        (["a"] * 15, {}, "numbers"),
        (np.where(np.arange(15) == 4, np.nan, 1), {}, "row 4"),
        (TABLE, {"combine": "median"}, "not one of"),
        (TABLE, {"fill": "zero"}, "not one of"),
        (TABLE, {"combine": "frequency"}, "needs counts"),
        (TABLE, {"combine": "frequency", "counts": [-1] * 15}, "needs counts"),
    ],
)
def test_bad_tables_are_named(table, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        GROW.apply(table, **options)
