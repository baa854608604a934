import contextlib
import json
import sys

import matplotlib.pyplot as plt
import pytest
from IPython.core.interactiveshell import InteractiveShell
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from traitlets.config import Config

from vocabmove import batches
from vocabmove._support.bundled import bundled_folder


def draw_and_close():
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@contextlib.contextmanager
def new_shell(folder):
    """An IPython shell in this process, which saves importing torch for each run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell puts its own there
        shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(folder))
        patch.setattr("IPython.get_ipython", lambda: shell)
        try:
            yield shell
        finally:
            shell.reset(new_session=False)  # frees the notebook's models
            shell.cleanup()
            batches.PARAMETERS.clear()


@pytest.fixture
def shell(tmp_path_factory):
    with new_shell(tmp_path_factory.mktemp("ipython")) as shell:
        yield shell


@pytest.fixture
def run_notebook(tmp_path_factory, monkeypatch):
    """`run_notebook("00_overview", size=80)` returns what the notebook gave to `batches.record`.

    It runs in a new empty folder unless one is given, and a failing cell raises its own error. papermill
    inserts the parameters. With `times=2`, each cell runs twice before the next.
    """
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", draw_and_close)

    def run(name, folder=None, /, *, times=1, **parameters):
        folder = folder or tmp_path_factory.mktemp("notebook")
        results = folder / "results.json"
        notebook = parameterize_notebook(
            load_notebook_node(str(bundled_folder("notebooks") / f"{name}.ipynb")),
            json.loads(json.dumps(parameters | {"results": results}, default=str)),  # paths arrive as text
        )
        with new_shell(tmp_path_factory.mktemp("ipython")) as shell, contextlib.chdir(folder):
            for cell in notebook.cells:
                for _ in range(times if cell.cell_type == "code" else 0):
                    shell.run_cell(cell.source, store_history=True).raise_error()
        return json.loads(results.read_text())["values"]

    return run
