"""The package's error and warning."""

from collections.abc import Collection
from numbers import Integral

import numpy as np

from vocabmove._support.tracebacks import shown_in_notebook


class VocabMoveError(Exception):
    """The input cannot be used. The message names the cause and, where there is one, the next step."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return shown_in_notebook(self)


class VocabMoveWarning(UserWarning):
    """The result is usable, but it is not quite what was asked for."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise VocabMoveError(f"{name}={value!r} is not one of: {', '.join(choices)}.")


def require_count(name: str, value: object, minimum: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise VocabMoveError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")


def require_flag(name: str, value: object) -> None:
    """Only a real boolean will do, since the string "false" is true."""
    if not isinstance(value, bool | np.bool_):
        raise VocabMoveError(f"{name} must be True or False, not {value!r}.")
