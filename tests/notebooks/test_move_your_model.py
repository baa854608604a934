import pytest
from learned_models import learned
from tiny_models import fingerprint, read_json, read_tensors, save_checkpoint

import vocabmove as vm
from vocabmove import models

NOTEBOOK = "07_move_your_model"
QUICK = {"corpus": "pastry", "verdict_characters": 0, "method": "mean"}


@pytest.mark.parametrize(
    ("job", "size"), [("replace", 330), ("extend", 30), ("trim", 280), ("trim-extend", 20)]
)
def test_each_job_writes_a_model_of_the_size_that_it_promises(run_notebook, tmp_path, job, size):
    source = save_checkpoint(tmp_path / "source")
    ran = run_notebook(NOTEBOOK, model=source, output=tmp_path / "moved", job=job, size=size, **QUICK)
    old = len(vm.load(source))
    expected = {"extend": old + size, "trim-extend": old}.get(job, size)
    assert ran["new_size"] == len(read_tensors(tmp_path / "moved")["model.embed_tokens.weight"]) == expected
    assert (ran["tokens_saved"] > 0) == (ran["summary"]["reread"] > 0) == (job != "trim")


@pytest.mark.parametrize("output", ["runs/moved", "mine"])
def test_an_earlier_model_is_not_replaced_unasked(run_notebook, tmp_path, output):
    source = save_checkpoint(tmp_path / "source")
    earlier = models.move_model(source, source, tmp_path / output).folder
    before = fingerprint(earlier)
    ran = run_notebook(NOTEBOOK, tmp_path, model=source, output=output, overwrite="false", size=300, **QUICK)
    assert fingerprint(earlier) == before and len(vm.load(tmp_path / f"{output}-2")) == ran["new_size"]


@pytest.mark.models
def test_a_read_only_extension_never_writes_its_new_tokens(run_notebook, tmp_path):
    source, options = learned("gpt2"), QUICK | {"job": "extend", "size": 5, "read_only": True}
    ran = run_notebook(NOTEBOOK, model=source, output=tmp_path / "moved", **options)
    suppressed = read_json(tmp_path / "moved/generation_config.json")["suppress_tokens"]
    assert suppressed == list(range(len(vm.load(source)), ran["new_size"])) != []


def test_an_unknown_job_is_refused_by_name(run_notebook):
    with pytest.raises(vm.VocabMoveError, match="extnd"):
        run_notebook(NOTEBOOK, job="extnd")


@pytest.mark.hub
def test_distilgpt2_on_french(run_notebook, shared, tmp_path):
    french = shared / "corpora" / "french.txt"
    ran = run_notebook(NOTEBOOK, corpus=french, output=tmp_path, method="first-piece", verdict_characters=0)
    assert ran["new_size"] == 8000 and 0.18 < ran["tokens_saved"] < 0.25
    end = vm.load(tmp_path).tokens.index("<|endoftext|>")
    assert all(
        read_json(tmp_path / name)["eos_token_id"] == end
        for name in ("config.json", "generation_config.json")
    )
