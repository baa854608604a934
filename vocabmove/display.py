"""Tokens, vocabularies, moves and tables as a notebook shows them."""

import sys
from types import ModuleType
from typing import Any

from vocabmove.notebook import reprs as reprs  # importing it gives the core's classes their HTML
from vocabmove.notebook.markup import visible
from vocabmove.notebook.tables import move_rows, side_by_side, table

__all__ = ["move_rows", "side_by_side", "table", "visible"]


class _CallableModule(ModuleType):
    """Importing this module hides IPython's built-in `display`, so a call is passed on to that."""

    def __call__(self, *objects: object, **options: Any) -> Any:
        from IPython.display import display

        return display(*objects, **options)


sys.modules[__name__].__class__ = _CallableModule
