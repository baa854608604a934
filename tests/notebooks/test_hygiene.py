"""What nbval cannot see: it passes a notebook that was never run, or one that stores a warning."""

import ast
import json
import re

import nbformat
import pytest

from vocabmove._support.bundled import bundled_folder

FOLDER = bundled_folder("notebooks")
NUMBERED = sorted(FOLDER.glob("[0-9]*.ipynb"))
NOTEBOOKS = NUMBERED + sorted(FOLDER.glob("benchmarks/*.ipynb"))
LOCAL_PATH = re.compile(r"(?<![\w.:/<])/(?:work|root|home|tmp|Users)/[\w.-]+|site-packages")

every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


@every_notebook
def test_it_ran_cleanly_from_top_to_bottom(path):
    notebook, code = nbformat.read(path, 4), cells(path, "code")
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr", output
        assert "application/vnd.jupyter.widget-view+json" not in output.get("data", {}), "a progress bar"


@every_notebook
def test_it_checks_its_parameters_and_records_results(path):
    code = cells(path, "code")
    (at,) = (at for at, cell in enumerate(code) if "parameters" in cell.metadata.get("tags", ()))
    statements = ast.parse(code[at].source).body
    assert all(isinstance(s, ast.Assign) and [type(t) for t in s.targets] == [ast.Name] for s in statements)
    assert "results" in [statement.targets[0].id for statement in statements]
    # A benchmark is stored as papermill ran it, with the cell that papermill inserts.
    injected = path not in NUMBERED and "injected-parameters" in code[at + 1].metadata.get("tags", ())
    call = ast.parse(code[at + 1 + injected].source).body[0].value
    assert ast.unparse(call.func) == "batches.check_parameters"
    if path in NUMBERED:
        assert [kind.arg for kind in call.keywords] == [statement.targets[0].id for statement in statements]
    assert sum(cell.source.count("batches.record(") for cell in code) == 1


@every_notebook
def test_it_names_no_local_path(path):
    without_pictures = re.sub(r'"image/png": "[^"]*"', "", json.dumps(nbformat.read(path, 4)))
    assert LOCAL_PATH.findall(without_pictures.replace("\\n", " ")) == []


@every_notebook
def test_its_prose_survives_markdown(path):
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    outside_code = re.sub(r"```.*?```|`[^`]*`", "", prose, flags=re.DOTALL)
    assert re.findall(r"</w>|</?s>|<unk>|<\|\w+\|>", outside_code) == []
    links = re.findall(r"\]\(([^):#]+\.ipynb)\)", prose)
    assert [link for link in links if not (path.parent / link).is_file()] == []


def test_the_overview_indexes_every_notebook():
    index = "\n".join(cell.source for cell in cells(FOLDER / "00_overview.ipynb", "markdown"))
    assert re.findall(r"^\| \[\w+\]\((\S+)\)", index, re.MULTILINE) == [path.name for path in NUMBERED]


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_it_ends_with_its_answer_and_no_cell_only_asserts(path):
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    assert re.findall(r"^## (.*)", prose, re.MULTILINE)[-1].startswith("The answer")
    for cell in cells(path, "code"):
        assert not all(isinstance(statement, ast.Assert) for statement in ast.parse(cell.source).body)
        assert "NBVAL" not in cell.source


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_its_defaults_are_of_their_kinds_and_any_other_name_is_refused(path, shell):
    code = cells(path, "code")
    (at,) = (at for at, cell in enumerate(code) if "parameters" in cell.metadata.get("tags", ()))
    parameters, check = code[at].source, ast.unparse(ast.parse(code[at + 1].source).body[0])

    def error(*sources):
        return [shell.run_cell(source, store_history=True).error_in_exec for source in sources][-1]

    assert error("from vocabmove import batches", parameters, check) is None
    assert "'reslts'" in str(error(parameters.replace("results =", "reslts ="), check))
    assert "'mine'" in str(error(f"{parameters}\nmine = 1", check))
    assert "'mine'" in str(error(parameters, "# Parameters\nmine = 1\n", check))
    assert error(parameters, check) is None
