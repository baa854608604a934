"""How many tokens each way of choosing a vocabulary saves over plain BPE of the same size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vocabmove.analysis import repeatable
from vocabmove.errors import VocabMoveError, require_choice
from vocabmove.fitting import count_for, fit, fit_sizes
from vocabmove.learning.exposure import Shortfall
from vocabmove.learning.pruning import PRUNERS
from vocabmove.learning.unigram import count_uses
from vocabmove.progress import track
from vocabmove.shortest import min_token
from vocabmove.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pandas as pd


def compare_schemes(
    texts: Iterable[str],
    corpora: Mapping[str, Iterable[str]],
    runs: Sequence[Mapping[str, Any]],
    *,
    like: Any = None,
) -> pd.DataFrame:
    """Fit `texts` once a run, and give the percentage of tokens saved on each named corpus.

    A run holds `fit`'s `scheme`, `size` and options; these become the index. The baseline is byte-level BPE
    of the same size under the minimum-token encoder, so a run of "byte-bpe" shows what its own encoder
    costs. A run whose `overshoot` cannot fill the vocabulary gets NaN.
    """
    import pandas as pd

    if not isinstance(corpora, Mapping) or not corpora:
        raise VocabMoveError('Name the corpora to measure on, as in {"held out": texts}.')
    runs = list(runs)
    if not runs or not all(isinstance(run, Mapping) and {"scheme", "size"} <= run.keys() for run in runs):
        raise VocabMoveError(
            'Each run needs a scheme and a size, as in [{"scheme": "dh-bpe", "size": 8000}].'
        )
    for run in runs:
        require_choice("scheme", run["scheme"], ["byte-bpe", *PRUNERS])
    texts, sizes = repeatable(texts), list(dict.fromkeys(run["size"] for run in runs))
    plain, _ = fit_sizes(texts, sizes, scheme="byte-bpe", like=like)
    counted = {name: count_for(plain[0], corpus) for name, corpus in corpora.items()}

    def lengths(vocabulary: Vocabulary) -> pd.Series:
        return pd.Series(
            {name: count_uses(vocabulary._engine, words).total() for name, words in counted.items()}
        )

    baselines = {size: lengths(min_token(bpe)) for size, bpe in zip(sizes, plain, strict=True)}
    rows = []
    for run in track(runs, "Fitting", unit="run"):
        try:
            rows.append(100 - 100 * lengths(fit(texts, like=like, **run)) / baselines[run["size"]])
        except Shortfall:
            rows.append(pd.Series(float("nan"), list(counted)))
    labels = pd.DataFrame(runs, dtype=object).fillna("default").infer_objects()
    return pd.DataFrame(rows, index=pd.MultiIndex.from_frame(labels))
