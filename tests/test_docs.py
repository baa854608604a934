"""The manual against the package."""

import ast
import inspect
import json
import re
from pathlib import Path

import pytest
from phrase_families import passages
from public_names import INTERNAL

import vocabmove as vm
from vocabmove import batches, display, essay, models, plots
from vocabmove.models.checkpoint.architecture import ARCHITECTURES

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
API = (ROOT / "docs/api.md").read_text(encoding="utf-8")
PAGES = sorted(ROOT.glob("docs/**/*.md"))
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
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
        names.append(
            {parameter.VAR_KEYWORD: "**", parameter.VAR_POSITIONAL: "*"}.get(parameter.kind, "") + name
        )
    return ", ".join(name for name in names if name != "self")


def test_the_api_page_lists_exactly_the_public_calls():
    """The page is the promise: a call or an argument may be added to it, but never removed."""
    calls = {
        f"{name}({as_documented(item)})" for name, item in public_functions() if inspect.isfunction(item)
    }
    assert set(re.findall(r"`([\w.]+\([^`]*\))`", API)) - {"help(vm.fit)", "len()"} == calls


def anchors(page):
    """As GitHub makes them from the headings."""
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), ROOT / "data/README.md", *PAGES]
    pages += [*ROOT.glob("notebooks/[0-9]*.ipynb"), *ROOT.glob("notebooks/benchmarks/*.ipynb")]
    link = re.compile(r"\]\((?=[^)])([\w./-]+\.(?:md|ipynb|png|py))?(?:#([\w-]+))?\)")
    links = [
        (page.name, page.parent / (name or page.name), anchor)
        for page in pages
        for name, anchor in link.findall(page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 50 and any(anchor for _, _, anchor in links)
    assert [(page, target) for page, target, _ in links if not target.is_file()] == []
    to_headings = [link for link in links if link[2] and link[1].suffix == ".md"]
    assert [link for link in to_headings if link[2] not in anchors(link[1])] == []


def test_the_pages_that_code_and_notebooks_name_exist():
    sources = [*ROOT.glob("vocabmove/**/*.py"), *ROOT.glob("notebooks/[0-9]*.ipynb")]
    sources += ROOT.glob("notebooks/benchmarks/*.*")
    text = "".join(path.read_text(encoding="utf-8") for path in sources if path.is_file())
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).is_file()] == []


def test_the_paths_in_the_maintainers_page_exist():
    page = (ROOT / "docs/maintaining.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w/]*\.py)`", page)
    missing = [path for path in paths if not any((ROOT / top / path).is_file() for top in ("", "vocabmove"))]
    assert paths and missing == []


def test_the_manual_lists_the_tested_model_types():
    page = (ROOT / "docs/move-a-model.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (?:Causal|Masked|Encoder-decoder|Multimodal|Speech) \|(.*)", page, re.MULTILINE)
    tested = {name for name, architecture in ARCHITECTURES.items() if architecture.is_tested}
    assert set(re.findall(r"`(.+?)`", "".join(rows))) == tested


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_starts_with_an_example(page):
    assert page.read_text(encoding="utf-8").splitlines()[2].startswith("```")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the examples name. A local folder of a hub name stands in for its tokenizer."""
    monkeypatch.chdir(tmp_path)
    general = (ROOT / "data/general.txt").read_text(encoding="utf-8")
    vocabulary = vm.fit(general.splitlines(), scheme="byte-bpe", size=600)
    for name in ("distilbert/distilgpt2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"):
        vocabulary.save(name)
    vm.extend(vocabulary, special=["<|im_end|>"]).save("my-draft")
    vm.extend(vocabulary, special=["<|eot_id|>"]).save("my-target")
    Path("french.txt").write_text(general, encoding="utf-8")
    Path("prompts.txt").write_text("\n".join(passages(400, 0)), encoding="utf-8")
    Path("terms.csv").write_text("term,count\ntamoxifen,3\n", encoding="utf-8")
    Path("reviews").mkdir()
    rows = [f'5,"Café: {text.strip()}"' for text in vm.read_corpus("pastry")]
    Path("reviews/all.csv").write_text("\n".join(["stars,review", *rows]), encoding="cp1252")
    Path("runs").mkdir()
    results = {"format": "vocabmove-results", "version": 1, "parameters": {}, "values": {"copied": 1}}
    Path("runs/one.json").write_text(json.dumps(results))


def check_model_calls(statement):
    for call in ast.walk(statement):
        if isinstance(call, ast.Call) and (name := ast.unparse(call.func)).startswith("models."):
            function = getattr(models, name.removeprefix("models."))
            inspect.signature(function).bind(*call.args, **{word.arg: word for word in call.keywords})


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run(page, readers_folder):
    """They run in order. What needs a model, or a result of one, is only held to its signature."""
    names, needs_a_model = {}, {"models"}
    source = "\n".join(EXAMPLE.findall(page.read_text(encoding="utf-8")))
    for statement in ast.parse(source.replace("size=32_000", "size=400")).body:  # the stand-in is small
        used = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        if any(node.id in needs_a_model for node in used):
            check_model_calls(statement)
            needs_a_model |= {node.id for node in used if isinstance(node.ctx, ast.Store)}
            continue
        exec(compile(ast.Module([statement], []), page.name, "exec"), names)


def test_a_run_of_a_notebook_lies_where_its_links_work_and_git_ignores_it():
    runs = re.findall(r"papermill notebooks/\S+ (\S+)", README)
    assert runs and all(re.fullmatch(r"notebooks/[a-z]+\.ipynb", run) for run in runs)
    assert "/notebooks/[!0-9]*.ipynb" in (ROOT / ".gitignore").read_text().splitlines()


def test_the_readme_lists_every_notebook_and_page():
    for path in [*ROOT.glob("notebooks/[0-9]*.ipynb"), *PAGES]:
        assert f"({path.relative_to(ROOT).as_posix()})" in README


@pytest.mark.hub
@pytest.mark.models
def test_the_readmes_example_runs(tmp_path, monkeypatch, capsys):
    """With three seconds of training, and a few of the texts and of the task's examples."""
    [example] = EXAMPLE.findall(README)
    monkeypatch.chdir(tmp_path)
    task = Path("data/support_task.jsonl")
    task.parent.mkdir()
    task.write_text("".join((ROOT / task).read_text().splitlines(keepends=True)[:3]))
    for whole, quick in {"minutes=10": "minutes=0.05", " held_out,": " held_out[:2],"}.items():
        assert example.count(whole) == 1
        example = example.replace(whole, quick)
    names = {}
    exec(example, names)
    both = vm.load(names["name"]), vm.load("runs/shorter")
    before, after = (sum(map(len, vocabulary.encode_batch(names["held_out"]))) for vocabulary in both)
    assert after / before == pytest.approx(0.8, abs=0.02)
    assert "On the task it gets" in capsys.readouterr().out
