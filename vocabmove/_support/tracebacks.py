"""How an input error is shown in a notebook: its message, and where the input came from."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

# The running notebook's parameters, as `batches.check_parameters` found them.
PARAMETERS: dict[str, Any] = {}


def shown_in_notebook(error: Exception) -> list[str]:
    """The package's own frames would tell the user nothing, so only the user's last line is kept."""
    frames = traceback.walk_tb(error.__traceback__)
    own = traceback.StackSummary.extract(
        pair for pair in frames if pair[0].f_globals.get("__name__") == "__main__"
    )
    lines = [f"{type(error).__name__}: {error}"]
    if names := _parameters_named(str(error), " ".join(frame.line or "" for frame in own), PARAMETERS):
        given = " or ".join(f"{name} = {PARAMETERS[name]!r}" for name in names)
        lines.append(f"This comes from the notebook's parameter {given}. Correct it and run again.")
    return lines + [f"It was raised by: {frame.line}" for frame in own[-1:] if frame.line]


def _parameters_named(message: str, code: str, parameters: Mapping[str, Any]) -> list[str]:
    """The parameters whose value the message quotes: those that the failing code uses, if there are any."""

    def is_quoted(value: object) -> bool:
        if isinstance(value, list):
            return any(map(is_quoted, value))
        if isinstance(value, int | float):
            return bool(re.search(rf"(=|not )({value}|{value:,})(?![\d,]\d|\d)", message))
        # The bundled corpora are listed in some messages, so a value counts only in the first sentence.
        opening = re.split(r"\. (?=[A-Z])", message)[0]
        return isinstance(value, str) and bool(
            value and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", opening)
        )

    quoted = [name for name, value in parameters.items() if is_quoted(value)]
    return [name for name in quoted if re.search(rf"\b{name}\b", code)] or quoted
