"""One corpus at several vocabulary sizes, without fitting, moving and encoding it anew at each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.analysis import repeatable, token_uses
from vocabmove.corpora import as_texts
from vocabmove.errors import VocabMoveError, require_choice
from vocabmove.fitting import count_for, fit_sizes
from vocabmove.formats import engine
from vocabmove.losses import Losses
from vocabmove.moving import ROUTES, move
from vocabmove.vocabulary import Vocabulary, load

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    old: Any,
    texts: Iterable[str],
    sizes: Iterable[int],
    *,
    via: str = "fragment",
    scheme: str | None = None,
    like: Any = None,
    held_out: Iterable[str] | None = None,
) -> pd.DataFrame:
    """Fit `texts` at each size and move `old` onto it: a row a size, with its routes, losses and length.

    `rows` is below the size asked where the corpus runs out. `pieces` is the length of `texts`, and
    `held_out_pieces` that of `held_out`. `scheme` and `like` are as in `fit`.
    """
    import pandas as pd

    require_choice("via", via, ["fragment", "text"])
    if isinstance(sizes, str) or not isinstance(sizes, Iterable) or not (sizes := list(sizes)):
        raise VocabMoveError(f"sizes must be a list of sizes, such as [100, 200, 400], not {sizes!r}.")
    old, texts = load(old), repeatable(texts)
    fits, words = fit_sizes(texts, sizes, scheme=scheme, like=like)
    largest = max(fits, key=len)
    whole = move(old, largest, via=via).to_frame()

    def counts(new: Vocabulary) -> dict[str, float]:
        # A token's route does not depend on which other tokens its vocabulary holds.
        ids = [largest._ids.get(token) for token in new.tokens]
        return _tally(move(old, new, via=via).to_frame() if None in ids else whole.iloc[ids])

    frame = pd.DataFrame(map(counts, fits), index=pd.Index(sizes, name="size"))
    frame["pieces"] = _lengths(fits, largest, texts, words)
    if held_out is not None:
        held_out = repeatable(held_out)
        frame["held_out_pieces"] = _lengths(fits, largest, held_out, count_for(largest, held_out))
    return frame.sort_index()


def _tally(rows: pd.DataFrame) -> dict[str, float]:
    routes, reread = rows["route"].value_counts(), rows["old_ids"][rows["route"] == "reread"]
    return {
        "rows": len(rows),
        **{route: routes.get(route, 0) for route in ROUTES},
        "rows_per_reread": sum(map(len, reread)) / max(len(reread), 1),
        **{loss: rows[loss].sum() for loss in Losses._fields},
    }


def _lengths(
    fits: Sequence[Vocabulary], largest: Vocabulary, texts: Iterable[str], counts: dict[str, int]
) -> list[int]:
    added = _added_uses(largest, texts)
    if largest._spec["model"]["type"] != "BPE":
        return [int(_word_uses(fit, counts).sum()) + added for fit in fits]
    # A smaller BPE fit stops earlier, so it reads each token of the largest as the parts merged into it.
    uses, ids, glue = _word_uses(largest, counts), largest._ids, largest.markers.glue
    merges = [(ids[glue(left, right)], ids[left], ids[right]) for left, right in largest.merges]
    lengths = []
    for fit in fits:
        parts = [1] * len(largest)
        for token, left, right in merges[len(fit.merges) :]:
            parts[token] = parts[left] + parts[right]
        lengths.append(int(uses @ parts) + added)
    return lengths


def _word_uses(vocabulary: Vocabulary, counts: dict[str, int]) -> np.ndarray:
    readings = engine.segment(vocabulary._engine, list(counts))
    weights = np.repeat(list(counts.values()), list(map(len, readings)))
    return np.bincount(np.fromiter(chain.from_iterable(readings), np.int64), weights, len(vocabulary))


def _added_uses(vocabulary: Vocabulary, texts: Iterable[str]) -> int:
    """The added tokens in the texts. Counting words cuts them out, and they cost the same at every size."""
    names = [re.escape(added["content"]) for added in vocabulary._spec["added_tokens"]]
    holding = list(filter(re.compile("|".join(names)).search, as_texts(texts))) if names else []
    if not holding:
        return 0
    holding.append("a")  # count_for refuses a corpus with no words; this one cancels out
    return int(
        token_uses(vocabulary, holding).sum() - _word_uses(vocabulary, count_for(vocabulary, holding)).sum()
    )
