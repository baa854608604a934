import json

import papermill
import pytest

from vocabmove._support.bundled import bundled_folder


@pytest.fixture(scope="session")
def run_notebook(tmp_path_factory):
    """`run_notebook("00_overview", size=80)` runs it through papermill, in a new empty folder unless one
    is given, and returns what it gave to `batches.record`. A failing cell raises papermill's error."""

    def run(name, folder=None, /, **parameters):
        folder = folder or tmp_path_factory.mktemp("notebook")
        results = folder / "results.json"
        papermill.execute_notebook(
            bundled_folder("notebooks") / f"{name.removesuffix('.ipynb')}.ipynb",
            folder / "output.ipynb",
            # Through JSON, so that paths arrive as text.
            parameters=json.loads(json.dumps(parameters | {"results": results}, default=str)),
            cwd=folder,
            progress_bar=False,
            request_save_on_cell_execute=False,
        )
        return json.loads(results.read_text())["values"]

    return run
