import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, SCRIPTS

import vocabmove as vm

TWO, THREE, TEN = (vm.fit(FOUR_WORDS, merges=merges) for merges in (2, 3, 10))
WORDPIECE = vm.fit(FOUR_WORDS, scheme="wordpiece", size=22)
BYTES = vm.fit(FOUR_WORDS, scheme="byte-bpe", size=266)
WORDS = st.lists(st.text("abcé", min_size=1, max_size=6), min_size=1, max_size=20)


def rows(old, new, **options):
    return vm.move(old, new, **options).to_frame().set_index("token")


def test_shrinking_is_a_pure_copy():
    summary = vm.move(TEN, THREE, via="text").summary()
    assert (summary.copied, summary.special, summary.reread) == (14, 1, 0)


def test_growing_by_text_gains_a_false_marker():
    moved = vm.move(THREE, TEN, via="text")
    summary, frame = moved.summary(), rows(THREE, TEN, via="text")
    assert (summary.copied, summary.special, summary.reread, round(summary.rows_per_reread, 2)) == (
        14,
        1,
        7,
        2.86,
    )
    assert frame.old_tokens["ew"] == ["e", "w</w>"]
    assert frame.old_tokens["low</w>"] == ["lo", "w</w>"]
    assert list(frame.index[frame.false_marker]) == ["ew"]


def test_text_reaches_the_unknown_token_where_a_fragment_does_not():
    by_text, by_fragment = rows(TWO, TEN, via="text").loc["lo"], rows(TWO, TEN).loc["lo"]
    assert (by_text.old_tokens, by_text.reaches_unknown, by_text.only_unknown) == (
        ["l", "[UNK]"],
        True,
        False,
    )
    assert (by_fragment.old_tokens, by_fragment.reaches_unknown) == (["l", "o"], False)


def test_crossing_to_wordpiece():
    summary, frame = vm.move(TEN, WORDPIECE, via="text").summary(), rows(TEN, WORDPIECE, via="text")
    assert (summary.copied, summary.reread, summary.only_unknown) == (4, 17, 5)
    assert (frame.old_tokens["##est"], frame.old_tokens["low"]) == (["est</w>"], ["low</w>"])
    repaired = rows(TEN, WORDPIECE)
    assert not repaired.reaches_unknown.any()
    assert (repaired.route["##o"], repaired.old_tokens["##o"]) == ("copied", ["o"])


@pytest.mark.parametrize("via", ["text", "fragment"])
def test_whitespace_bytes_have_no_rows(via):
    frame = vm.move(TEN, BYTES, via=via).to_frame()
    assert (
        list(frame.id[frame.no_rows])
        == list(frame.id[frame.route == "nothing"])
        == [*range(9, 14), *range(28, 33)]
    )


def test_the_same_letters_elsewhere_beat_the_unknown_token_and_are_flagged():
    frame = rows(TEN, vm.fit(["lo lo role"]))
    assert frame.loc["o</w>", ["old_tokens", "other_position", "false_marker"]].tolist() == [
        ["o"],
        True,
        False,
    ]
    assert frame.loc["r", ["old_tokens", "other_position", "false_marker"]].tolist() == [
        ["r</w>"],
        True,
        True,
    ]
    assert not frame.reaches_unknown.any()


def test_wordpiece_loses_only_the_letter_that_it_lacks():
    assert rows(WORDPIECE, vm.fit(["lozo"] * 2)).old_tokens["lozo</w>"][-2:] == ["[UNK]", "##o"]


def test_an_old_vocabulary_without_an_unknown_token_has_no_row_for_ours():
    for via in ("text", "fragment"):
        assert rows(BYTES, TEN, via=via).route["[UNK]"] == "nothing"


def test_the_unknown_token_matches_whatever_its_spelling():
    words = vm.fit(["low"], scheme="word")
    assert rows(TEN, words, via="text").loc["<|unk|>", ["route", "old_tokens"]].tolist() == [
        "special",
        ["[UNK]"],
    ]


