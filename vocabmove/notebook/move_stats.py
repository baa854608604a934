"""What a move costs and saves, each as a DataFrame from one call."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import Texts, repeatable
from vocabmove.core.flaws import Flaws
from vocabmove.core.move import Move, move
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.trainers.count import count_for
from vocabmove.trainers.token_counts import uses_in_texts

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
SOUND = ("special", "copied", "read again intact")
EXAMPLE_WORDS = 4


def lengths(vocabularies: Mapping[str, VocabularySource], corpora: Mapping[str, Texts]) -> pd.DataFrame:
    """How many pieces each named vocabulary cuts each named corpus into, and how many are unknown.

    Args:
        vocabularies: Each vocabulary under a name of your choice.
        corpora: Each collection of texts under a name of your choice.

    >>> vm.lengths({"dna": vm.from_tokens(list("ACGT"))}, {"reads": ["GATN"]}).iloc[0].to_dict()
    {'pieces': 4, 'unknown': 1}
    """
    import pandas as pd

    if not all(isinstance(named, Mapping) and named for named in (vocabularies, corpora)):
        raise VocabMoveError('Name both: lengths({"old": old, "new": new}, {"my text": texts}).')
    loaded = {name: load(vocabulary) for name, vocabulary in vocabularies.items()}
    rows = []
    for corpus, given in corpora.items():
        texts = repeatable(given)
        for name, vocabulary in loaded.items():
            uses, unknown = uses_in_texts(vocabulary.backend.engine, texts), vocabulary.roles.get("unk")
            rows.append((corpus, name, int(uses.sum()), 0 if unknown is None else int(uses[unknown])))
    frame = pd.DataFrame(rows, columns=["corpus", "vocabulary", "pieces", "unknown"])
    return frame.set_index(["corpus", "vocabulary"])


def census(old: VocabularySource, new: VocabularySource) -> pd.DataFrame:
    """The count of each route and each flaw, with a column for text mode and one for fragment mode.

    One token can have several flaws, so the counts do not add up.

    Args:
        old: The vocabulary that the rows belong to, or anything that `load` takes.
        new: The vocabulary that needs rows.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> old, new = vm.fit(reports), vm.fit(pastry)
    >>> int(vm.census(old, new).loc["false_marker", "fragment"])
    0
    """
    import pandas as pd

    old, new = load(old), load(new)
    summaries = {via: move(old, new, via=via).summary() for via in ("text", "fragment")}
    return pd.DataFrame(summaries).drop("rows_per_reread").astype("int64").rename_axis("count")


def table_accounting(move: Move, *, width: int = 256, texts: Iterable[str] | None = None) -> pd.DataFrame:
    """The rows and numbers of the new embedding matrix, by where they come from. Each row counts once.

    Args:
        move: The result of `vm.move`.
        width: The numbers in one row.
        texts: If given, `share_of_text` is the share of their tokens that would look up those rows.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> move = vm.move(vm.fit(reports), vm.fit(pastry))
    >>> int(vm.table_accounting(move, width=256)["numbers"].sum())
    32000
    """
    require_count("width", width, 1)
    outcome = outcomes_of(move)
    frame = outcome.value_counts(sort=False).to_frame("rows")
    frame = frame.assign(numbers=frame["rows"] * width, share=frame["rows"] / len(outcome))
    if texts is not None:
        uses = np.bincount(outcome.cat.codes, uses_in_texts(move.new.backend.engine, texts), len(OUTCOMES))
        frame["share_of_text"] = uses / max(uses.sum(), 1)
    return frame.set_axis(frame.index.astype(str))


def shared_pieces(move: Move, old_texts: Iterable[str], new_texts: Iterable[str]) -> pd.DataFrame:
    """Each copied piece of two or more characters that the new texts use, with the words that use it.

    `overlap` is the share of its new uses that are in words where the old texts use it too, so at 0 the
    piece now serves only other words. The lowest overlaps come first, and among equals the most used.

    Args:
        move: The result of `vm.move`.
        old_texts: Texts like those that the old vocabulary was made for.
        new_texts: Texts like those that the new vocabulary is for.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> move = vm.move(vm.fit(reports), vm.fit(pastry))
    >>> float(vm.shared_pieces(move, reports, pastry)["overlap"].min())
    0.0
    """
    from vocabmove.core.token_frame import TokenFrame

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
    return TokenFrame(rows, columns=columns)


def outcomes_of(move: Move) -> pd.Series:
    """Each new token's route or, if it has any, its worst flaw."""
    import pandas as pd

    _require_move(move)
    frame = move.to_frame()[["route", *Flaws._fields]]
    codes = np.zeros(len(frame), int)
    for code, query in enumerate(OUTCOMES.values()):
        codes[frame.eval(query).to_numpy()] = code
    return pd.Series(pd.Categorical.from_codes(codes, list(OUTCOMES)), name="outcome")


def _words_by_token(vocabulary: Vocabulary, texts: Iterable[str]) -> defaultdict[int, Counter[str]]:
    counts = count_for(vocabulary.backend, texts).as_dict()
    words: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for (word, count), ids in zip(
        counts.items(), vocabulary.backend.engine.segment(list(counts)), strict=True
    ):
        text = vocabulary.markers.to_bytes(word).decode(errors="replace").strip(" ")
        for id in ids:
            words[id][text] += count
    return words


def _require_move(move: object) -> None:
    if not isinstance(move, Move):
        raise VocabMoveError(f"Expected the result of vm.move(old, new), not a {type(move).__name__}.")
