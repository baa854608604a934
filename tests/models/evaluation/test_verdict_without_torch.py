"""What a verdict says from the files alone."""

import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import NEW_TEXT, OLD_TEXT, save_checkpoint, shuffled_tokenizer
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove import display, models
from vocabmove.models.evaluation.token_diff import VocabularyDiff

TEXTS = ["the report", "", "the long budget meeting", "the report the", "the team"]


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    extra = {"model.layers.0.attn.bias": (1, 1, 5, 5)}  # a mask, as GPT-2 stores it
    return save_checkpoint(tmp_path_factory.mktemp("original"), tensors=lambda height: extra)


@pytest.fixture(scope="module")
def trimmed(original, tmp_path_factory):
    new = vm.trim(original, ["the report the"] * 3, size=266)
    return models.move_model(original, new, tmp_path_factory.mktemp("trimmed") / "model", method="mean")


def plain_tokens(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, add_special_tokens=False).tokens


def test_a_trim_is_sized_and_its_worst_texts_are_found(original, trimmed):
    result = models.verdict(original, trimmed, iter(TEXTS))
    old, new = ([plain_tokens(f, text) for text in TEXTS] for f in (original, trimmed.folder))
    rows = len(vm.load(original))
    assert result.job == "trim" and result.unchanged == 2 / 4
    assert result.tokens_saved == pytest.approx(1 - sum(map(len, new)) / sum(map(len, old)))
    assert result.original.parameters == rows * 8 + 12 * 8 + 8 + 1
    assert result.parameters_saved == (rows - 266) * 8
    sizes = [(folder / "model.safetensors").stat().st_size for folder in (original, trimmed.folder)]
    assert result.megabytes_saved == pytest.approx((sizes[0] - sizes[1]) / 1e6)
    assert "␣" in (shown := str(display.table(result.worst))) and "2423" not in shown
    assert result.worst.index.tolist() == [2, 4] and result.worst.text[2] == TEXTS[2]
    assert result.worst.lost.tolist() == [["␣long", "␣budget", "␣meeting"], ["␣team"]]
    assert result.worst.tokens_after.tolist() == [len(new[2]), len(new[4])]
    assert "keep=['long', 'budget', 'meeting', 'team']" in result.advice and "larger" not in result.advice


def test_it_says_what_it_could_not_measure(original, trimmed):
    result = models.verdict(original, trimmed, TEXTS)
    assert math.isnan(result.loss_change)
    assert {result.agreement, result.speedup, result.general_change, result.strays, result.samples} == {None}
    assert "Not measured" in str(result) and "vocabmove[models]" in result.unmeasured[0]


def test_a_loss_asks_for_the_extra_before_any_model_is_opened(tmp_path):
    absent = tmp_path / "absent"
    for call, *sources in [
        (models.evaluate, absent),
        (models.compare, absent, {}),
        (models.damage, absent, absent),
    ]:
        with pytest.raises(vm.VocabMoveError, match="`models` extra"):
            call(*sources, TEXTS)


def test_the_texts_of_a_trim_cannot_vouch_for_it(original, trimmed):
    result = models.verdict(original, trimmed, ["the report"])
    assert result.unchanged == 1 and result.worst.empty and "cannot show" in result.advice


def test_the_job_is_told_from_the_vocabularies(original, trimmed, tmp_path):
    old = vm.load(original)
    tokenizer = Tokenizer.from_file(str(original / "tokenizer.json"))
    tokenizer.add_tokens(["tamoxifen"])
    jobs = {
        "same": vm.load(shuffled_tokenizer(original, tmp_path / "shuffled")),
        "extend": vm.extend(old, [NEW_TEXT] * 2, add=5),
        "terms": vm.load(tokenizer),
        "trim-extend": vm.extend(trimmed.vocabulary, [NEW_TEXT] * 2, add=5),
        "replace": vm.fit([NEW_TEXT] * 2, like=old, size=290),
    }
    assert [VocabularyDiff(old, new).job for new in jobs.values()] == list(jobs)


def test_an_extension_that_the_texts_never_use_is_not_passed(original, tmp_path):
    new = vm.extend(original, ["zzyzx"] * 3, add=2)
    result = models.verdict(original, models.move_model(original, new, tmp_path / "m", method="mean"), TEXTS)
    assert result.unchanged == 1 and "0 of the 2 added" in str(result) and "none of the new" in result.advice


def test_a_term_counts_once_whatever_its_forms(original, tmp_path):
    new = vm.extend(original, tokens=["tamoxifen", "heart attack"])
    moved = models.move_model(original, new, tmp_path / "m", method="mean")
    result = models.verdict(original, moved, ["the team took tamoxifen", "the report", "a heart, an attack"])
    assert (result.job, result.unchanged) == ("terms", 2 / 3) and "1 of the 2 terms" in str(result)
    assert result.worst.gained.tolist() == [["␣tamoxifen"]]


@given(st.lists(st.sampled_from([*OLD_TEXT.split(), "é", "\n", "漢"]), max_size=6).map(" ".join))
def test_a_text_is_unchanged_exactly_when_its_tokens_are(original, trimmed, text):
    (diff,) = VocabularyDiff(trimmed.move.old, trimmed.vocabulary).tokenize([text])
    old, new = plain_tokens(original, text), plain_tokens(trimmed.folder, text)
    assert (diff.same, diff.before, diff.after) == (old == new, len(old), len(new))
    assert {trimmed.move.old.tokens[id] for id in diff.lost} >= set(old) - set(new)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "many texts"),
        ([""], {}, "no text"),
        ([("a", "b"), "c"], {}, "position 1 is not"),
        ([("a", None)], {}, "missing"),
        ([("a", "b")], {}, "one text at a time"),
        (["a"], {"queries": ["b"]}, "queries= is for"),
        (["a"], {"general": []}, "general="),
        (["a"], {"samples": -1}, "samples must be"),
    ],
)
def test_refusals(original, texts, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        models.verdict(original, original, texts, **options)
