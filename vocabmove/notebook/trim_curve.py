"""What a trim saves and costs at every size, from one count of the corpus."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import Texts, as_counts, as_texts, is_counts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.corpus import split_corpus
from vocabmove.corpus.term_lists import Terms
from vocabmove.edit.mixtures import Corpora, Weights, weigh
from vocabmove.edit.trim import Ranking, rank_tokens
from vocabmove.notebook.size_sweep import as_sizes
from vocabmove.tokenizer import hub
from vocabmove.tokenizer.files import read_json
from vocabmove.trainers.drop_list import Unwanted
from vocabmove.trainers.token_counts import TEXTS_PER_BATCH

if TYPE_CHECKING:
    import pandas as pd

_WIDTH_KEYS = ("embedding_size", "word_embed_proj_dim", "hidden_size", "n_embd", "d_model", "dim")
_STEPS = 12


def trim_curve(
    vocabulary: VocabularySource,
    texts: Corpora,
    sizes: Iterable[int] | None = None,
    *,
    held_out: Texts | None = None,
    width: int | None = None,
    scripts: str | Iterable[str] = "all",
    keep: Terms = (),
    drop: Unwanted = (),
    weights: Weights | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """What `trim` would give at each size: `rows`, `megabytes`, and the share of held-out texts `untouched`.

    `megabytes` is the size of the embedding matrix. A text is untouched if it is cut exactly as before.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The texts to trim by, as in `trim`.
        sizes: The numbers of rows to try. By default about a dozen, from the least possible to all.
        held_out: Other texts, to measure on. By default the last tenth of each corpus is set aside.
        width: The numbers in one row, of four bytes each. By default the config of a hub name or a folder
            gives the width and the type. With neither, `megabytes` is NaN.
        scripts: The alphabets to keep, as in `trim`.
        keep: The tokens or words that must stay, as in `trim`.
        drop: The tokens or words that must go, as in `trim`.
        weights: Each corpus's share, as in `trim`. They also weigh the parts that are set aside.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.trim_curve(vm.fit(words), ["low"], [14, 25], held_out=["low", "newest"])["untouched"].tolist()
    [0.5, 1.0]
    """
    import pandas as pd

    sizes = None if sizes is None else as_sizes(sizes)
    if width is not None:
        require_count("width", width, 1)
    old, mixture = load(vocabulary), weigh(texts, weights)
    measured: Sequence[tuple[Texts, float]]
    if held_out is None:
        parts = [(split_corpus(corpus), weight) for corpus, weight in mixture]
        mixture, measured = ([(halves[at], weight) for halves, weight in parts] for at in (0, 1))
    else:
        measured = [(held_out, 1.0)]
    ranking = rank_tokens(old, mixture, scripts, keep, drop, executor, has_size=True)
    rows = _usual_sizes(ranking) if sizes is None else sorted(set(sizes))
    for size in rows:
        ranking.require_size(size)

    shares = [_untouched(old, ranking, corpus, rows) for corpus, _ in measured]
    row_bytes = _row_bytes(vocabulary) if width is None else 4 * width
    columns = {
        "rows": rows,
        "megabytes": np.array(rows) * row_bytes / 1e6,
        "untouched": np.average(shares, axis=0, weights=[weight for _, weight in measured]),
    }
    return pd.DataFrame(columns, index=pd.Index(rows, name="size"))


def _usual_sizes(ranking: Ranking) -> list[int]:
    """Round numbers that grow by a constant factor, and the size that holds all that the texts use."""
    least, most = max(ranking.least, 1), len(ranking.ids)
    steps = np.geomspace(max(least, ranking.used // 4), most, _STEPS)[:-1]
    rounded = [int(float(f"{step:.2g}")) for step in steps]
    return sorted({size for size in (*rounded, ranking.used, most) if least <= size <= most})


def _untouched(old: Vocabulary, ranking: Ranking, texts: Texts, sizes: Sequence[int]) -> np.ndarray:
    """At each size, the share of the texts whose tokens all survive. Blank texts do not count."""
    needs_rows = np.full(len(old), np.inf)
    needs_rows[ranking.ids] = np.arange(1, len(ranking.ids) + 1)
    counts = as_counts(texts) if is_counts(texts) else Counter(as_texts(texts))
    distinct = [text for text in counts if text.strip()]
    if not distinct:
        raise VocabMoveError("held_out is empty: it holds no text to measure on.")
    needed = [
        needs_rows[ids].max(initial=0)
        for start in range(0, len(distinct), TEXTS_PER_BATCH)
        for ids in _read(old, distinct[start : start + TEXTS_PER_BATCH])
    ]
    return np.average(np.less_equal.outer(needed, sizes), axis=0, weights=[counts[text] for text in distinct])


def _read(old: Vocabulary, texts: Sequence[str]) -> list[list[int]]:
    if "unk" in old.roles or not old.markers.whole_words:
        return old.encode_batch(texts)
    # A plain word list refuses a word that it lacks, but no trim changes that word.
    engine = old.backend.engine
    return [[old.ids[word] for word in engine.split(text) if word in old.ids] for text in texts]


def _row_bytes(source: VocabularySource) -> float:
    """The bytes in one row of the embedding matrix, if a model's config says."""
    is_model = isinstance(source, str | os.PathLike) and not Path(source).expanduser().is_file()
    path = hub.Repo(source).find("config.json") if is_model else None  # type: ignore[arg-type]
    config = read_json(path, dict) if path else {}
    config |= config.get("text_config") or {}
    width = next((config[key] for key in _WIDTH_KEYS if isinstance(config.get(key), int)), np.nan)
    return width * (2 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 4)
