"""One corpus at several vocabulary sizes, without fitting, moving and encoding it anew at each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError, require_choice, require_count
from vocabmove._support.texts import Texts, as_counts, as_texts, is_counts, repeatable
from vocabmove.core.fit import fit_sizes
from vocabmove.core.flaws import Flaws
from vocabmove.core.move import ROUTES, Via, move
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.trainers.count import count_for, count_words
from vocabmove.trainers.schemes import Scheme
from vocabmove.trainers.token_counts import uses_in_texts, uses_in_words

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    old: VocabularySource,
    texts: Texts,
    sizes: Iterable[int],
    *,
    via: Via = "fragment",
    scheme: Scheme | None = None,
    like: VocabularySource | None = None,
    held_out: Texts | None = None,
) -> pd.DataFrame:
    """Fit `texts` at each size and move `old` onto it. The result has a row for each size.

    Its columns count the routes and flaws. `rows` is below the size asked where the corpus runs out.
    `pieces` is the length of `texts` in tokens, and `held_out_pieces` that of `held_out`.

    Args:
        old: The vocabulary that the rows belong to, or anything that `load` takes.
        texts: The strings to fit on, or a mapping of word counts.
        sizes: The numbers of rows to try.
        via: The mode of reading, as in `move`.
        scheme: What to learn, as in `fit`.
        like: A vocabulary whose rules the new ones take, as in `fit`.
        held_out: Other texts to measure the length of.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.sweep(vm.fit(words, merges=3), words, [15, 22])["reread"].tolist()
    [0, 7]
    """
    import pandas as pd

    require_choice("via", via, ["fragment", "text"])
    sizes = as_sizes(sizes)
    old, texts = load(old), repeatable(texts)
    fits, words = fit_sizes(texts, sizes, scheme=scheme, like=like)
    largest = max(fits, key=len)
    whole = move(old, largest, via=via).to_frame()

    def counts(new: Vocabulary) -> dict[str, float]:
        # A token's route does not depend on which other tokens its vocabulary holds.
        ids = [largest.ids.get(token) for token in new.tokens]
        return _tally(move(old, new, via=via).to_frame() if None in ids else whole.iloc[ids])

    frame = pd.DataFrame(map(counts, fits), index=pd.Index(sizes, name="size"))
    frame["pieces"] = _lengths(fits, largest, texts, words)
    if held_out is not None:
        held_out = repeatable(held_out)
        frame["held_out_pieces"] = _lengths(
            fits, largest, held_out, count_for(largest.backend, held_out).as_dict()
        )
    return frame.sort_index()


def as_sizes(sizes: Iterable[int]) -> list[int]:
    if isinstance(sizes, str) or not isinstance(sizes, Iterable) or not (sizes := list(sizes)):
        raise VocabMoveError(f"sizes must be a list of sizes, such as [1000, 2000, 4000], not {sizes!r}.")
    for size in sizes:
        require_count("size", size)
    return sizes


def _tally(rows: pd.DataFrame) -> dict[str, float]:
    routes, reread = rows["route"].value_counts(), rows["old_ids"][rows["route"] == "reread"]
    return {
        "rows": len(rows),
        **{route: routes.get(route, 0) for route in ROUTES},
        "rows_per_reread": sum(map(len, reread)) / max(len(reread), 1),
        **{flaw: rows[flaw].sum() for flaw in Flaws._fields},
    }


def _lengths(
    fits: Sequence[Vocabulary], largest: Vocabulary, texts: Texts, counts: dict[str, int]
) -> list[int]:
    added = _added_uses(largest, texts)
    if largest.backend.model_type != "BPE":
        return [int(uses_in_words(fit.backend.engine, counts).sum()) + added for fit in fits]
    # A smaller BPE fit stops earlier, so it reads each token of the largest as the parts merged into it.
    uses, ids, glue = uses_in_words(largest.backend.engine, counts), largest.ids, largest.markers.glue
    merges = [(ids[glue(left, right)], ids[left], ids[right]) for left, right in largest.merges]
    lengths = []
    for fit in fits:
        parts = [1] * len(largest)
        for token, left, right in merges:
            if largest.tokens[token] not in fit.ids:
                parts[token] = parts[left] + parts[right]
        lengths.append(int(uses @ parts) + added)
    return lengths


def _added_uses(vocabulary: Vocabulary, texts: Texts) -> int:
    """The added tokens in the texts. Counting words cuts them out, and they cost the same at every size."""
    names = [re.escape(added["content"]) for added in vocabulary.backend.added_tokens]
    if not names:
        return 0
    holds = re.compile("|".join(names)).search
    holding: Texts = (
        {text: count for text, count in as_counts(texts).items() if holds(text)}
        if is_counts(texts)
        else list(filter(holds, as_texts(texts)))
    )
    engine, words = (
        vocabulary.backend.engine,
        count_words(holding, vocabulary.backend.counting_spec()).as_dict(),
    )
    return int(uses_in_texts(engine, holding).sum() - uses_in_words(engine, words).sum())
