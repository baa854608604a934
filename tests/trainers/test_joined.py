import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocabmove.trainers import joined

texts = st.lists(st.text("a\0é😀", max_size=5), max_size=5)


@given(texts)
def test_joined_texts_keep_their_characters_and_places(given_texts):
    text = joined.join(given_texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joined, "_LONGEST", 4)
        codes = joined.codes_of(text)
    assert codes.tolist() == list(map(ord, text))
    starts, lengths = joined.spans_of(codes)
    assert [text[at : at + length] for at, length in zip(starts, lengths, strict=True)] == given_texts
    assert joined.unjoin(text) == given_texts


@given(texts, st.sets(st.integers(0, 30)))
def test_a_letter_goes_before_each_place(given_texts, places):
    text = joined.join(given_texts)
    inside = np.array(sorted(places & set(range(len(text)))), int)
    expected = "".join("|" * (at in places) + letter for at, letter in enumerate(text))
    assert joined.with_inserted(joined.codes_of(text), inside, "|") == expected