def test_a_token_that_spans_words_keeps_each_words_position():
    stream = vm.fit(["est low w"], scheme="stream-bpe", merges=8)
    assert rows(TEN, stream).old_tokens["est low w"] == ["est</w>", "low</w>", "w"]
    assert not rows(TEN, stream).lost_bytes["est low w"]
    assert rows(TEN, vm.fit(["low\nlow"], scheme="stream-bpe", merges=4)).lost_bytes["low\nlow"]


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word"])
@pytest.mark.parametrize("via", ["text", "fragment"])
def test_moving_to_the_same_vocabulary_is_the_identity(scheme, via):
    vocabulary = vm.fit([*SCRIPTS, "##a #a [UNK] [a"] * 2, scheme=scheme)
    assert vm.move(vocabulary, vocabulary, via=via).sources == tuple((id,) for id in range(len(vocabulary)))


@given(WORDS, WORDS)
def test_the_text_route_is_the_three_rules(old_words, new_words):
    old, new = vm.fit(old_words), vm.fit(new_words)
    expected = [
        [old.tokens.index(token)] if token in old.tokens else old.encode(token.removesuffix("</w>"))
        for token in new.tokens
    ]
    assert vm.move(old, new, via="text").to_frame().old_ids.tolist() == expected


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece"])
@given(WORDS, WORDS)
def test_a_fragment_that_is_a_whole_word_is_read_as_the_library_reads_it(scheme, old_words, new_words):
    old = vm.fit(old_words, scheme=scheme)
    for row in vm.move(old, vm.fit(new_words, scheme="word")).to_frame().iloc[:-1].itertuples():
        expected = old.encode(row.token)
        if 0 in expected:
            assert row.other_position or row.reaches_unknown
        else:
            assert row.old_ids == expected or row.route == "copied"
            assert not (row.other_position or row.lost_bytes)


def test_overrides_choose_any_tokens_sources():
    frame = rows(THREE, TEN, overrides={"ew": ["w", 2], 0: [], "lo": ("l",)})
    assert frame.loc["ew", ["route", "old_tokens", "lost_bytes"]].tolist() == ["reread", ["w", "e"], True]
    assert (frame.route["[UNK]"], frame.route["lo"]) == ("nothing", "reread")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"via": "bytes"}, "fragment, text"),
        ({"overrides": {"zz": ["e"]}}, "new vocabulary"),
        ({"overrides": {"ew": ["ew"]}}, "old vocabulary"),
        ({"overrides": {"ew": [15]}}, "0 to 14"),
        ({"overrides": {"ew": "e"}}, "list of old"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.move(THREE, TEN, **options)


def test_a_saved_move_reads_back_whole(tmp_path):
    moved = vm.move(TEN, vm.fit(["null NA nan lo role"] * 2))
    moved.save(tmp_path / "move.json")
    loaded = vm.load_move(tmp_path / "move.json")
    assert loaded == moved == pickle.loads(pickle.dumps(moved))
    assert loaded.to_frame().equals(moved.to_frame())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a saved move"),
        ({"version": 99}, "Upgrade"),
        ({"sources": [[0]]}, "damaged"),
        ({"sources": [[99]] * 22}, "damaged"),
        ({"old": None}, "damaged"),
    ],
)
def test_a_damaged_move_is_refused(change, message, tmp_path):
    path = tmp_path / "move.json"
    vm.move(THREE, TEN).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.load_move(path)


def test_files_of_format_version_1_still_open():
    saved = Path(__file__).parents[1] / "saved"
    moved = vm.load_move(saved / "move-v1.json")
    assert moved.to_frame().set_index("token").old_tokens["ew"] == ["e", "w</w>"]
    assert moved.new.tokenize("lowest") == ["lo", "w", "est</w>"]
    wordpiece = vm.load(saved / "wordpiece-v1")
    assert (wordpiece.tokens, wordpiece.merges) == (WORDPIECE.tokens, WORDPIECE.merges)


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("scheme", ["bpe", "byte-bpe", "wordpiece"])
def test_a_saved_move_spells_no_learned_token_that_was_dropped(scheme, tmp_path):
    texts, path = ["low lower qxzvkj widest"] * 3, tmp_path / "move.json"
    old = vm.fit(texts, scheme=scheme)
    plain = vm.move(old, vm.trim(old, ["low"]))
    plain.save(path)
    assert "qxzvkj" in path.read_text("utf-8") and vm.load_move(path) == plain

    move = vm.move(old, vm.trim(old, texts, drop=["qxzvkj"]))
    move.save(path, overwrite=True)
    assert "qxzvkj" not in path.read_text("utf-8")
    saved, table = vm.load_move(path), np.arange(len(old), dtype=float)
    assert saved.new == move.new and np.array_equal(saved.apply(table), move.apply(table))
