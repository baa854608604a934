"""Which kinds of row a moved model's extra loss falls on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove import analysis
from vocabmove.errors import VocabMoveError
from vocabmove.models.checkpoints.writing import MOVE
from vocabmove.models.measuring import scoring
from vocabmove.models.measuring.evaluation import listed_texts, require_alike
from vocabmove.models.measuring.running import Runner, open_runner
from vocabmove.moving import load_move

if TYPE_CHECKING:
    import pandas as pd


def damage(original: Any, moved: Any, texts: Iterable[str], *, device: str | None = None) -> pd.DataFrame:
    """The bits per word before and after a move, with words grouped by the worst row among their new tokens.

    A bad row also misleads the model about the words near it, so this says where the loss lands, which is
    not quite what causes it.
    """
    import pandas as pd

    listed = listed_texts(texts)
    runner = open_runner(moved, device=device)
    runner.require_kind("causal", "masked", job="Tracing the damage")
    saved = runner.source.files.find(MOVE)
    if saved is None:
        raise VocabMoveError("This model holds no record of a move. Pass a folder written by move_model.")
    teacher = open_runner(original, device=device)
    require_alike(teacher.kind, runner)
    outcomes = analysis.outcomes(load_move(saved))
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
        encoding = runner.vocabulary._engine.encode(text, add_special_tokens=False)
        windows = scoring.text_windows(runner, encoding.ids)
        bits, ids = np.concatenate([[], *scoring.token_bits(runner, windows)]), encoding.ids
        starts = [word.start() for word in re.finditer(r"\s*\S+", text)]
        cuts = np.searchsorted([start for start, _ in encoding.offsets], [*starts, len(text)])
        yield from ((ids[a:b], float(bits[a:b].sum())) for a, b in pairwise(cuts))
