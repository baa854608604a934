import pytest
from hypothesis import given
from hypothesis import strategies as st

import vocabmove as vm
from vocabmove import models
from vocabmove.models.runtime.sampling import set_aside
from vocabmove.models.runtime.windows import UNSCORED, causal_windows


@given(st.lists(st.integers(1, 99), max_size=60), st.integers(1, 12), st.data())
def test_windows_score_each_id_once_after_its_true_context(ids, size, data):
    overlap = data.draw(st.integers(0, size - 1))
    windows = causal_windows(ids, 0, size, overlap=overlap)
    assert [id for window in windows for id in window.targets if id != UNSCORED] == ids
    done = 0
    for window in windows:
        assert len(window.ids) == len(window.targets) <= size
        for place, target in enumerate(window.targets):
            if target != UNSCORED:
                assert window.ids[: place + 1] == [0, *ids[done - place : done]]
                done += 1


@given(st.lists(st.text("ab é\n").map(lambda text: text + "\n")), st.integers(1, 20))
def test_passages_keep_all_the_text(lines, length):
    found = models.passages(lines, length=length)
    assert "".join(found).rstrip() == "".join(lines).rstrip()
    assert all(0 < len(passage) <= length for passage in found)


def test_passages_are_cut_before_a_space_and_never_fuse_two_texts():
    assert models.passages(["one two three", "four"], length=9) == ["one two", " three", "\nfour"]


def test_a_sample_has_the_size_asked_and_spans_the_corpus():
    found = models.passages((f"{number:09} " for number in range(50_000)), total=2000, length=100)
    assert 1900 <= sum(map(len, found)) <= 2200
    places = [int(passage.split()[0]) for passage in found]
    assert places == sorted(places) and places[0] < 2500 and places[-1] > 47_000


@pytest.mark.parametrize("count", [2, 9, 10, 35])
def test_some_is_always_set_aside_and_none_is_on_both_sides(count):
    learn, aside = set_aside(range(count))
    assert learn and aside and sorted(learn + aside) == list(range(count))


def test_a_bare_string_is_refused():
    with pytest.raises(vm.VocabMoveError, match="many texts"):
        models.passages("one text")
