"""How an input error is shown in a notebook: its message in the notebook's terms, and where it came from."""

import linecache
import re
import traceback
from collections.abc import Collection, Mapping
from typing import Any

# The running notebook's parameters, as `batches.check_parameters` found them.
PARAMETERS: dict[str, Any] = {}
_ARGUMENT = re.compile(r"(?<![\w/.?&-])([a-z_]+)=(?!=)")
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z])")


def shown_in_notebook(error: Exception) -> list[str]:
    """The package's own frames would tell the user nothing, so only the user's last line is kept."""
    frames = zip(
        traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=False
    )
    own = [summary for (frame, _), summary in frames if frame.f_globals.get("__name__") == "__main__"]
    code, message = " ".join(map(_source, own)), str(error)
    used = [name for name in PARAMETERS if re.search(rf"\b{name}\b(?!=)", code)]
    shown, is_whole = _in_terms_of(PARAMETERS, message, code) if used else (message, True)
    lines = [f"{type(error).__name__}: {shown}"]
    quoted = _parameters_quoted(message, PARAMETERS)
    if names := [name for name in quoted if name in used] or quoted:
        given = " or ".join(f"{name} = {PARAMETERS[name]!r}" for name in names)
        advised = [name for name in PARAMETERS if name in _ARGUMENT.findall(shown) and name not in names]
        step = f"Set {' or '.join(advised)} in the parameters cell" if advised else "Correct it"
        lines.append(f"This comes from the notebook's parameter {given}. {step}, and run again from there.")
    if own and own[-1].line and not own[-1].line.startswith(("raise ", "batches.check_parameters(")):
        lines.append(f"It was raised by: {own[-1].line}")
    if not is_whole:
        lines.append("Editing that line gives other ways on. To see them: import sys; print(sys.last_value)")
    return lines


def _source(frame: traceback.FrameSummary) -> str:
    """All the lines of the call, of which a traceback keeps only the first."""
    first = frame.lineno or 1
    return "".join(linecache.getlines(frame.filename)[first - 1 : frame.end_lineno or first])


def _in_terms_of(parameters: Collection[str], message: str, code: str) -> tuple[str, bool]:
    """The message as one who sets only parameters needs it, and whether it kept all its advice.

    After `size=new_size` in the code, `size=` reads `new_size=`. A later sentence goes if none of the
    arguments that it advises is a parameter.
    """
    passed = {name: value for name, value in re.findall(r"(\w+)=(\w+)\s*[,)]", code) if value in parameters}
    cause, *advice = _SENTENCE_END.split(_ARGUMENT.sub(lambda it: f"{passed.get(it[1], it[1])}=", message))
    kept = [
        sentence
        for sentence in advice
        if not (names := _ARGUMENT.findall(sentence)) or any(name in parameters for name in names)
    ]
    return " ".join([cause, *kept]), kept == advice


def _parameters_quoted(message: str, parameters: Mapping[str, Any]) -> list[str]:
    def is_quoted(value: object) -> bool:
        if isinstance(value, list):
            return any(map(is_quoted, value))
        if isinstance(value, int | float):
            return bool(re.search(rf"(=|not )({value}|{value:,})(?![\d,]\d|\d)", opening))
        return isinstance(value, str) and bool(
            value and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", opening)
        )

    # Advice has examples and lists the bundled corpora, so a value counts only in the first sentence.
    opening = _SENTENCE_END.split(message)[0]
    return [name for name, value in parameters.items() if is_quoted(value)]
