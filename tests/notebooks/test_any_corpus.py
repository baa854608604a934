"""Each notebook that takes a corpus, on a small model-written file in many scripts. Each cell runs twice."""

import re
from pathlib import Path

import nbformat
import pytest
from learned_models import encoder, learned
from tiny_ggufs import add_weights, convert
from tiny_models import save_tokenizer

import vocabmove as vm
from vocabmove import models
from vocabmove._support.bundled import bundled_folder
from vocabmove.notebook.parameters import assignments

MIXED = Path(__file__).with_name("mixed_scripts.txt")


def digits(folder):
    vm.fit([" 123 321 7"] * 2, scheme="byte-bpe").save(folder / "digits", overwrite=True)
    return folder / "digits"


def causal(folder):
    return learned("gpt2")


def mixed_prompts(folder):
    """A phrase needs ten passages, so each line comes back beside several others."""
    lines = MIXED.read_text(encoding="utf-8").splitlines()
    pairs = (f"{lines[at]} {lines[(at + step) % len(lines)]}\n" for step in range(1, 9) for at in range(16))
    (folder / "prompts.txt").write_text("".join(pairs), encoding="utf-8")
    return folder / "prompts.txt"


def trimmed(folder):
    """It lies beside its original's GGUF."""
    pytest.importorskip("gguf")
    source = add_weights(folder / "source", save_tokenizer(folder / "source", "gpt")[0])
    convert(source, folder / "original.gguf")
    return models.move_model(source, vm.trim(source, vm.read_corpus(MIXED), size=270), folder / "trimmed")


TRAINED = {"model": causal, "minutes": 0.002, "samples": 2}
# Settings that make a notebook quick. A function is called with a folder, in which it can save a tiny model.
QUICK = {
    "07_move_your_model": TRAINED | {"size": 350},
    "08_real_tokenizers": TRAINED | {"borrow_from": digits, "tokenizers": []},
    "09_does_it_work": TRAINED | {"add": 20, "masked_model": lambda _: learned("bert"), "size": 900},
    "10_choose_a_size": TRAINED | {"sizes": [350], "additions": [5], "tolerance": 99, "generated_tokens": 2},
    "11_stream_bpe": {"merged_digits": digits, "single_digits": digits, "merges": 4},
    "14_dh_bpe": {"model": None, "other_corpus": "pastry", "ratios": [0.7], "overshoots": [1.07, 1.6]},
    "15_your_corpus": {"workers": 0},
    "16_add_your_terms": TRAINED | {"terms": ["паром", "渡轮", "ferry"]},
    "17_shrink_a_model": {"model": lambda _: encoder()},
    "18_adapters_and_gguf": {"moved": trimmed, "original_gguf": "original.gguf"},
    "19_shorter_prompts": TRAINED | {"corpus": mixed_prompts, "save": 0.05},
}


def parameters(path):
    cells = nbformat.read(path, 4).cells
    return assignments(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())))


NOTEBOOKS = {path.stem: parameters(path) for path in sorted(bundled_folder("notebooks").glob("[0-9]*.ipynb"))}


def corpora(name):
    return [parameter for parameter in NOTEBOOKS[name] if re.fullmatch(r"(\w+_)?corpus", parameter)]


def cases():
    """A notebook that takes a model joins in once `QUICK` has its settings."""
    for name, defaults in NOTEBOOKS.items():
        takes_model = bool({"model", "tokenizers", "steps"} & set(defaults))
        if corpora(name) and (name in QUICK or not takes_model):
            yield pytest.param(name, marks=[pytest.mark.models] * takes_model)


@pytest.mark.parametrize("name", list(cases()))
def test_it_finishes_on_a_small_corpus_in_mixed_scripts(run_notebook, tmp_path, capsys, name):
    quick = {key: value(tmp_path) if callable(value) else value for key, value in QUICK.get(name, {}).items()}
    own = "new_corpus" if "new_corpus" in corpora(name) else "corpus"
    assert run_notebook(name, tmp_path, times=2, **{own: MIXED} | quick)
    if output := NOTEBOOKS[name].get("output"):  # each run of the cell keeps its own result
        printed = capsys.readouterr().out
        for kept in (output, f"{output}-2"):
            assert output.startswith("runs/") and kept in printed and (tmp_path / kept).exists()


@pytest.mark.parametrize("name", list(cases()))
def test_what_the_reader_of_corpora_advises_is_a_parameter(name):
    assert {"column", "encoding", "unit"} <= set(NOTEBOOKS[name])
