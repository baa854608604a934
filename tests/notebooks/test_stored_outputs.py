"""nbval runs each notebook again and compares every output with the stored one."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from notebooks.approximate import has_stored_lines, is_close

from vocabmove._support.bundled import bundled_folder

# Some notebooks also run without torch, but then they print less than is stored.
USES_TORCH = re.compile(r"\bmodels\.(?!passages)|\btorch\b|transformers")
HUB_NAME = re.compile(r'"(?!runs/)[\w-]+/[\w.-]+"')
# An output that follows from these is tagged, so that it is compared in part or not at all.
CHEAPER = {
    "07_move_your_model": ['method = "mean"', "samples = 0", "verdict_characters = 1000"],
    "08_real_tokenizers": ['method = "mean"', "samples = 0", "verdict_characters = 1000"],
    "09_does_it_work": ['methods = ["mean"]', "samples = 0"],
    "10_choose_a_size": [
        "sizes = [4000]",
        "additions = [300]",
        "generated_tokens = 2",
        "final_method = None",
    ],
    "14_dh_bpe": ["sizes = [12000]", "ratios = [0.7]", "overshoots = [1.07, 1.25]"],
    "16_add_your_terms": ['method = "mean"', "verdict_characters = 500"],
    "19_shorter_prompts": ['method = "mean"', "task_examples = 3", "verdict_characters = 600"],
}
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
        for path in sorted(bundled_folder("notebooks").glob("[0-9]*.ipynb"))
    ],
)
def test_stored_outputs_still_hold(notebook, tmp_path):
    for extra in EXTRAS.get(notebook.stem, ()):
        pytest.importorskip(extra)
    copy = nbformat.read(notebook, 4)
    (parameters,) = (cell for cell in copy.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = "\n".join([parameters.source, *CHEAPER.get(notebook.stem, ())])
    run = nbval(copy, tmp_path / notebook.name)
    assert run.returncode == 0, run.stdout + run.stderr


def nbval(notebook, path):
    nbformat.write(notebook, path)
    options = [
        "-q",
        "--color=no",
        "--nbval",
        "--nbval-current-env",
        "-p",
        "nbval.plugin",
        "-p",
        "approximate",
    ]
    quiet = {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
    environment = os.environ | quiet | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        *options,
        "-o",
        f"pythonpath={Path(__file__).parent}",
        path.name,
    ]
    return subprocess.run(command, cwd=path.parent, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("auto  1.93 bits, -4.2% in 10,100", True),
        ("auto 1.80 bits, -3% in 10,000", False),
        ("auto 1.92 bits, +3% in 10,000", False),
        ("auto 1.92 bits, -3% in 11,000", False),
        ("mean 1.92 bits, -3% in 10,000", False),
        ("auto nan bits, -3% in 10,000", False),
    ],
)
def test_the_tolerance(new, expected):
    assert is_close(new, "auto 1.92 bits, -3% in 10,000") == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("size loss\n1,000 2.75\n4,000 2.12", True),
        ("size  loss\n4,000 2.13", True),
        ("size loss\n4,000 2.75", False),
        ("size loss\n4,000 2.12\n1,000 2.75", False),
        ("size loss", False),
    ],
)
def test_a_table_may_have_fewer_rows_but_no_others(new, expected):
    assert has_stored_lines(new, "size loss\n1,000 2.75\n4,000 2.12") == expected


def test_an_approximate_cell_fails_only_past_the_tolerance(tmp_path):
    v4, tags = nbformat.v4, {"tags": ["nbval-ignore-output", "approximate"]}
    stored = {"outputs": [v4.new_output("stream", text="2.00\n")], "execution_count": 1, "metadata": tags}
    cells = [v4.new_code_cell(f"print({number})", **stored) for number in (2.01, 2.2)]
    language = {"name": "python", "version": platform.python_version()}
    run = nbval(v4.new_notebook(cells=cells, metadata={"language_info": language}), tmp_path / "two.ipynb")
    assert "1 failed, 1 passed" in run.stdout and "Now:\n2.2" in run.stdout
