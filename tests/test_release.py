"""What a release saved still opens, and results have the attributes and columns that the manual names."""

import re
from pathlib import Path

import numpy as np
import pytest
from learned_models import CORPUS, HELD_OUT, learned, moved
from tiny_models import NEW_TEXT, read_json, read_tensors

import vocabmove as vm
from vocabmove import batches, models

SAVED = Path(__file__).parent / "saved"
FENCED = SAVED / "fenced-v1"
FLAWS = {"false_marker", "reaches_unknown", "only_unknown", "no_rows", "other_position", "lost_bytes"}
ROUTES = {"special", "copied", "reread", "nothing"}


def has_attributes(result, names):
    return all(hasattr(result, name) for name in names.split())


def test_the_cores_results_keep_their_attributes_and_columns():
    reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    old, new = vm.fit(reports), vm.fit(pastry)
    move = vm.move(old, new)
    assert has_attributes(reports, "files") and has_attributes(old.tokenize("the"), "ids")
    assert has_attributes(old.pieces[0], "data starts ends role")
    assert has_attributes(move, "old new via sources routes")
    assert set(move.to_frame()) >= {"id", "token", "route", "old_ids", "old_tokens", *FLAWS}
    counts = {"rows", "copied_longer", "never_ended_a_word", *ROUTES, *FLAWS}
    assert set(move.summary().index) >= {"rows_per_reread", *counts}
    assert set(vm.census(old, new).index) >= counts and list(vm.census(old, new)) == ["text", "fragment"]
    assert set(vm.lengths({"old": old}, {"pastry": pastry})) >= {"pieces", "unknown"}
    swept = vm.sweep(old, pastry, [60], held_out=reports)
    assert set(swept) >= {"rows", "rows_per_reread", "pieces", "held_out_pieces", *ROUTES, *FLAWS}
    accounts = vm.table_accounting(move, texts=pastry)
    assert set(accounts) >= {"rows", "numbers", "share", "share_of_text"}
    outcomes = (
        "special,copied,read again intact,other position,false marker,letters lost,only unknown,no rows"
    )
    assert list(accounts.index) == outcomes.split(",")
    shared = {"id", "token", "old_uses", "new_uses", "overlap", "old_words", "new_words"}
    assert set(vm.shared_pieces(move, reports, pastry)) >= shared


@pytest.mark.models
def test_the_model_results_keep_their_attributes_and_columns(tmp_path):
    original, result = learned("gpt2"), moved("gpt2", "mean")
    assert has_attributes(result, "folder move vocabulary method notes")
    calibrated = models.calibrate(result, CORPUS, tmp_path / "calibrated", 256)
    assert has_attributes(calibrated, "folder history interrupted notes")
    assert [Path(found) for found in (result, str(calibrated))] == [result.folder, calibrated.folder]
    scores = models.evaluate(result, HELD_OUT)
    assert scores.index[0] == "bits_per_byte"
    assert set(scores.index) >= {"low", "high", "tokens", "bytes", "lost_bytes", "texts"}
    changes = {"tokens_saved", "loss_change", "change_low", "change_high"}
    assert set(models.compare(original, {"mean": result}, HELD_OUT)) >= changes
    verdict = models.verdict(original, result, HELD_OUT)
    assert has_attributes(verdict, "tokens_saved loss_change advice original moved")
    assert set(models.damage(original, result, HELD_OUT)) >= {"words", "original", "moved", "extra"}
    written = models.generate(result, ["the baker"], tokens=2)
    assert set(written) >= {"prompt", "continuation", "tokens", "bytes", "seconds"}


def test_a_released_model_folder_opens_and_moves_again(tmp_path):
    folder = SAVED / "model-v1"
    move = vm.load_move(folder / "vocabmove_move.json")
    assert vm.load(folder).tokens == move.new.tokens and (len(move.old), len(move.new)) == (304, 304)
    again = models.move_model(folder, folder, tmp_path / "again")
    assert read_json(again.folder / "vocabmove.json")["earlier"] == read_json(folder / "vocabmove.json")
    for name, tensor in read_tensors(folder).items():
        assert np.array_equal(read_tensors(again.folder)[name], tensor)


def test_a_released_vocabulary_with_terms_gives_the_same_ids(tmp_path):
    saved, vocabulary = read_json(SAVED / "terms-v1-ids.json"), vm.load(SAVED / "terms-v1")
    texts = [vocabulary.decode([id]) for id in range(256, len(vocabulary))]
    assert texts == [token.replace("Ġ", " ").removeprefix("\ufdd5") for token in saved["tokens"]]
    vocabulary.save(tmp_path)
    longer = vm.extend(vocabulary, tokens=["tamoxifen"])
    assert len(longer.encode("HER2 tamoxifen")) == 2
    for reader in (vocabulary, vm.load(tmp_path), longer):
        for text, ids in saved["ids"].items():
            assert reader.encode(text) == ids and reader.decode(ids) == text


@pytest.mark.parametrize("family", read_json(FENCED / "ids.json"))
def test_a_vocabulary_saved_with_fences_opens_with_its_ids_and_can_be_edited(family, tmp_path):
    saved, opened = read_json(FENCED / "ids.json")[family], vm.load(FENCED / family)
    texts = list(saved["ids"])
    assert len(set(opened.tokens)) == len(opened) == saved["size"]
    opened.save(tmp_path)
    assert not re.search("[\ufdd3-\ufdd5]|#terms", (tmp_path / "tokenizer.json").read_text("utf-8"))
    longer = vm.extend(opened, tokens=["tamoxifen"])
    for reader in (opened, vm.load(tmp_path), longer):
        assert dict(zip(texts, reader.encode_batch(texts), strict=True)) == saved["ids"]
    assert len(longer.encode("tamoxifen")) == 1 and "<|é|>" in opened.decode(saved["ids"][texts[-1]])
    trimmed = vm.trim(opened, texts)
    sources = vm.move(opened, trimmed).sources
    for text, ids in saved["ids"].items():
        assert [source for id in trimmed.encode(text) for source in sources[id]] == ids


def test_a_move_saved_with_fences_opens_whole():
    move, saved = vm.load_move(FENCED / "move.json"), read_json(FENCED / "move.json")
    assert move.old == vm.load(FENCED / "unigram") and list(map(list, move.sources)) == saved["sources"]
    assert move.new == vm.extend(move.old, tokens=["tamoxifen"])


@pytest.mark.models
def test_a_released_model_folder_gives_its_recorded_loss():
    assert models.evaluate(SAVED / "model-v1", [NEW_TEXT]).iloc[0] == pytest.approx(1.55860, rel=1e-4)


def test_released_results_are_gathered_whole():
    row = batches.gather(SAVED).loc["results-v1"]
    saved = read_json(SAVED / "results-v1.json")
    plain = {
        name: value
        for name, value in (saved["parameters"] | saved["values"]).items()
        if type(value) in (int, str)
    }
    assert len(plain) > 3 and row[list(plain)].to_dict() == plain
