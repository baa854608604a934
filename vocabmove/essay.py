"""What the notebooks on "Moving a Vocabulary" share: its published figures, and their corpus parameters."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocabmove.bundled import bundled_folder
from vocabmove.corpora import read_corpus, split_corpus
from vocabmove.errors import require_choice
from vocabmove.outputs import PathLike

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["compare", "published_sweep", "read_with_held_out"]


def compare(figures: dict[str, Any]) -> pd.DataFrame:
    """Each of `figures` beside the essay's. The names are those in `data/essay_figures.json`."""
    import pandas as pd

    published = _published()["figures"]
    for name in figures:
        require_choice("figure", name, published)
    rows = [(published[name]["label"], value, published[name]["value"]) for name, value in figures.items()]
    return pd.DataFrame(rows, columns=["figure", "here", "essay"], dtype=object).set_index("figure")


def published_sweep() -> pd.DataFrame:
    """The essay's corpora at nine sizes, under the column names of `vm.sweep`."""
    import pandas as pd

    return pd.DataFrame(_published()["sweep"]).set_index("size")


def read_with_held_out(corpus: PathLike, held_out: PathLike | None = None) -> tuple[list[str], list[str]]:
    """The texts to fit on, and the texts to measure on.

    With no `held_out`, a file NAME_held_out.txt beside NAME.txt serves, or else the corpus's last tenth.
    """
    texts = read_corpus(corpus)
    if held_out is None and len(texts.files) == 1:
        beside = Path(texts.files[0]).with_stem(f"{texts.files[0].stem}_held_out")
        held_out = beside if beside.is_file() else None
    return split_corpus(texts) if held_out is None else (list(texts), list(read_corpus(held_out)))


def _published() -> dict[str, Any]:
    return json.loads((bundled_folder("data") / "essay_figures.json").read_bytes())
