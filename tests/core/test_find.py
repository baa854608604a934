import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, SCRIPTS
from tokenizers import Tokenizer, models, normalizers

import vocabmove as vm
from vocabmove import display

BYTES = vm.fit([" хлеб BOM bomb\n\n", *SCRIPTS] * 2, scheme="byte-bpe")


@pytest.mark.parametrize("query", ["␣BOM", " BOM", "ĠBOM", "BOM"])
def test_a_token_is_found_as_typed_shown_or_spelled(query):
    assert BYTES.find(query).iloc[0].tolist() == [BYTES.ids["ĠBOM"], "ĠBOM", " BOM"]


def test_any_case_and_longer_tokens_follow_the_closest():
    found = BYTES.find("bom").text.tolist()
    assert found.index(" BOM") < found.index(" bomb")
    assert BYTES.find("ХЛЕБ").token[0] == "ĠÑħÐ»ÐµÐ±"
    assert list(BYTES.find("no such token")) == ["id", "token", "text"] and BYTES.find("no such token").empty


@given(st.integers(0, len(BYTES) - 1))
def test_every_token_is_found_by_what_a_display_shows(id):
    assert id in BYTES.find(display.visible(BYTES.pieces[id].spaced)).id.tolist()


def test_markers_and_normalisers_do_not_hide_a_token():
    assert vm.fit(FOUR_WORDS, merges=3).find("est</w>").text[0] == "est"
    uncased = Tokenizer(models.WordPiece({"[UNK]": 0, "zurich": 1, "##rich": 2}))
    uncased.normalizer = normalizers.BertNormalizer()
    assert vm.load(uncased).find("Zürich").id.tolist() == [1]
    assert vm.load(uncased).find("rich").token.tolist() == ["##rich", "zurich"]


def test_a_move_finds_its_own_rows():
    moved = vm.move(vm.fit(FOUR_WORDS, scheme="byte-bpe"), BYTES)
    row = moved.find("хлеб").iloc[0]
    assert row.equals(moved.to_frame().iloc[row.id]) and (row.text, row.route) == (" хлеб", "reread")


@pytest.mark.parametrize("query", ["", 5, None, "\ud800"])
def test_a_query_must_be_text(query):
    with pytest.raises(vm.VocabMoveError, match="text to look for"):
        BYTES.find(query)
