import openpyxl
import pytest
from learned_models import learned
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
    assert vm.load(tmp_path / "output").tokenize("baker the dough") == ["baker", "ĠtheĠdough"]


@pytest.mark.models
def test_a_workbook_with_no_corpus(run_notebook, tmp_path, capsys):
    book = openpyxl.Workbook()
    for row in [("Drug", "Maker"), ("warfarin", "Acme"), ("Tamoxifen", "Other")]:
        book.active.append(row)
    book.save(tmp_path / "glossary.xlsx")
    options = {"model": learned("gpt2"), "terms": "glossary.xlsx", "minutes": 0.002}
    with pytest.raises(vm.VocabMoveError, match="set terms_column"):
        run_notebook("16_add_your_terms", tmp_path, column="Drug", **options)
    found = run_notebook("16_add_your_terms", tmp_path, terms_column="Drug", **options)
    kept = vm.load(tmp_path / "runs" / "terms")
    assert (found["added"], found["method"]) == (4, "distilled") and found["tokens_saved"] > 0
    assert len(kept.encode("Tamoxifen")) == 1 < len(kept.encode("tamoxifen"))
    assert "made-up sentences" in capsys.readouterr().out


@pytest.mark.models
def test_by_default_each_run_keeps_its_model(run_notebook, tmp_path):
    model = save_model(tmp_path / "model", "llama", "AutoModelForCausalLM", "gpt")
    (tmp_path / "runs" / "terms").mkdir(parents=True)
    (tmp_path / "runs" / "terms" / "notes.txt").write_text("mine")
    found = run_notebook("16_add_your_terms", tmp_path, model=model, method="mean")
    assert len(vm.load(tmp_path / "runs" / "terms-2")) == len(vm.load(model)) + found["added"]
