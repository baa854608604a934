"""Each notebook that takes a corpus, on a small model-written file in many scripts. Each cell runs twice."""

import re
from pathlib import Path

import nbformat
import pytest

from vocabmove._support.bundled import bundled_folder
from vocabmove.notebook.parameters import assignments

MIXED = Path(__file__).with_name("mixed_scripts.txt")
# Settings that make a notebook quick. A function is called with a folder, in which it can save a tiny model.
QUICK = {}
NOT_YET = ("00", "02", "03", "04", "05", "06", "11", "12", "15")


def parameters(path):
    cells = nbformat.read(path, 4).cells
    return assignments(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())))


NOTEBOOKS = {path.stem: parameters(path) for path in sorted(bundled_folder("notebooks").glob("*.ipynb"))}


def corpora(name):
    return [parameter for parameter in NOTEBOOKS[name] if re.fullmatch(r"(\w+_)?corpus", parameter)]


def cases():
    """A notebook that takes a model joins in once `QUICK` has its settings."""
    for name, defaults in NOTEBOOKS.items():
        takes_model = bool({"model", "tokenizers", "steps"} & set(defaults))
        if corpora(name) and (name in QUICK or not takes_model) and not name.startswith(NOT_YET):
            yield pytest.param(name, marks=[pytest.mark.models] * takes_model)


@pytest.mark.parametrize("name", list(cases()))
def test_it_finishes_on_a_small_corpus_in_mixed_scripts(run_notebook, tmp_path, name):
    quick = {key: value(tmp_path) if callable(value) else value for key, value in QUICK.get(name, {}).items()}
    own = "new_corpus" if "new_corpus" in corpora(name) else "corpus"
    assert run_notebook(name, tmp_path, times=2, **{own: MIXED} | quick)
