"""nbval runs each notebook again and compares every output with the stored one."""

import os
import shutil
import subprocess
import sys

import pytest

from vocabmove._support.bundled import bundled_folder

HUB, MODELS = pytest.mark.hub, pytest.mark.models
# Some of these also run without torch, but then they print less than is stored.
NEEDS = {
    "07_move_your_model": [HUB, MODELS],
    "08_real_tokenizers": [HUB],
    "09_does_it_work": [HUB, MODELS],
    "10_choose_a_size": [HUB, MODELS],
    "11_stream_bpe": [HUB],
    "13_preset_vocabularies": [HUB, MODELS],
    "14_dh_bpe": [HUB, MODELS],
}


@pytest.mark.parametrize(
    "notebook",
    [
        pytest.param(path, id=path.stem, marks=NEEDS.get(path.stem, ()))
        for path in sorted(bundled_folder("notebooks").glob("*.ipynb"))
    ],
)
def test_stored_outputs_still_hold(notebook, tmp_path):
    shutil.copy(notebook, tmp_path)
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
