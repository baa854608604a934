"""Notebooks as batch jobs: check what papermill passed in, record results, and gather them."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, write_text
from vocabmove._support.tracebacks import PARAMETERS
from vocabmove.notebook.parameters import as_meant, assignments, refuse_misspelt, refuse_unknown, shipped_like

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["check_parameters", "copy_notebooks", "gather", "record"]

FORMAT = "vocabmove-results"
VERSION = 1
INJECTED_HEADER = "# Parameters\n"  # how papermill begins the cell that it inserts


def check_parameters() -> None:
    """Read the parameters as they were meant, and name any that is misspelt or of the wrong kind.

    So `-p overwrite false` becomes False, `-p sizes 100,200` a list, and `-p corpus 2024` text. Call it
    in the cell after the one tagged `parameters`. Without papermill it checks only the notebooks that
    come with the package, and their copies. Anywhere else, it does nothing.

    >>> batches.check_parameters()
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cells = shell.history_manager.input_hist_raw if shell else []
    if shell is None or len(cells) < 3:
        return
    given, values = assignments(cells[-2]), shell.user_ns
    if cells[-2].startswith(INJECTED_HEADER) and (defaults := assignments(cells[-3])):
        refuse_unknown(given, defaults)
    elif "results" in given and (shipped := shipped_like(set(given))):
        refuse_misspelt(given, shipped)
        defaults = dict.fromkeys(given)  # the cell has been edited, so it no longer shows their kinds
    else:
        return
    PARAMETERS.clear()
    values.update({name: as_meant(name, values[name], defaults[name]) for name in given})
    PARAMETERS.update({name: _recordable(values[name]) for name in defaults if name != "results"})


def record(results: PathLike | None, /, **values: object) -> None:
    """Write a run's values, with its parameters, to a JSON file that `gather` reads.

    An earlier results file is replaced; any other file is left alone.

    Args:
        results: The file to write. With None, nothing is written.
        **values: Numbers, text, lists, dicts, arrays, Series or DataFrames, each under its name.

    >>> batches.record("runs/first.json", rows=125)
    """
    plain = {name: _plain(value, name) for name, value in values.items()}
    if results is None:
        return
    if not isinstance(results, str | os.PathLike):
        raise VocabMoveError(f"results must be a file name such as 'runs/first.json', not {results!r}.")
    content = {"format": FORMAT, "version": VERSION, "parameters": PARAMETERS}
    write_text(results, json.dumps(content | {"values": plain}, indent=1) + "\n", overwrite=True)


def gather(folder: PathLike) -> pd.DataFrame:
    """A row for each results file under `folder`: its parameters, then its values.

    A dict or Series becomes columns such as `summary.copied`; lists and tables stay whole in one cell.

    Args:
        folder: The folder that the results files went to. Its subfolders are searched too.

    >>> batches.record("runs/first.json", rows=125)
    >>> batches.gather("runs")["rows"].to_dict()
    {'first': 125}
    """
    import pandas as pd

    root = Path(folder).expanduser()
    if not root.is_dir():
        raise VocabMoveError(f"{folder} is not a folder. Name the one that the `results` files went to.")
    runs = {
        path.relative_to(root).as_posix().removesuffix(".json"): content["parameters"] | content["values"]
        for path in sorted(root.rglob("*"))
        if path.is_file() and (content := _read(path))
    }
    if not runs:
        raise VocabMoveError(f"{folder} holds no results. Run a notebook with -p results {folder}/NAME.json.")
    return pd.json_normalize(list(runs.values())).set_axis(pd.Index(list(runs), name="run"))


def copy_notebooks(folder: PathLike) -> list[Path]:
    """Copy the notebooks into `folder` and return the new files. A file already there is kept as it is.

    Args:
        folder: Where the copies go. It is created if need be.

    >>> batches.copy_notebooks("notebooks")[0].name
    '00_overview.ipynb'
    """
    source, copied = bundled_folder("notebooks"), []
    patterns = ("*.ipynb", "benchmarks/*.ipynb", "benchmarks/*.py")
    for file in [file for pattern in patterns for file in sorted(source.glob(pattern))]:
        target = Path(folder).expanduser() / file.relative_to(source)
        if not os.path.lexists(target):
            write_text(target, file.read_text(encoding="utf-8"), overwrite=False)
            copied.append(target)
    return copied


def _recordable(value: object) -> Any:
    """In JupyterLab a parameter can be any object, such as a model."""
    try:
        return _plain(value, "")
    except VocabMoveError:
        return type(value).__name__


def _plain(value: Any, name: str) -> Any:
    """The value in JSON's own types. NaN and infinity become null, which every JSON reader accepts."""
    if hasattr(value, "columns"):
        unlabelled = value.index.names == [None] and value.index.dtype.kind == "i"
        value = value.reset_index(drop=unlabelled).to_dict("records")
    elif hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, name) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if type(value).__name__ == "NAType":
        return None
    raise VocabMoveError(f"{name} holds a {type(value).__name__}. Record numbers, text, lists or tables.")


def _read(path: Path) -> dict[str, Any] | None:
    """A results file's content, or None for any other file: output folders hold models too."""
    with path.open("rb") as file:
        if f'"format": "{FORMAT}"'.encode() not in file.read(64):
            return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise VocabMoveError(f"{path} is damaged ({error}). Delete it and run its notebook again.") from error
    if content.get("version") != VERSION:
        raise VocabMoveError(f"{path} has format version {content.get('version')}. Upgrade vocabmove.")
    return content
