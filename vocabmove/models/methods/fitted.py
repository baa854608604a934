"""The `fitted` method: run the model on its new input rows, and correct the head on what it then reads."""

from collections.abc import Sequence

import numpy as np

from vocabmove.errors import VocabMoveError
from vocabmove.models.checkpoints.source import Source
from vocabmove.models.measuring.running import Runner, start_id
from vocabmove.models.measuring.windows import (
    TRAINING_WINDOW,
    Window,
    ordinary_counts,
    set_aside,
    spread,
    training_windows,
)
from vocabmove.models.methods.head_fit import Observed, fit_head
from vocabmove.models.tables import Tables
from vocabmove.vocabulary import Vocabulary

LEARN_TOKENS = 14_336
CHECK_TOKENS = 2_048


def fitted_tables(
    source: Source, new: Vocabulary, tables: Tables, readings: Sequence[Sequence[int]]
) -> tuple[Tables, int]:
    """The first-piece `tables` with a corrected head, and the number of tokens that the model read."""
    runner = Runner(source)
    runner.use(tables)
    size = min(TRAINING_WINDOW, runner.context)
    learn, check = (
        spread(training_windows(part, start_id(new), runner.context), tokens // size)
        for part, tokens in zip(set_aside(readings), (LEARN_TOKENS, CHECK_TOKENS), strict=True)
    )
    counts = ordinary_counts(new, set_aside(readings)[0])
    if not check or not counts.any():
        raise VocabMoveError('The corpus is too short to set any of it aside. Use method="first-piece".')
    if not has_linear_head(runner, check[0]):
        raise VocabMoveError(
            'This model scales or caps its logits, which the fit leaves out. Use method="first-piece".'
        )
    learned, checked = observe(runner, learn), observe(runner, check)
    del runner
    return fit_head(tables, learned, checked, counts), len(learned.targets) + len(checked.targets)


def observe(runner: Runner, windows: Sequence[Window]) -> Observed:
    return Observed(runner.states(windows), np.concatenate([window.targets for window in windows]))


def has_linear_head(runner: Runner, window: Window) -> bool:
    """Whether the logits are just what the head returns."""
    returned = []
    assert runner.head is not None
    with runner.head.register_forward_hook(lambda *call: returned.append(call[-1][0].clone())):
        logits = runner.logits([window])[0]
    return bool(returned) and logits.equal(returned[0])
