"""What the notebooks on "Moving a Vocabulary" share: its published figures, and their corpus parameters."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import require_choice
from vocabmove._support.outputs import PathLike
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.corpus import read_corpus, split_corpus

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["caveats", "compare", "published_sweep", "read_with_held_out"]

FEWEST_MERGES = 30
MOST_UNKNOWN = 0.1  # of the tokens of a text


def caveats(old: Vocabulary, new: Vocabulary, texts: Sequence[str]) -> list[str]:
    """The reasons, if any, why the lengths of new texts under two small fits should not be trusted.

    Args:
        old: The vocabulary that was fitted to the old corpus.
        new: The one that was fitted to the new corpus.
        texts: Held-out texts of the new corpus.

    >>> old, new = vm.fit(vm.read_corpus("reports")), vm.fit(["ab ab"])
    >>> essay.caveats(old, new, ["ab"])[0]
    'The new vocabulary has too few merges to show much (1). Use more text, or a larger size.'
    """

    def unknown_share(vocabulary: Vocabulary) -> float:
        ids = [id for reading in vocabulary.encode_batch(texts) for id in reading]
        return ids.count(vocabulary.roles.get("unk", -1)) / max(len(ids), 1)

    found = [
        f"The {name} vocabulary has too few merges to show much ({len(vocabulary.merges)}). "
        "Use more text, or a larger size."
        for name, vocabulary in (("old", old), ("new", new))
        if len(vocabulary.merges) < FEWEST_MERGES
    ]
    if (share := unknown_share(old)) > MOST_UNKNOWN:
        found.append(
            f"The alphabets differ: the old vocabulary reads {share:.0%} of the new text as unknown. "
            "Its length then counts letters that it lost, and a move has no rows for those."
        )
    if (share := unknown_share(new)) > MOST_UNKNOWN:
        found.append(
            f"The new corpus is too small for its alphabet: {share:.0%} of its held-out tokens are unknown "
            "even to its own vocabulary."
        )
    return found


def compare(figures: Mapping[str, object]) -> pd.DataFrame:
    """Your figures beside the essay's.

    Args:
        figures: Each value under its name in `data/essay_figures.json`.

    >>> essay.compare({"old_rows": 140}).iloc[0].to_dict()
    {'here': 140, 'essay': 137}
    """
    import pandas as pd

    published = _published()["figures"]
    for name in figures:
        require_choice("figure", name, published)
    rows = [(published[name]["label"], value, published[name]["value"]) for name, value in figures.items()]
    return pd.DataFrame(rows, columns=["figure", "here", "essay"], dtype=object).set_index("figure")


def published_sweep() -> pd.DataFrame:
    """The essay's corpora at nine sizes, under the column names of `vm.sweep`.

    >>> int(essay.published_sweep().loc[125, "pieces"])
    276
    """
    import pandas as pd

    return pd.DataFrame(_published()["sweep"]).set_index("size")


def read_with_held_out(corpus: PathLike, held_out: PathLike | None = None) -> tuple[list[str], list[str]]:
    """The texts to fit on, and the texts to measure on.

    Args:
        corpus: A file, a folder or a bundled corpus.
        held_out: The texts to measure on. By default a file NAME_held_out.txt beside NAME.txt serves, or
            else the last tenth of the corpus.

    >>> [len(texts) for texts in essay.read_with_held_out("pastry")]
    [18, 1]
    """
    texts = read_corpus(corpus)
    if held_out is None and len(texts.files) == 1:
        beside = Path(texts.files[0]).with_stem(f"{texts.files[0].stem}_held_out")
        held_out = beside if beside.is_file() else None
    return split_corpus(texts) if held_out is None else (list(texts), list(read_corpus(held_out)))


def _published() -> dict[str, Any]:
    return json.loads((bundled_folder("data") / "essay_figures.json").read_bytes())
