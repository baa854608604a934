"""What counts as a stray character, and when there are too many."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocabmove.models.evaluation.strays import chance_of_as_many, stray_characters, strays_more

CODE = ["def area(radius):\n    return 3.14 * radius**2\n" * 20 + "# café"]


@pytest.mark.parametrize(
    ("texts", "sample", "strays"),
    [
        (CODE, "\tx = {~y}\r\n", ""),
        (CODE, "# it’s “done” — really…", ""),
        (CODE, "x = 漢 + é + ü\x01", "漢ü\x01"),
        (CODE, "x\ufffd = 1", "\ufffd"),
        (CODE, "x = \ufffd", ""),
        (CODE, "x = " + "\ufffd" * 9, "\ufffd"),
        (["Хлеб готов."], "Щука, ёж and 漢", "漢"),
        (["Le café était prêt."], "où ça → là", "→"),
        (["broken \ufffd text"], "\ufffd too", "\ufffd"),
    ],
)
def test_a_stray_is_foreign_to_the_texts(texts, sample, strays):
    assert stray_characters([sample], texts) == [strays]


@given(st.lists(st.sampled_from("a é\n\x01漢ж🙂\u0301")).map("".join))
def test_no_text_strays_from_itself(text):
    assert stray_characters([text], [text]) == [""]


@pytest.mark.parametrize(("mine", "other"), [(0, 0), (3, 1), (1, 3), (5, 2), (5, 5)])
def test_the_chance_is_that_of_dealing_the_strays_out_at_random(mine, other):
    deals = [sum(place < 5 for place in deal) >= mine for deal in combinations(range(10), mine + other)]
    assert chance_of_as_many(mine, other, 5) == pytest.approx(sum(deals) / len(deals))


@pytest.mark.parametrize(
    ("mine", "other", "noticed"),
    [([1] * 12, [9, 9], True), ([1] * 3, [1, 1], False), ([9] * 5, [1, 1], True), ([], [9] * 9, False)],
)
def test_more_strays_or_more_runs_of_them_are_noticed(mine, other, noticed):
    samples = (
        ["漢" * length for length in lengths] + [""] * (64 - len(lengths)) for lengths in (mine, other)
    )
    assert strays_more(*samples) == noticed
