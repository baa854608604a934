"""The notebooks on other schemes, through papermill and on other inputs than their defaults."""

import pandas as pd
import pytest
import tiny_models

import vocabmove as vm


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "code.txt"
    path.write_text("".join(list(vm.read_corpus("python"))[:700]), encoding="utf-8")
    return path


def test_stream_bpe(run_notebook, tmp_path):
    vm.fit([" 123 321 7"] * 2, scheme="byte-bpe").save(tmp_path / "merged")
    vm.fit(["a"], scheme="byte-bpe").save(tmp_path / "single")
    found = run_notebook(
        "11_stream_bpe",
        sentence="ab ab ab",
        merges=2,
        corpus="reports",
        merged_digits=tmp_path / "merged",
        single_digits=tmp_path / "single",
    )
    assert [step["tokens in the sentence"] for step in found["growth"]] == [8, 5, 3]
    assert found["first_split"] == 0 and found["spanning"] > 0
    assert found["distinct_rows"] < found["numerals"]


def test_word_level(run_notebook, code):
    found = run_notebook("12_word_level", corpus=code, sizes=[300, 900])
    rates = pd.DataFrame(found["rates"]).set_index(["scheme", "size"])["percent_unknown"]
    assert rates["word", 300] > rates["word", 900] > found["floor"] > 10 * rates["bpe"].max()


@pytest.mark.models
def test_preset_vocabularies(run_notebook, tmp_path):
    tiny_models.save_model(tmp_path / "model", "gpt2", "AutoModelForCausalLM", "gpt")
    (tmp_path / "bases.txt").write_text("A\r\nC\r\n\r\nG\r\nT\r\nA\r\n")
    own = {"token_file": "bases.txt", "sequence": "GATTAXA", "model": tmp_path / "model"}
    found = run_notebook("13_preset_vocabularies", tmp_path, times=2, nodes=20, **own)
    assert vm.load(tmp_path / "runs/preset-2").tokenize("TAX") == ["T", "A", "[UNK]"]
    assert found["padded"][1] == [23] * 9 + [5, 11, 20, 5, 2, 22, 5, 2, 21]
    assert found["rows"] == found["choices"] == 4 + 3


def test_dh_bpe(run_notebook, code):
    sweeps = {"overshoots": [1.0, 1.5], "ratios": [0.5]}
    found = run_notebook(
        "14_dh_bpe", corpus=code, other_corpus="pastry", sizes=[600], size=500, model=None, **sweeps
    )
    short, sufficient = (run["training"] for run in found["sweep"])
    assert short is None and sufficient > 0
    saved = {run["scheme"]: run["training"] for run in found["savings"]}
    assert saved["byte-bpe"] <= 0 < saved["dh-bpe"] < saved["mingram-pp"]
    assert found["scores"] is None
