"""Notebooks as batch jobs: check their parameters, place their outputs, record results, and gather them."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError, require_choice, require_flag
from vocabmove._support.outputs import PathLike, absolute, write_text
from vocabmove._support.tracebacks import PARAMETERS
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.notebook.parameters import (
    INJECTED_HEADER,
    as_meant,
    assignments,
    kind_of,
    names_given,
    refuse_unknown,
)

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["check_parameters", "copy_notebooks", "free_path", "gather", "keep", "record", "require_extras"]

FORMAT = "vocabmove-results"
VERSION = 1
EXTRAS = {  # the modules that each brings
    "models": ["torch", "sentence_transformers"],
    "peft": ["torch", "peft", "accelerate"],
    "gguf": ["gguf"],
    "dask": ["distributed"],
}


def check_parameters(**kinds: object) -> None:
    """Read the parameters as they were meant, and name any that is unknown or of the wrong kind.

    So `-p overwrite false` becomes False, `-p sizes 100,200` a list, and `-p corpus 2024` text. Call it
    in the cell after the one tagged `parameters`. Outside a notebook it does nothing.

    Args:
        **kinds: Every parameter, with its kind: `str`, `int`, `float`, `bool`, a list such as `list[int]`,
            one of those `| None`, a tuple of choices, a `range`, or `object` for anything. With no kinds,
            only what papermill passes in is checked, against the defaults.

    >>> batches.check_parameters(corpus=str, size=int | None, job=("trim", "extend"), results=str | None)
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    history = shell.history_manager.input_hist_parsed[:-1] if shell else []
    if shell is None or len(history) < 2:
        return
    if kinds:
        given = names_given(history, kinds)
    elif history[-1].startswith(INJECTED_HEADER) and (defaults := assignments(history[-2])):
        given = list(assignments(history[-1]))
        kinds = {name: kind_of(name, default) for name, default in defaults.items()}
    else:
        return
    PARAMETERS.clear()
    refuse_unknown(given, kinds)
    values = shell.user_ns
    if missing := [name for name in kinds if name not in values]:
        raise VocabMoveError(
            f"No value is set for {', '.join(missing)}. Run the whole parameters cell first."
        )
    values.update({name: as_meant(name, values[name], kind) for name, kind in kinds.items()})
    PARAMETERS.update({name: _recordable(values[name]) for name in kinds if name != "results"})


def require_extras(*extras: str) -> None:
    """Stop with the install command, unless these optional parts of vocabmove are installed.

    Args:
        *extras: Any of "models", "peft", "gguf" and "dask".

    >>> batches.require_extras()
    """
    for extra in extras:
        require_choice("extra", extra, EXTRAS)
    if missing := [extra for extra in extras if not all(map(find_spec, EXTRAS[extra]))]:
        raise VocabMoveError(
            f'This needs an extra that is not installed. Run %pip install "vocabmove[{",".join(missing)}]" '
            "in a cell, or the same without % in a shell, and then restart the kernel."
        )


def free_path(output: PathLike, overwrite: bool = False) -> Path:
    """Where a run may write: `output`, or if an earlier run took that, `output-2`, `output-3` and so on.

    A relative path stays relative. An empty folder is free, and a file keeps its suffix: `model-2.gguf`.

    Args:
        output: The folder or file that was asked for.
        overwrite: If True, the answer is always `output`.

    >>> batches.record("runs/first.json", rows=125)
    >>> batches.free_path("runs/first.json").as_posix()
    'runs/first-2.json'
    """

    def is_free(path: Path) -> bool:
        found = absolute(path)
        return not found.exists() or (found.is_dir() and not any(found.iterdir()))

    require_flag("overwrite", overwrite)
    target, path = absolute(output), Path(output)
    if overwrite or is_free(path):
        return path
    if Path.cwd().is_relative_to(target):
        raise VocabMoveError(f"{output} holds the working directory. Name a new folder for the output.")
    stem, suffix = (path.stem, path.suffix) if target.is_file() else (path.name, "")
    return next(filter(is_free, (path.with_name(f"{stem}-{number}{suffix}") for number in count(2))))


def keep(vocabulary: Vocabulary, output: PathLike | None, overwrite: bool = False) -> Path | None:
    """Save a vocabulary at `free_path(output)`, print where it is and how to go on, and return that path.

    Args:
        vocabulary: What the notebook made.
        output: The folder that was asked for. With None, nothing is saved.
        overwrite: Replace a vocabulary that was saved there before.

    >>> folder = batches.keep(vm.from_tokens(list("ACGT")), "runs/dna")
    The vocabulary is in runs/dna, under the folder that this notebook runs in.
    To use it:
        transformers.AutoTokenizer.from_pretrained('runs/dna')
    To move a model onto it:
        vocabmove.models.move_model(MODEL, 'runs/dna', 'runs/dna-model', corpus=TEXTS)
    """
    if output is None:
        print("Nothing was saved. To keep the vocabulary, set output to a folder, such as 'runs/mine'.")
        return None
    folder = free_path(output, overwrite)
    vocabulary.save(folder, overwrite=overwrite)
    name, is_relative = folder.as_posix(), not folder.expanduser().is_absolute()
    print(
        f"The vocabulary is in {name}{', under the folder that this notebook runs in' * is_relative}.",
        "To use it:",
        f"    transformers.AutoTokenizer.from_pretrained({name!r})",
        "To move a model onto it:",
        f"    vocabmove.models.move_model(MODEL, {name!r}, {name + '-model'!r}, corpus=TEXTS)",
        sep="\n",
    )
    return folder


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
    patterns = ("[0-9]*.ipynb", "benchmarks/*.ipynb", "benchmarks/*.py")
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
