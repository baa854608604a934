"""How a notebook's HTML for an object is found, so that the core need not import the displays."""

from functools import singledispatch


@singledispatch
def as_html(shown: object) -> str | None:
    """`notebook/reprs.py` registers a function for each class. With None, a notebook shows the plain repr."""
    return None
