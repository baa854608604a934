"""Which kinds of row a moved model's extra loss falls on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.evaluation import scores as scoring
from vocabmove.models.evaluation.examples import listed_texts
from vocabmove.models.runtime.runner import Runner, open_runner, require_alike
from vocabmove.notebook.moves import outcomes_of

if TYPE_CHECKING:
    import pandas as pd


def damage(
    original: ModelSource, moved: ModelSource, texts: Iterable[str], *, device: str | None = None
) -> pd.DataFrame:
    """The bits per word before and after a move, with words grouped by the worst row among their new tokens.

    A bad row also misleads the model about the words near it, so this says where the loss lands, which is
    not quite what causes it.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: A folder that `move_model` wrote, since it holds the move.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> models.damage(name, moved, ["Eat the croissant."])["words"].to_dict()
    {'copied': 2, 'read again intact': 1}
    """
    import pandas as pd

    listed = listed_texts(texts)
    runner = open_runner(moved, device=device)
    runner.require_kind("causal", "masked", job="Tracing the damage")
    saved = record.saved_move(runner.source.files)
    if saved is None:
        raise VocabMoveError("This model holds no record of a move. Pass a folder written by move_model.")
    teacher = open_runner(original, device=device)
    require_alike(teacher.kind, runner)
    outcomes = outcomes_of(saved)
    ranks, names = outcomes.cat.codes.to_numpy(), outcomes.cat.categories
    words = pd.DataFrame(
        [
            (ranks[ids].max() if ids else len(names) - 1, before, after)
            for (_, before), (ids, after) in zip(_words(teacher, listed), _words(runner, listed), strict=True)
        ],
        columns=["rank", "original", "moved"],
    )
    groups = words.groupby("rank")
    frame = groups.mean()
    frame.insert(0, "words", groups.size())
    frame["extra"] = frame["moved"] - frame["original"]
    return frame.set_axis(pd.Index(names[frame.index], name="worst row"))


def _words(runner: Runner, texts: Sequence[str]) -> Iterator[tuple[list[int], float]]:
    """Each word's tokens and bits. The words are the same for every vocabulary."""
    if runner.kind == "masked":
        yield from ((word.ids, bits) for _, word, bits in scoring.masked_word_bits(runner, texts, seed=0))
        return
    for text in texts:
        encoding = runner.vocabulary.backend.engine.locate(text)
        windows = scoring.text_windows(runner, encoding.ids)
        bits, ids = np.concatenate([[], *scoring.token_bits(runner, windows)]), encoding.ids
        starts = [word.start() for word in re.finditer(r"\s*\S+", text)]
        cuts = np.searchsorted([start for start, _ in encoding.offsets], [*starts, len(text)])
        yield from ((ids[a:b], float(bits[a:b].sum())) for a, b in pairwise(cuts))
