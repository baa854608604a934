"""A DataFrame of tokens. It is apart because importing it loads pandas."""

import pandas as pd

from vocabmove._support.html import HoldsTokens, as_html


class TokenFrame(HoldsTokens, pd.DataFrame):
    """In a notebook its tokens stay text. pandas' own HTML hides spaces, and lets MathJax take a `$`."""

    @property
    def _constructor(self) -> "type[TokenFrame]":
        return TokenFrame

    def _repr_html_(self) -> str | None:
        return as_html(self)
