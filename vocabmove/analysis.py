"""What a move costs and saves, each as a DataFrame from one call."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.corpora import as_texts
from vocabmove.errors import VocabMoveError, require_count
from vocabmove.fitting import count_for
from vocabmove.formats import engine
from vocabmove.losses import Losses
from vocabmove.moving import Move, move
from vocabmove.progress import track
from vocabmove.vocabulary import Vocabulary, load

if TYPE_CHECKING:
    import pandas as pd

# From best to worst, each with a query on Move.to_frame. A row goes to the last one that matches it.
OUTCOMES = {
    "special": "route == 'special'",
    "copied": "route == 'copied'",
    "read again intact": "route == 'reread'",
    "other position": "other_position",
    "false marker": "false_marker",
    "letters lost": "reaches_unknown or lost_bytes",
    "only unknown": "only_unknown",
    "no rows": "no_rows",
}
TEXTS_PER_BATCH = 4096
EXAMPLE_WORDS = 4


def lengths(vocabularies: Mapping[str, Any], corpora: Mapping[str, Iterable[str]]) -> pd.DataFrame:
    """How many pieces each named vocabulary cuts each named corpus into, and how many are unknown."""
    import pandas as pd

    if not all(isinstance(named, Mapping) and named for named in (vocabularies, corpora)):
        raise VocabMoveError('Name both: lengths({"old": old, "new": new}, {"my text": texts}).')
    loaded = {name: load(vocabulary) for name, vocabulary in vocabularies.items()}
    rows = []
    for corpus, given in corpora.items():
        texts = repeatable(given)
        for name, vocabulary in loaded.items():
            uses, unknown = token_uses(vocabulary, texts), vocabulary.roles.get("unk")
            rows.append((corpus, name, int(uses.sum()), 0 if unknown is None else int(uses[unknown])))
    frame = pd.DataFrame(rows, columns=["corpus", "vocabulary", "pieces", "unknown"])
    return frame.set_index(["corpus", "vocabulary"])


def census(old: Any, new: Any) -> pd.DataFrame:
    """The count of each route and each loss, with a column for the text route and one for the fragment route.

    `old` and `new` are vocabularies, or anything `load` takes. One token can suffer several losses.
    """
    import pandas as pd

    old, new = load(old), load(new)
    summaries = {via: move(old, new, via=via).summary() for via in ("text", "fragment")}
    return pd.DataFrame(summaries).drop("rows_per_reread").astype("int64").rename_axis("count")


def table_accounting(move: Move, *, width: int = 256, texts: Iterable[str] | None = None) -> pd.DataFrame:
    """The rows and numbers of a new table `width` wide, by where they come from. Each row counts once.

    With `texts`, `share_of_text` is the share of their pieces that would look up those rows.
    """
    require_count("width", width, 1)
    outcome = outcomes(move)
    frame = outcome.value_counts(sort=False).to_frame("rows")
    frame = frame.assign(numbers=frame["rows"] * width, share=frame["rows"] / len(outcome))
    if texts is not None:
        uses = np.bincount(outcome.cat.codes, token_uses(move.new, texts), len(OUTCOMES))
        frame["share_of_text"] = uses / max(uses.sum(), 1)
    return frame.set_axis(frame.index.astype(str))


def shared_pieces(move: Move, old_texts: Iterable[str], new_texts: Iterable[str]) -> pd.DataFrame:
    """Each copied piece of two or more characters that the new texts use, with the words that use it.

    `overlap` is the share of its new uses that are in words where the old texts use it too, so 0 means
    another job. The lowest overlaps come first, and among those the pieces that both corpora use most.
    """
    import pandas as pd

    _require_move(move)
    old_words, new_words = _words_by_token(move.old, old_texts), _words_by_token(move.new, new_texts)
    rows: list[tuple[Any, ...]] = []
    for id, now in new_words.items():
        if move.routes[id] == "copied" and len(move.new.pieces[id].data.decode(errors="replace")) > 1:
            before = old_words[move.sources[id][0]]
            overlap = sum(count for word, count in now.items() if word in before) / now.total()
            examples = [sorted(uses, key=lambda w: (-uses[w], w))[:EXAMPLE_WORDS] for uses in (before, now)]
            rows.append((id, move.new.tokens[id], before.total(), now.total(), overlap, *examples))
    rows.sort(key=lambda row: (row[4], -min(row[2:4]), row[0]))
    columns = ["id", "token", "old_uses", "new_uses", "overlap", "old_words", "new_words"]
    return pd.DataFrame(rows, columns=columns)


def outcomes(move: Move) -> pd.Series:
    """Each new token's route or, if it has any, its worst loss."""
    import pandas as pd

    _require_move(move)
    frame = move.to_frame()[["route", *Losses._fields]]
    codes = np.zeros(len(frame), int)
    for code, query in enumerate(OUTCOMES.values()):
        codes[frame.eval(query).to_numpy()] = code
    return pd.Series(pd.Categorical.from_codes(codes, list(OUTCOMES)), name="outcome")


def token_uses(vocabulary: Vocabulary, texts: Iterable[str]) -> np.ndarray:
    """How often each id occurs when the texts are encoded."""
    uses, stream = np.zeros(len(vocabulary), np.int64), iter(track(as_texts(texts), "Encoding", unit="text"))
    while batch := list(islice(stream, TEXTS_PER_BATCH)):
        ids = np.fromiter(chain.from_iterable(vocabulary.encode_batch(batch)), np.int64)
        uses += np.bincount(ids, minlength=len(uses))
    return uses


def repeatable(texts: Iterable[str]) -> Iterable[str]:
    """The texts in a form that can be read twice: only a one-shot iterator has to be held in memory."""
    return list(texts) if isinstance(texts, Iterator) else texts


def _words_by_token(vocabulary: Vocabulary, texts: Iterable[str]) -> defaultdict[int, Counter[str]]:
    counts = count_for(vocabulary, texts)
    words: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for (word, count), ids in zip(
        counts.items(), engine.segment(vocabulary._engine, list(counts)), strict=True
    ):
        text = vocabulary.markers.to_bytes(word).decode(errors="replace").strip(" ")
        for id in ids:
            words[id][text] += count
    return words


def _require_move(move: object) -> None:
    if not isinstance(move, Move):
        raise VocabMoveError(f"Expected the result of vm.move(old, new), not a {type(move).__name__}.")
