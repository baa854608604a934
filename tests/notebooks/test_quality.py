"""The notebooks that run models, on tiny ones and another corpus. Their defaults run under nbval."""

from functools import partial

import pytest
from learned_models import CORPUS, encoder, learned, moved
from tiny_models import read_json
from tiny_wrappers import save_whisper, save_wrapper

import vocabmove as vm

pytestmark = pytest.mark.models


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(f'{{"text": "{line}"}}\n' for line in CORPUS))
    return path


def test_the_demonstration_shows_that_training_beats_the_mean(run_notebook, corpus):
    tiny = {"model": learned("gpt2"), "masked_model": learned("bert"), "add": 25, "size": 340}
    found = run_notebook("09_does_it_work", corpus=corpus, **tiny)
    bits = found["bits_per_byte"]
    assert found["method"] == "distilled" and found["tokens_saved"] > 0
    assert bits["auto"] < 0.95 * bits["mean"] < bits["noise"]
    assert found["distances"]["distilled here"] < found["distances"]["the mean"]
    assert found["damage"][0]["worst row"] == "copied" and len(found["bits_per_word"]) == 2


@pytest.mark.parametrize("model_type", ["gpt2", "bert"])
def test_a_users_own_folder_is_judged_and_trained_further(run_notebook, corpus, tmp_path, model_type):
    own = {"moved": moved(model_type, "mean"), "corpus": corpus}
    with pytest.raises(vm.VocabMoveError, match="set model to its original"):
        run_notebook("09_does_it_work", **own)
    found = run_notebook(
        "09_does_it_work", tmp_path, model=learned(model_type), calibration_tokens=2048, **own
    )
    assert found["calibrated_change"] < found["loss_change"] and found["bits_per_byte"] is None
    assert "Next:" in (tmp_path / "runs/verdict/verdict.txt").read_text(encoding="utf-8")
    assert vm.load(tmp_path / "runs/verdict/calibrated").tokens == vm.load(own["moved"]).tokens


def test_choose_a_size(run_notebook, corpus, tmp_path):
    found = run_notebook(
        "10_choose_a_size",
        tmp_path,
        model=learned("gpt2"),
        corpus=corpus,
        sizes=[280, 340],
        additions=[5],
        tolerance=99,
        minutes=0.01,
    )
    scores = {row["model"]: row for row in found["scores"]}
    assert len(scores) == 5 and scores["trim-extend, ±5"]["rows"] == scores["original"]["rows"]
    assert scores["replace, 280"]["tokens_saved"] < scores["replace, 340"]["tokens_saved"]
    assert found["choice"] == max(scores, key=lambda name: scores[name]["tokens_saved"])
    assert all(row["bytes_per_second"] > 0 for row in scores.values())
    assert len(vm.load(tmp_path / "runs/chosen")) == scores[found["choice"]]["rows"]


def test_choosing_among_read_only_extensions(run_notebook, corpus, tmp_path):
    options = {"sizes": [280], "additions": [5], "tolerance": 99, "minutes": 0.01, "read_only": True}
    found = run_notebook("10_choose_a_size", tmp_path, model=learned("gpt2"), corpus=corpus, **options)
    suppressed = read_json(tmp_path / "runs/chosen/generation_config.json")["suppress_tokens"]
    assert found["choice"] == "extend, +5" and len(suppressed) == 5


def test_shrinking_an_encoder_measures_search(run_notebook, corpus, tmp_path):
    options = {"model": encoder(), "corpus": corpus}
    found = run_notebook("17_shrink_a_model", verdict_sentences=10, **options)
    assert (found["queries"], found["agreement"]) == (10, 1) and found["new_size"] < found["old_size"]
    (tmp_path / "searches.txt").write_text("the baker\nthe clerk\nbarley\n")
    assert run_notebook("17_shrink_a_model", queries=tmp_path / "searches.txt", **options)["queries"] == 3
    with pytest.raises(vm.VocabMoveError, match="between 0 and 1"):
        run_notebook("17_shrink_a_model", target=90, **options)


@pytest.mark.parametrize("save", [save_whisper, partial(save_wrapper, model_type="idefics3")])
def test_shrinking_a_model_for_speech_or_pictures(run_notebook, corpus, tmp_path, save):
    save(tmp_path / "model")
    found = run_notebook("17_shrink_a_model", tmp_path, model="model", corpus=corpus, samples=0)
    assert len(vm.load(tmp_path / "runs/shrunk")) == found["new_size"] < found["old_size"]
    assert found["queries"] is None
