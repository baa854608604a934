import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_moves import Plain, move_counts
from sample_texts import FOUR_WORDS, published

import vocabmove as vm

texts = st.lists(st.text("abcé", min_size=1, max_size=6), min_size=1, max_size=25).map(" ".join)


@pytest.fixture(scope="module")
def from_two():
    return vm.move(vm.fit(FOUR_WORDS, merges=2), vm.fit(FOUR_WORDS, merges=10), via="text")


@given(texts, texts)
def test_census_and_lengths_agree_with_the_oracle(old_text, new_text):
    old, new = vm.fit([old_text]), vm.fit([new_text])
    expected = move_counts(Plain(old_text), Plain(new_text))
    del expected["rows_per_reread"]
    assert vm.census(old, new)["text"].to_dict().items() >= expected.items()
    reading = Plain(old_text).read(new_text)
    assert vm.lengths({"old": old}, {"new": [new_text]}).values.tolist() == [
        [len(reading), reading.count("[UNK]")]
    ]


def test_lengths_reads_a_generator_once_for_every_vocabulary(from_two):
    frame = vm.lengths({"old": from_two.old, "new": from_two.new}, {"text": iter(["low"] * 5000)})
    assert frame["pieces"].to_dict() == {("text", "old"): 15_000, ("text", "new"): 5000}


def test_every_number_is_accounted_for_once(from_two):
    frame = vm.table_accounting(from_two, width=10, texts=["newest newest lower"])
    assert frame.query("rows > 0")["numbers"].to_dict() == {
        "special": 10,
        "copied": 130,
        "read again intact": 60,
        "false marker": 10,
        "letters lost": 10,
    }
    assert frame["share"].sum() == pytest.approx(1)
    # newest</w> twice, then lo, w, e and r</w>
    assert frame.query("share_of_text > 0")["share_of_text"].to_dict() == pytest.approx(
        {"copied": 3 / 6, "read again intact": 2 / 6, "letters lost": 1 / 6}
    )


def test_shared_pieces_finds_another_job():
    old_texts, new_texts = ["pan man to to"], ["an an to to to into"]
    moved = vm.move(vm.fit(old_texts), vm.fit(new_texts))
    assert vm.shared_pieces(moved, old_texts, new_texts).drop(columns="id").values.tolist() == [
        ["an</w>", 2, 2, 0, ["man", "pan"], ["an"]],
        ["to</w>", 2, 4, 0.75, ["to"], ["to", "into"]],
    ]


def test_shared_pieces_shows_words_and_not_byte_names():
    texts = ["un été été"]
    vocabulary = vm.fit(texts, scheme="byte-bpe")
    assert vm.shared_pieces(vm.move(vocabulary, vocabulary), texts, texts)["new_words"].tolist() == [["été"]]


def test_bad_input_is_named(from_two):
    with pytest.raises(vm.VocabMoveError, match="Name both"):
        vm.lengths([from_two.old], {"text": ["low"]})
    with pytest.raises(vm.VocabMoveError, match="many texts"):
        vm.lengths({"old": from_two.old}, {"text": "low"})
    with pytest.raises(vm.VocabMoveError, match="width"):
        vm.table_accounting(from_two, width=0)
    with pytest.raises(vm.VocabMoveError, match="not a Vocabulary"):
        vm.table_accounting(from_two.new)


@pytest.mark.hub
def test_census_of_published_tokenizers():
    census = vm.census(published("openai-community/gpt2"), published("google-bert/bert-base-cased"))
    assert census.loc[["special", "copied", "reread", "nothing"]].sum().tolist() == [28_996, 28_996]
    assert census.loc["other_position", "fragment"] < census.loc["other_position", "text"] / 10


def test_lengths_takes_word_counts_without_spelling_them_out():
    counts = {"GATN": 10**15, "AC": 2}
    frame = vm.lengths({"dna": vm.from_tokens(list("ACGT"))}, {"reads": counts})
    assert frame.iloc[0].to_dict() == {"pieces": 4 * 10**15 + 4, "unknown": 10**15}
