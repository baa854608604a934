"""How many tokens each way of choosing a vocabulary saves over plain BPE of the same size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove._support.progress import track
from vocabmove._support.texts import Texts, repeatable
from vocabmove.core.fit import fit, fit_sizes
from vocabmove.core.vocabulary import Vocabulary, VocabularySource
from vocabmove.edit.min_token import min_token
from vocabmove.trainers.count import count_for
from vocabmove.trainers.pruning import PRUNERS
from vocabmove.trainers.pruning.dh_bpe import Shortfall
from vocabmove.trainers.token_counts import uses_in_words

if TYPE_CHECKING:
    import pandas as pd

FitArguments = Mapping[str, Any]  # keyword arguments of `fit`


def compare_schemes(
    texts: Texts,
    corpora: Mapping[str, Texts],
    runs: Sequence[FitArguments],
    *,
    like: VocabularySource | None = None,
) -> pd.DataFrame:
    """Fit `texts` once for each run, and give the percentage of tokens saved on each named corpus.

    The baseline is byte-level BPE of the same size under the minimum-token encoder, so a run of "byte-bpe"
    shows what its own encoder costs. A run whose `overshoot` cannot fill the vocabulary gets NaN.

    Args:
        texts: The strings to fit on, or a mapping of word counts.
        corpora: The texts to measure on, each under a name of your choice.
        runs: For each fit, its `scheme`, `size` and options. These become the index.
        like: A byte-level vocabulary whose rules the fits take, as in `fit`.

    >>> pastry = vm.read_corpus("pastry")
    >>> vm.compare_schemes(pastry, {"pastry": pastry}, [{"scheme": "mingram", "size": 300}]).shape
    (1, 1)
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
    counted = {name: count_for(plain[0].backend, corpus).as_dict() for name, corpus in corpora.items()}

    def lengths(vocabulary: Vocabulary) -> pd.Series:
        return pd.Series(
            {name: uses_in_words(vocabulary.backend.engine, words).sum() for name, words in counted.items()}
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
