import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from vocabmove import VocabMoveError, batches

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
BY_HAND = 'corpus = "pastry"\nmerges = 10\njob = "trim"\nresults = None\n'
CHECK = 'batches.check_parameters(corpus=str, merges=int, job=("trim", "extend"), results=str | None)'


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
    run_cells(BY_HAND.replace("10", '"20"'), CHECK, CHECK, "assert merges == 20")
    run_cells(f"from pathlib import Path\n{BY_HAND}corpus = Path('a')", "mine = 1", CHECK, "corpus.name")


@pytest.mark.parametrize(
    ("edited", "message"),
    [
        (BY_HAND.replace("10", "2,000"), r"merges must be one whole number.*without a comma"),
        (BY_HAND.replace("10", "None"), "merges must be one whole number"),
        (BY_HAND.replace('"pastry"', "None"), "corpus must be text"),
        (BY_HAND.replace("trim", "trimm"), "job='trimm' is not one of: trim, extend"),
        (BY_HAND.replace("corpus", "corpsu"), "no parameter 'corpsu'. Did you mean 'corpus'"),
        (BY_HAND.replace("results", "resluts"), "no parameter 'resluts'. Did you mean 'results'"),
        (f"{BY_HAND}corpus2 = 'mine'", "no parameter 'corpus2'"),
        (f"%pwd\nimport os\n{BY_HAND}size, merges = 1, 2", "no parameter 'size'"),
    ],
)
def test_a_mistake_is_refused_each_time_until_it_is_mended(run_cells, edited, message):
    run_cells(BY_HAND, CHECK)
    for cells in ([edited], [], [edited, edited, "print(corpus)"]):
        with pytest.raises(VocabMoveError, match=message):
            run_cells(*cells, CHECK)
    run_cells(BY_HAND, CHECK)
    assert batches.PARAMETERS == {"corpus": "pastry", "merges": 10, "job": "trim"}


def test_a_range_is_a_kind(run_cells):
    check = CHECK.replace("merges=int", "merges=range(1, 11)")
    run_cells(BY_HAND, check)
    with pytest.raises(VocabMoveError, match="merges must be from 1 to 10, not 11"):
        run_cells(BY_HAND.replace("10", "11"), check)


def test_declared_parameters_under_papermill(run_cells):
    with pytest.raises(VocabMoveError, match="No value is set for job"):
        run_cells(BY_HAND.replace("job", "# job"), CHECK)
    with pytest.raises(VocabMoveError, match="no parameter 'result'"):
        run_cells(BY_HAND, "# Parameters\nresult = 'a.json'\n", CHECK)
    run_cells("# Parameters\ncorpus = 2024\nmerges = 1e1\n", CHECK, CHECK, "assert corpus == '2024'")


def test_an_error_advises_only_what_is_a_parameter(run_cells):
    fail = "def fail(**_): raise batches.VocabMoveError('size=10 is too few. Raise size=. Or pass unit=.')"

    def shown(call):
        with pytest.raises(VocabMoveError) as caught:
            run_cells(fail, BY_HAND, CHECK, call)
        return "\n".join(caught.value._render_traceback_())

    by_parameter = shown("fail(\n    size=merges,\n)")
    assert by_parameter.startswith("VocabMoveError: merges=10 is too few. Raise merges=.\n")
    assert "sys.last_value" in by_parameter
    assert "Raise size=. Or pass unit=." in shown("fail(size=10)")  # the user's own call takes any argument


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(VocabMoveError, match=r'pip install "vocabmove\[peft,gguf\]"'):
        batches.require_extras("peft", "gguf")


def test_a_free_path_is_never_an_earlier_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["runs/v0.5", "runs/v0.5-2", "runs/v0.5-3"]:
        assert batches.free_path("runs/v0.5") == Path(name)
        Path(name).mkdir(parents=True)
        assert batches.free_path("runs/v0.5") == Path(name)
        Path(name, "result").touch()
    assert batches.free_path("runs/v0.5", overwrite=True) == Path("runs/v0.5")
    with pytest.raises(VocabMoveError, match="working directory"):
        batches.free_path(".")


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
