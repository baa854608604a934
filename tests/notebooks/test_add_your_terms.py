import pytest
from tiny_models import NEW_TEXT, save_model

import vocabmove as vm


@pytest.mark.models
def test_a_users_own_files(run_notebook, tmp_path):
    save_model(tmp_path / "model", "llama", "AutoModelForCausalLM", "gpt")
    (tmp_path / "terms.csv").write_text("term;uses\r\nbaker;2\r\nthe dough;2\r\n", encoding="utf-8-sig")
    (tmp_path / "notes.txt").write_text(f"{NEW_TEXT}\n" * 4)
    files = {"model": "model", "terms": "terms.csv", "corpus": "notes.txt", "output": "output"}
    options = {name: tmp_path / file for name, file in files.items()}
    found = run_notebook("16_add_your_terms", special=["<|tool|>"], method="mean", **options)
    assert found["added"] == 5 and found["tokens_saved"] > 0.2
    assert vm.load(tmp_path / "output").tokenize("baker the dough") == ["baker", " the dough"]


@pytest.mark.models
def test_by_default_each_run_keeps_its_model(run_notebook, tmp_path):
    model = save_model(tmp_path / "model", "llama", "AutoModelForCausalLM", "gpt")
    (tmp_path / "runs" / "terms").mkdir(parents=True)
    found = run_notebook("16_add_your_terms", tmp_path, model=model, method="mean")
    assert len(vm.load(tmp_path / "runs" / "terms-2")) == len(vm.load(model)) + found["added"]
