"""A notebook's parameters, as people mean them. To papermill, `false` and `100,200` are text."""

import ast
import difflib
import json
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError, VocabMoveWarning

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# A value of the right kind for each usual name, where the default is None or has been edited away.
_EXAMPLES: dict[str, object] = {
    r"overwrite|keep_tied": False,
    r"(\w+_)?(size|merges|characters)|seed|width|nodes|workers": 1,
    r"sizes|additions": [1],
    r"(\w+_)?(corpus|held_out|model)|output|results|column|encoding": "",
}


class Shipped(NamedTuple):
    """One of the notebooks that come with the package."""

    parameters: set[str]
    used: set[str]  # the words of its other code cells


def assignments(cell: str) -> dict[str, object]:
    """The names that a cell sets, with their literal values. A cell that does anything else gives nothing."""
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return {}
    found: dict[str, object] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                found[name] = None
                with suppress(ValueError, TypeError):
                    found[name] = ast.literal_eval(value or "None")
            case _:
                return {}
    return found


def as_meant(name: str, value: object, default: object = None) -> object:
    """The value in the default's kind, or in the kind that its name usually has."""
    if default is None:
        default = next((like for names, like in _EXAMPLES.items() if re.fullmatch(names, name)), None)
    if isinstance(default, bool):
        return _flag(name, value)
    if isinstance(default, str):
        return _text(name, value)
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        raise VocabMoveError(
            f'{name} is text, not a list. Leave out its quotes, or with papermill use -y "{name}: {value}".'
        )
    if default is None:
        return value
    if value is None or (isinstance(value, str) and value.lower() in ("none", "null")):
        return None
    if isinstance(default, list | tuple):
        return _items(name, value, default[0] if default else None)
    return _number(name, value, whole=isinstance(default, int)) if isinstance(default, int | float) else value


def refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    """For the cell that papermill inserts. papermill alone only warns."""
    for name in given:
        if name not in known:
            close = _closest(name, known, cutoff=0.5)
            raise VocabMoveError(f"{_no_such_parameter(name, close)} It takes: {', '.join(known)}.")


def refuse_misspelt(given: Collection[str], shipped: Shipped) -> None:
    """For a cell edited by hand. A name that only adds to a known one may be the user's own, so it warns."""
    for name in given:
        if name not in shipped.used and (close := _closest(name, shipped.parameters, cutoff=0.8)):
            message = _no_such_parameter(name, close)
            if close not in name:
                raise VocabMoveError(f"{message} If it is a name of your own, set it in another cell.")
            warnings.warn(message, VocabMoveWarning, stacklevel=3)


def shipped_like(names: set[str]) -> Shipped | None:
    """The shipped notebook that a cell with these parameters belongs to, if any."""

    def overlap(notebook: Shipped) -> float:
        return len(names & notebook.parameters) / len(names | notebook.parameters)

    notebooks = []
    for path in sorted(bundled_folder("notebooks").glob("*.ipynb")):
        with suppress(OSError, ValueError, KeyError):  # in a checkout, these are the files being edited
            notebooks.append(_read_shipped(json.loads(path.read_bytes())["cells"]))
    best = max(notebooks, key=overlap, default=None)
    return best if best and overlap(best) > 0.5 else None


def _closest(name: str, known: Collection[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower(), sorted(known), n=1, cutoff=cutoff)), None)


def _no_such_parameter(name: str, close: str | None) -> str:
    return f"This notebook has no parameter {name!r}." + (f" Did you mean {close!r}?" if close else "")


def _read_shipped(cells: list[dict[str, Any]]) -> Shipped:
    found = Shipped(set(), set())
    for cell in cells:
        source = "".join(cell["source"])
        if "parameters" in cell["metadata"].get("tags", ()):
            found.parameters.update(assignments(source))
        elif cell["cell_type"] == "code":
            found.used.update(re.findall(r"\w+", source))
    return found


def _flag(name: str, value: object) -> bool:
    if str(value).lower() not in _TRUE + _FALSE:
        raise VocabMoveError(f"{name} must be True or False, not {value!r}.")
    return str(value).lower() in _TRUE


def _text(name: str, value: object) -> object:
    if isinstance(value, bool | float):  # 1.10 has already become 1.1
        raise VocabMoveError(
            f"{name} must be text, not {value!r}. Put it in quotes, or with papermill use -r for -p."
        )
    return str(value) if isinstance(value, int) else value


def _items(name: str, value: object, example: object) -> object:
    if isinstance(value, str):
        if isinstance(example, int | float) and re.search(r",0\d", value):
            raise VocabMoveError(f"{name}={value!r} is not clear. Use commas only between numbers: 500,2000.")
        value = [item.strip() for item in value.split(",") if item.strip()]
    elif isinstance(value, int | float):
        value = [value]
    if not isinstance(value, list | tuple) or example is None:
        return value
    return [as_meant(name, item, example) for item in value]


def _number(name: str, value: object, whole: bool) -> object:
    if not isinstance(value, str | int | float | list | tuple | dict):
        return value  # such as one of NumPy's, which the call that takes it will check
    with suppress(ValueError, TypeError):
        number = value if isinstance(value, int) else float(value)  # type: ignore[arg-type]
        if not isinstance(number, bool) and (not whole or number % 1 == 0):
            return int(number) if whole else number
    has_comma = isinstance(value, tuple) or (isinstance(value, str) and "," in value)
    raise VocabMoveError(
        f"{name} must be {'one whole number' if whole else 'one number'}, not {value!r}."
        + " Write it without a comma, as in 2000 or 2_000." * has_comma
    )
