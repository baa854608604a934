"""How a notebook's HTML for an object is found, so that the core need not import the displays."""

from functools import singledispatch


class HoldsTokens:
    """Marks a DataFrame of tokens, so that its HTML can be registered without importing pandas."""


@singledispatch
def as_html(shown: object) -> str | None:
    """`notebook/reprs.py` registers a function for each class. With None, a notebook shows the plain repr."""
    return None
