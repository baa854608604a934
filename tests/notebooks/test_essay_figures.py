"""On the essay's own corpora, the notebooks give its figures. The expected values are typed from its text."""

import functools
import json

import pytest

from vocabmove._support.bundled import bundled_folder
from vocabmove.trainers import schemes
from vocabmove.trainers.bpe import learn_merges

FIGURES = {
    "01_four_words": {
        "shrink_copied": 14,
        "shrink_special": 1,
        "shrink_reread": 0,
        "grow_copied": 14,
        "grow_special": 1,
        "grow_reread": 7,
        "grow_rows_per_reread": 2.86,
    },
    "02_reports_to_pastry": {
        "old_rows": 137,
        "old_merges": 85,
        "new_rows": 125,
        "new_merges": 79,
        "new_corpus_by_old": 428,
        "new_corpus_by_new": 276,
        "old_corpus_by_old": 263,
        "old_corpus_by_new": 505,
        "new_held_out_by_old": 34,
        "new_held_out_by_new": 19,
        "old_held_out_by_old": 25,
        "old_held_out_by_new": 37,
        "old_held_out_unknown_by_old": 1,
        "old_held_out_unknown_by_new": 5,
        "special": 1,
        "copied": 57,
        "copied_longer": 14,
        "reread": 67,
        "rows_per_reread": 2.63,
    },
    "04_marker_loss": {
        "never_ended_a_word": 35,
        "false_marker": 25,
        "reaches_unknown": 12,
        "only_unknown": 2,
        "wordpiece_rows": 22,
        "wordpiece_copied": 4,
        "wordpiece_reread": 17,
        "wordpiece_only_unknown": 5,
        "byte_level_rows": 266,
        "byte_level_no_rows": 10,
    },
    "05_table_accounting": {
        "numbers": 32_000,
        "filled": 32_000,
        "filled_from_unknown": 512,
        "percent_from_unknown": 1.6,
    },
}
SWEEP = {
    "size": [52, 60, 70, 80, 90, 100, 110, 125, 137],
    "copied": [47, 50, 52, 54, 56, 56, 56, 57, 57],
    "reread": [4, 9, 17, 25, 33, 43, 53, 67, 67],
    "pieces": [472, 433, 399, 369, 346, 326, 306, 276, 276],
}
MERGES = "e s,es t</w>,l o,e w,ew est</w>,n ewest</w>,lo w</w>,d est</w>,i dest</w>,w idest</w>"


@pytest.fixture
def on_the_essay(run_notebook, shared):
    folder = shared / "essay"
    return functools.partial(
        run_notebook,
        old_corpus=folder / "reports.txt",
        new_corpus=folder / "pastry.txt",
        old_held_out=folder / "reports_held_out.txt",
        new_held_out=folder / "pastry_held_out.txt",
    )


def test_the_bundled_file_holds_the_same_figures():
    published = json.loads((bundled_folder("data") / "essay_figures.json").read_text())
    typed = {name: value for figures in FIGURES.values() for name, value in figures.items()}
    assert {name: figure["value"] for name, figure in published["figures"].items()} == typed
    assert published["sweep"] == SWEEP


def test_four_words(run_notebook):
    results = run_notebook("01_four_words")
    assert results.items() >= FIGURES["01_four_words"].items()
    assert ",".join(map(" ".join, results["merges"])) == MERGES
    assert len(results["three_to_ten"]) == 22
    assert results["three_to_ten"]["ew"] == ["e", "w</w>"]
    assert results["three_to_ten"]["low</w>"] == ["lo", "w</w>"]
    assert results["two_to_ten"]["lo"] == ["l", "[UNK]"]


def test_reports_to_pastry(on_the_essay):
    assert on_the_essay("02_reports_to_pastry") == FIGURES["02_reports_to_pastry"]


def test_size_sweep(on_the_essay):
    results = on_the_essay("03_size_sweep")
    assert {column: [row[column] for row in results["sweep"]] for column in SWEEP} == SWEEP
    assert (results["rebuilt"], results["saved"]) == (63, 196)


def test_marker_loss(on_the_essay):
    results = on_the_essay("04_marker_loss")
    assert results.items() >= FIGURES["04_marker_loss"].items()
    assert results["only_unknown_tokens"] == ["k</w>", "x</w>"]
    assert results["onto_wordpiece"]["##est"] == ["est</w>"]
    assert results["onto_wordpiece"]["low"] == ["low</w>"]
    assert results["bytes_with_no_rows"] == [9, 10, 11, 12, 13, 28, 29, 30, 31, 32]
    # Keeping the position mends all but two rows, and those take the same letter from elsewhere.
    assert results["fragment"]["false_marker"] == results["fragment"]["reaches_unknown"] == 0
    assert results["other_position_tokens"] == ["k</w>", "x</w>"]


def test_table_accounting(on_the_essay):
    assert on_the_essay("05_table_accounting").items() >= FIGURES["05_table_accounting"].items()


def test_pieces_with_another_job(on_the_essay):
    results = on_the_essay("06_limits")
    assert {"an</w>", "lo", "st</w>", "ar", "te"} <= set(results["other_job"])
    (an,) = (row for row in results["most_suspect"] if row["token"] == "an</w>")
    assert (an["old_words"], an["new_words"]) == (["reran", "than"], ["an"])


def test_a_changed_tie_rule_fails_the_notebook(run_notebook, monkeypatch):
    def first_wins(*arguments, **options):
        return learn_merges(*arguments, **options | {"ties": "first"})

    monkeypatch.setattr(schemes, "learn_merges", first_wins)
    with pytest.raises(AssertionError, match="the merges that we counted by hand"):
        run_notebook("01_four_words")
