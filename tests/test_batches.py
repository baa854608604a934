import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from vocabmove import VocabMoveError, VocabMoveWarning, batches

DEFAULTS = 'corpus = "pastry"  # a comment\nsizes = None\nresults = None'


@pytest.fixture
def run_cells(monkeypatch, tmp_path):
    """Runs cells in a real IPython shell, as a kernel does, and raises what the last one raises."""
    batches.PARAMETERS.clear()
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)

    def run(*cells):
        for cell in ["from vocabmove import batches", *cells]:
            shell.run_cell(cell, store_history=True).raise_error()

    yield run
    shell.cleanup()


@pytest.mark.parametrize(
    ("injected", "message"),
    [
        ('corpsu = "x"', "Did you mean 'corpus'"),
        ("SIZES = 3", "Did you mean 'sizes'"),
        ("batches_of_eight = 1", "It takes: corpus, sizes, results"),
        ('sizes = "[3,4]"', '-y "sizes: '),
    ],
)
def test_a_wrong_parameter_is_named(run_cells, injected, message):
    with pytest.raises(VocabMoveError, match=message):
        run_cells(DEFAULTS, f"# Parameters\n{injected}\n", "batches.check_parameters()")


KINDS = 'corpus = "pastry"\nfast = True\nsize = None\nsteps = 9\nsizes = None\nnames = ["a"]\nshare = 0.1'
BY_HAND = 'corpus = "pastry"\nfew_merges = 10\nmany_merges = 40\nresults = None\n'  # notebook 01's


@pytest.mark.parametrize(
    ("name", "passed", "meant"),
    [
        ("fast", "false", False),
        ("fast", "No", False),
        ("fast", 1, True),
        ("sizes", "100,200", [100, 200]),
        ("sizes", 100, [100]),
        ("names", "b, c", ["b", "c"]),
        ("names", [2024], ["2024"]),
        ("corpus", 2024, "2024"),
        ("corpus", ["a.txt", "b.txt"], ["a.txt", "b.txt"]),
        ("size", "20", 20),
        ("steps", 1e4, 10_000),
        ("steps", "none", None),
        ("share", 1, 1),
    ],
)
def test_a_parameter_is_read_as_it_was_meant(run_cells, name, passed, meant):
    check = f"assert repr({name}) == {repr(meant)!r}"
    run_cells(KINDS, f"# Parameters\n{name} = {passed!r}\n", "batches.check_parameters()", check)


@pytest.mark.parametrize(
    "injected",
    [
        'fast = "maybe"',
        "fast = None",
        'size = "2,000"',
        "steps = 2.5",
        "steps = True",
        'sizes = "1,000,2,000"',
        'sizes = "a,b"',
        "corpus = 1.10",
        'share = "0,5"',
    ],
)
def test_an_unclear_parameter_is_refused_by_name(run_cells, injected):
    with pytest.raises(VocabMoveError, match=f"^{injected.split()[0]}[ =]"):
        run_cells(KINDS, f"# Parameters\n{injected}\n", "batches.check_parameters()")


def test_a_cell_that_was_edited_by_hand_is_checked_too(run_cells):
    run_cells(BY_HAND.replace("10", '"20"'), "batches.check_parameters()", "assert few_merges == 20")
    with pytest.raises(VocabMoveError, match=r"many_merges must be one whole number.*without a comma"):
        run_cells(BY_HAND.replace("40", "2,000"), "batches.check_parameters()")
    with pytest.raises(VocabMoveError, match=r"no parameter 'corpsu'. Did you mean 'corpus'"):
        run_cells(BY_HAND.replace("corpus", "corpsu"), "batches.check_parameters()")
    with pytest.warns(VocabMoveWarning, match="no parameter 'corpus2'"):  # which may be the user's own
        run_cells(f"{BY_HAND}\ncorpus2 = 'mine'", "batches.check_parameters()")
    run_cells('size = "large"\nresults = None', "batches.check_parameters()")  # someone else's notebook


def test_good_parameters_are_recorded(run_cells, tmp_path):
    injected = f'# Parameters\ncorpus = "[ab]"\nresults = {str(tmp_path / "runs/a.json")!r}\n'
    run_cells(DEFAULTS, injected, "batches.check_parameters()", "batches.record(results, rows=3)")
    assert batches.gather(tmp_path).to_dict("index") == {
        "runs/a": {"corpus": "[ab]", "sizes": None, "rows": 3}
    }


@pytest.mark.parametrize("before", [[], [DEFAULTS, "other = 1"], ["import os", "# Parameters\nmine = 1"]])
def test_a_copied_cell_checks_nothing(run_cells, before):
    run_cells(*before, "batches.check_parameters()")
    assert batches.PARAMETERS == {}


def test_values_come_back_as_they_went(tmp_path):
    table = pd.DataFrame({"pieces": [3, 2]}, index=pd.Index([50, 60], name="size"))
    for name, rows in [("b", 2), ("a", 1)]:
        batches.record(
            tmp_path / f"{name}.json",
            rows=np.int64(rows),
            tokens=["null", "NA", "nan", "é\udcc3"],
            summary=pd.Series({"copied": 5}),
            table=table,
            odd=[np.float32(0.5), float("nan"), pd.NA, np.arange(2), Path("x")],
        )
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "weights").write_bytes(b"\xff" * 99)
    gathered = batches.gather(tmp_path)
    assert gathered["rows"].to_dict() == {"a": 1, "b": 2}
    assert gathered.loc["a"].to_dict() == {
        "rows": 1,
        "tokens": ["null", "NA", "nan", "é\udcc3"],
        "summary.copied": 5,
        "table": [{"size": 50, "pieces": 3}, {"size": 60, "pieces": 2}],
        "odd": [0.5, None, None, [0, 1], "x"],
    }


def test_record_replaces_only_its_own_files(tmp_path):
    for rows in (1, 2):
        batches.record(tmp_path / "run.json", rows=rows)
    assert batches.gather(tmp_path)["rows"].tolist() == [2]
    (tmp_path / "corpus.txt").write_text("my text")
    with pytest.raises(VocabMoveError, match="not a results file"):
        batches.record(tmp_path / "corpus.txt", rows=1)
    assert (tmp_path / "corpus.txt").read_text() == "my text"


@pytest.mark.parametrize(
    ("results", "value", "message"), [(7, 1, "file name"), (None, object(), "rows holds")]
)
def test_record_refuses_bad_input(results, value, message):
    with pytest.raises(VocabMoveError, match=message):
        batches.record(results, rows=value)


def test_gather_says_what_is_wrong(tmp_path):
    with pytest.raises(VocabMoveError, match="not a folder"):
        batches.gather(tmp_path / "absent")
    with pytest.raises(VocabMoveError, match="holds no results"):
        batches.gather(tmp_path)
    path = tmp_path / "run.json"
    path.write_text(json.dumps({"format": "vocabmove-results", "version": 2}))
    with pytest.raises(VocabMoveError, match="version 2"):
        batches.gather(tmp_path)
    path.write_text(path.read_text()[:-3])
    with pytest.raises(VocabMoveError, match="damaged"):
        batches.gather(tmp_path)


def test_copying_notebooks_keeps_the_users_edits(tmp_path):
    overview, limits = tmp_path / "00_overview.ipynb", tmp_path / "06_limits.ipynb"
    assert {overview, limits} <= set(batches.copy_notebooks(tmp_path))
    overview.write_text("my work")
    limits.unlink()
    assert batches.copy_notebooks(tmp_path) == [limits]
    assert overview.read_text() == "my work"
