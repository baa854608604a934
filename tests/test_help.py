"""Every public call has real types, a line for each argument, and an example that runs."""

import doctest
import inspect
import re
from typing import get_args

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from public_names import public_items

import vocabmove as vm
from vocabmove import batches, display, essay, models, plots
from vocabmove.models.embeddings.methods import METHODS
from vocabmove.trainers.schemes import SCHEMES, Scheme

CALLS = {name: item for name, item in public_items().items() if inspect.isfunction(item)}
NAMES = {
    "vm": vm,
    "batches": batches,
    "display": display,
    "essay": essay,
    "models": models,
    "plots": plots,
    "pd": pd,
}
EXTRAS = {"vocabmove.models:move_adapter": ["peft"], "vocabmove.models:move_gguf": ["gguf"]}


def with_marks(name):
    example = inspect.getdoc(CALLS[name]).partition(">>>")[2]
    downloads = bool(re.search(r'"(distilbert|HuggingFaceTB|sentence-transformers|google-\w+)/', example))
    runs = bool(re.search(r"models\.(?!plots|passages)|to_transformers", example))
    return pytest.param(name, marks=[pytest.mark.hub] * downloads + [pytest.mark.models] * runs)


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_has_a_type_and_a_line(name):
    for argument, found in inspect.signature(CALLS[name]).parameters.items():
        if argument != "self":
            assert found.annotation is not found.empty and "Any" not in str(found.annotation)
            assert re.search(rf"^    \**{argument}: \S", inspect.getdoc(CALLS[name]), re.MULTILINE), argument


@pytest.mark.parametrize("name", [with_marks(name) for name in CALLS])
def test_the_example_runs(name, tmp_path, monkeypatch):
    for extra in EXTRAS.get(name, ()):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLS[name]), dict(NAMES), name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert attempted and not failed


def test_fit_lists_every_scheme_and_option():
    named = {name: learner for name, learner in SCHEMES.items() if learner.blank}
    assert set(get_args(Scheme)) == set(named)
    for name, learner in named.items():
        assert f'"{name}"' in vm.fit.__doc__
        assert all(f"`{option}`" in vm.fit.__doc__ for option in learner.options)


def test_move_model_lists_every_method():
    assert all(f'"{name}"' in models.move_model.__doc__ for name in METHODS)
