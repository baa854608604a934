"""The notebooks that run models, on tiny ones and another corpus. Their defaults run under nbval."""

import pytest
from learned_models import CORPUS, learned

pytestmark = pytest.mark.models


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(f'{{"text": "{line}"}}\n' for line in CORPUS))
    return path


def test_does_it_work(run_notebook, corpus):
    found = run_notebook(
        "09_does_it_work",
        model=learned("gpt2"),
        masked_model=learned("bert"),
        corpus=corpus,
        size=340,
    )
    bits = found["bits_per_byte"]
    assert found["method"] == "distilled" and found["tokens_saved"] > 0
    assert bits["moved, calibrated"] <= bits["auto"] < 0.95 * bits["mean"]
    assert set(found["old_domain"]) == {
        "original",
        "moved",
        "moved, calibrated",
        "original, calibrated",
    }
    assert found["distances"]["distilled here"] < found["distances"]["the mean"]
    assert found["damage"][0]["worst row"] == "copied" and len(found["bits_per_word"]) == 2


def test_choose_a_size(run_notebook, corpus):
    found = run_notebook(
        "10_choose_a_size",
        model=learned("gpt2"),
        corpus=corpus,
        sizes=[280, 340],
        additions=[5],
        tolerance=99,
    )
    scores = {row["model"]: row for row in found["scores"]}
    assert len(scores) == 5 and scores["trim-extend, ±5"]["rows"] == scores["original"]["rows"]
    assert scores["replace, 280"]["tokens_saved"] < scores["replace, 340"]["tokens_saved"]
    assert found["choice"] == max(scores, key=lambda name: scores[name]["tokens_saved"])
    assert all(row["bytes_per_second"] > 0 for row in scores.values())
