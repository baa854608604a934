"""Each notebook that takes a corpus, on a small model-written file in many scripts. Each cell runs twice."""

import re
from pathlib import Path

import nbformat
import pytest

import vocabmove as vm
from vocabmove._support.bundled import bundled_folder
from vocabmove.notebook.parameters import assignments

MIXED = Path(__file__).with_name("mixed_scripts.txt")


def digits(folder):
    vm.fit([" 123 321 7"] * 2, scheme="byte-bpe").save(folder / "digits", overwrite=True)
    return folder / "digits"


# Settings that make a notebook quick. A function is called with a folder, in which it can save a tiny model.
QUICK = {
    "11_stream_bpe": {"merged_digits": digits, "single_digits": digits, "merges": 4},
    "14_dh_bpe": {"model": None, "other_corpus": "pastry", "ratios": [0.7], "overshoots": [1.07, 1.6]},
    "15_your_corpus": {"workers": 0},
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
