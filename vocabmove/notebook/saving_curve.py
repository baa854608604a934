"""What each further token of an `extend` saves, from one run of learning."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import VocabularySource, load
from vocabmove.edit.saving import savings

if TYPE_CHECKING:
    import pandas as pd


def saving_curve(old: VocabularySource, new: VocabularySource, texts: Texts) -> pd.DataFrame:
    """A row for each number of tokens `added`: the last `token`, and the share of the texts' tokens `saved`.

    Row n is what `extend` would give with `add=n`, so one large run shows every smaller one.

    Args:
        old: A BPE vocabulary, or anything that `load` takes.
        new: The result of `extend` on it.
        texts: The strings to measure on. Use some that it did not learn from.

    >>> old = vm.fit(["to be or not to be"], scheme="byte-bpe")
    >>> new = vm.extend(old, ["so so so on"], add=2)
    >>> vm.saving_curve(old, new, ["so so"]).saved.round(2).tolist()
    [0.0, 0.4, 0.6]
    """
    import pandas as pd

    old, new = load(old), load(new)
    if {old.backend.model_type, new.backend.model_type} != {"BPE"}:
        raise VocabMoveError("saving_curve needs BPE. Compare other vocabularies with lengths.")
    if new.tokens[: len(old)] != old.tokens or new.merges[: len(old.merges)] != old.merges:
        raise VocabMoveError("new must be the result of extend on old. Compare others with lengths.")
    tokens, saved = ["", *new.tokens[len(old) :]], savings(old, new, texts)
    frame = pd.DataFrame({"token": tokens, "saved": list(map(saved, range(len(tokens))))})
    return frame.rename_axis("added")
