"""nbval runs each notebook again and compares every output with the stored one."""

import os
import re
import subprocess
import sys

import nbformat
import pytest

from vocabmove._support.bundled import bundled_folder

# Some notebooks also run without torch, but then they print less than is stored.
USES_TORCH = re.compile(r"\bmodels\.(?!passages)|\btorch\b|transformers")
HUB_NAME = re.compile(r'"(?!runs/)[\w-]+/[\w.-]+"')
# The verdict of 07 samples both models for minutes, and its output is not compared.
SHORTER = {"07_move_your_model": ("verdict_characters = 8000", "verdict_characters = 0")}
EXTRAS = {"18_adapters_and_gguf": ["peft", "gguf"]}


def needs(path):
    """The marks for what a notebook's code uses: a download, or the models extra."""
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    code = re.sub(r"(?m)(^|  )# .*", "", code)
    signs = {"hub": HUB_NAME, "models": USES_TORCH}
    return [getattr(pytest.mark, mark) for mark, sign in signs.items() if sign.search(code)]


@pytest.mark.parametrize(
    "notebook",
    [
        pytest.param(path, id=path.stem, marks=needs(path))
        for path in sorted(bundled_folder("notebooks").glob("*.ipynb"))
    ],
)
def test_stored_outputs_still_hold(notebook, tmp_path):
    for extra in EXTRAS.get(notebook.stem, ()):
        pytest.importorskip(extra)
    copy = nbformat.read(notebook, 4)
    for cell in copy.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            # Teaching is bounded by the clock, so the outputs that follow from it are never compared.
            cell.source = re.sub(r"(?m)^minutes = \S+", "minutes = 0.05", cell.source)
            cell.source = cell.source.replace(*SHORTER.get(notebook.stem, ("", "")))
    nbformat.write(copy, tmp_path / notebook.name)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--color=no",
        "--nbval",
        "--nbval-current-env",
        notebook.name,
    ]
    quiet = {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | quiet, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
