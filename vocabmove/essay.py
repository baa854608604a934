"""What the notebooks on "Moving a Vocabulary" share: its published figures, and their corpus parameters."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import require_choice
from vocabmove._support.outputs import PathLike
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.corpus import read_corpus, split_corpus
from vocabmove.corpus.corpus import NotATableError
from vocabmove.corpus.files import IsUtf8Error
from vocabmove.corpus.sources import BUNDLED, find_files

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["caveats", "compare", "published_sweep", "read_texts", "read_with_held_out"]

Column = str | int | Sequence[str | int] | None
Unit = Literal["line", "paragraph", "file"] | None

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


def read_texts(
    corpus: PathLike,
    column: Column | Mapping[str, Column] = None,
    encoding: str | Mapping[str, str] | None = None,
    unit: Unit = None,
) -> list[str]:
    """One of a notebook's several corpora. They share their options, so each takes only those that suit it.

    Args:
        corpus: A file, a folder or a bundled corpus. A bundled one needs no options, and takes none.
        column: As in `read_corpus`, for a corpus that is a table. A dict gives each corpus its own.
        encoding: As in `read_corpus`, for a corpus that is not UTF-8. A dict gives each corpus its own.
        unit: As in `read_corpus`.

    >>> len(essay.read_texts("pastry", column="review", encoding="utf-16-le"))
    18
    """
    if corpus in BUNDLED:
        return list(read_corpus(corpus))
    column, encoding = _for(corpus, column), _for(corpus, encoding)
    try:
        return list(read_corpus(corpus, column=column, encoding=encoding, unit=unit))
    except NotATableError:
        return read_texts(corpus, None, encoding, unit)
    except IsUtf8Error:
        if len(find_files(corpus)) > 1:  # the others may be in that encoding
            raise
        return read_texts(corpus, column, None, unit)


def read_with_held_out(
    corpus: PathLike,
    held_out: PathLike | None = None,
    column: Column | Mapping[str, Column] = None,
    encoding: str | Mapping[str, str] | None = None,
    unit: Unit = None,
) -> tuple[list[str], list[str]]:
    """The texts to fit on, and the texts to measure on.

    Args:
        corpus: A file, a folder or a bundled corpus.
        held_out: The texts to measure on. By default a file NAME_held_out.txt beside NAME.txt serves, or
            else the last tenth of the corpus.
        column: As in `read_texts`.
        encoding: As in `read_texts`.
        unit: As in `read_texts`.

    >>> [len(texts) for texts in essay.read_with_held_out("pastry")]
    [18, 1]
    """
    texts = read_texts(corpus, column, encoding, unit)
    if held_out is None and isinstance(corpus, str | os.PathLike) and len(files := find_files(corpus)) == 1:
        beside = files[0].with_stem(f"{files[0].stem}_held_out")
        if beside.is_file():
            held_out = beside.stem if corpus in BUNDLED else beside
            column, encoding = _for(corpus, column), _for(corpus, encoding)
    return split_corpus(texts) if held_out is None else (texts, read_texts(held_out, column, encoding, unit))


def _for(corpus: PathLike, option: Any) -> Any:
    return option.get(str(corpus)) if isinstance(option, Mapping) else option


def _published() -> dict[str, Any]:
    return json.loads((bundled_folder("data") / "essay_figures.json").read_bytes())
