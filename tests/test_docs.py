"""The manual against the package."""

import inspect
import re
from pathlib import Path

import pytest
from public_names import INTERNAL

import vocabmove as vm
from vocabmove import batches, display, essay, models, plots

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
API = (ROOT / "docs/api.md").read_text(encoding="utf-8")
NAMESPACES = [
    *((module, "") for module in (vm, models)),
    *(
        (module, module.__name__.rpartition(".")[2] + ".")
        for module in (batches, display, essay, plots, models.plots)
    ),
]


def public_functions():
    for module, prefix in NAMESPACES:
        yield from ((prefix + name, getattr(module, name)) for name in module.__all__)
    for owner in (vm.Vocabulary, vm.Move):
        yield from (
            (name, member)
            for name, member in vars(owner).items()
            if not name.startswith("_") and name not in INTERNAL
        )


def as_documented(function):
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in names:
            names.append("*")
        names.append("**" * (parameter.kind is parameter.VAR_KEYWORD) + name)
    return ", ".join(name for name in names if name != "self")


def test_the_api_page_lists_exactly_the_public_calls():
    """The page is the promise: a call or an argument may be added to it, but never removed."""
    calls = {
        f"{name}({as_documented(item)})" for name, item in public_functions() if inspect.isfunction(item)
    }
    assert set(re.findall(r"`([\w.]+\([^`]*\))`", API)) - {"help(vm.fit)", "len()"} == calls


def test_every_link_leads_to_a_file():
    pages = [
        ROOT / "README.md",
        ROOT / "data/README.md",
        *ROOT.glob("docs/**/*.md"),
        *ROOT.glob("notebooks/*.ipynb"),
    ]
    pages += ROOT.glob("notebooks/benchmarks/*.ipynb")
    links = [
        (page, target)
        for page in pages
        for target in re.findall(
            r"\]\(([\w./-]+\.(?:md|ipynb|png|py))(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")
        )
    ]
    assert len(links) > 50
    assert [(page.name, target) for page, target in links if not (page.parent / target).is_file()] == []


def test_the_readme_lists_every_notebook_and_page():
    for path in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("docs/**/*.md")]:
        assert f"({path.relative_to(ROOT).as_posix()})" in README


@pytest.mark.hub
@pytest.mark.models
def test_the_readmes_example_runs(tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example.replace("minutes=1", "minutes=0.1"), names)
    old, new, held_out = names["old"], names["new"], names["held_out"]
    assert new.tokens[:-20] == old.tokens
    assert sum(map(len, new.encode_batch(held_out))) < 0.7 * sum(map(len, old.encode_batch(held_out)))
    assert vm.load(names["moved"]).tokens == new.tokens
