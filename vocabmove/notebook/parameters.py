"""A notebook's parameters, as people mean them. To papermill, `false` and `100,200` are text."""

import ast
import difflib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from vocabmove._support.errors import VocabMoveError, require_choice

INJECTED_HEADER = "# Parameters\n"  # how papermill begins the cell that it inserts
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# For a notebook that declares no kinds: those of the usual names, where the default is None.
_USUAL_KINDS: dict[str, Any] = {
    r"(\w+_)?(size|merges|characters)|seed|width|nodes|workers": int,
    r"sizes|additions": list[int],
    r"(\w+_)?(corpus|held_out|model)|output|results|column|encoding": str,
}


def assignments(cell: str) -> dict[str, object]:
    """The names that a cell's own lines set, each with its value if that is a literal, and else None."""
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return {}
    found: dict[str, object] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            value = None
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(statement.value or "None")
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
            found |= {name.id: value for name in names if isinstance(name.ctx, ast.Store)}
    return found


def names_given(history: Sequence[str], known: Collection[str]) -> list[str]:
    """The names that the latest run of the parameters cell set, and those that papermill then added.

    A kernel is not told a cell's tags, so the parameters cell is the last that set half the known names.
    """
    injected: list[str] = []
    for cell in reversed(history):
        names = list(assignments(cell))
        if cell.startswith(INJECTED_HEADER):
            injected = injected or names
        elif 2 * len(set(names).intersection(known)) >= len(known):
            return names + injected
    return injected or list(assignments(history[-1]))


def refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = [each for each in known if each.endswith(f"_{name}")]  # as old_size and new_size do
            close = close or difflib.get_close_matches(name.lower(), sorted(known), n=1, cutoff=0.5)
            guess = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
            raise VocabMoveError(
                f"This notebook has no parameter {name!r}.{guess} It takes: {', '.join(known)}. "
                "Correct the name and run that cell again. A variable of your own goes in another cell."
            )


def kind_of(name: str, default: object) -> Any:
    """The kind of a parameter that has none declared."""
    if isinstance(default, bool):
        return bool
    if isinstance(default, list | tuple):
        return list[kind_of("", default[0]) if default else object] | None  # type: ignore[misc]
    if isinstance(default, str | int | float):
        return type(default) | None
    usual = [kind for names, kind in _USUAL_KINDS.items() if re.fullmatch(names, name)]
    return usual[0] | None if usual and default is None else object


def as_meant(name: str, value: object, kind: Any) -> object:
    """The value as one of its kind. `batches.check_parameters` lists the kinds."""
    if isinstance(kind, tuple):
        require_choice(name, value, kind)
        return value
    if isinstance(kind, range):
        if (value := _number(name, value, whole=True)) not in kind:
            raise VocabMoveError(f"{name} must be from {kind.start:,} to {kind.stop - 1:,}, not {value!r}.")
        return value
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
        if value is None or (
            kind is not str and isinstance(value, str) and value.lower() in ("none", "null")
        ):
            return None
    if kind is bool:
        return _flag(name, value)
    if kind is str:
        return _text(name, value)
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        raise VocabMoveError(
            f'{name} is text, not a list. Leave out its quotes, or with papermill use -y "{name}: {value}".'
        )
    if get_origin(kind) is list:
        return _items(name, value, *get_args(kind))
    return _number(name, value, whole=kind is int) if kind in (int, float) else value


def _flag(name: str, value: object) -> bool:
    if str(value).lower() not in _TRUE + _FALSE:
        raise VocabMoveError(f"{name} must be True or False, not {value!r}.")
    return str(value).lower() in _TRUE


def _text(name: str, value: object) -> object:
    if value is None:
        raise VocabMoveError(f"{name} must be text, not None.")
    if isinstance(value, bool | float):  # 1.10 has already become 1.1
        raise VocabMoveError(
            f"{name} must be text, not {value!r}. Put it in quotes, or with papermill use -r for -p."
        )
    return str(value) if isinstance(value, int) else value


def _items(name: str, value: object, kind: Any) -> object:
    if value is None:
        raise VocabMoveError(f"{name} must be a list, not None.")
    if isinstance(value, str):
        if kind not in (str, str | None, object) and re.search(r",0\d", value):
            raise VocabMoveError(f"{name}={value!r} is not clear. Use commas only between numbers: 500,2000.")
        value = [item.strip() for item in value.split(",") if item.strip()]
    elif isinstance(value, int | float):
        value = [value]
    return [as_meant(name, item, kind) for item in value] if isinstance(value, list | tuple) else value


def _number(name: str, value: object, whole: bool) -> object:
    if not isinstance(value, str | int | float | list | tuple | dict | None):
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
