"""The `fitted` method: run the model on its new input rows, and correct the head on what it then reads."""

from collections.abc import Sequence

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.learning.uses import count_ids
from vocabmove.models.checkpoints.source import Source
from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.methods.head_fit import Observed, fit_head
from vocabmove.models.running.runner import Runner
from vocabmove.models.running.sampling import set_aside, spread
from vocabmove.models.running.windows import TRAINING_WINDOW, Window, start_id, training_windows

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


def ordinary_counts(vocabulary: Vocabulary, readings: Sequence[Sequence[int]]) -> np.ndarray:
    """How often each token occurs. Special tokens count as unseen, because their rows are never learned."""
    return count_ids(readings, len(vocabulary)) * [piece.role is None for piece in vocabulary.pieces]


def observe(runner: Runner, windows: Sequence[Window]) -> Observed:
    return Observed(runner.states(windows), np.concatenate([window.targets for window in windows]))


def has_linear_head(runner: Runner, window: Window) -> bool:
    """Whether the logits are just what the head returns."""
    returned = []
    assert runner.head is not None
    with runner.head.register_forward_hook(lambda *call: returned.append(call[-1][0].clone())):
        logits = runner.logits([window])[0]
    return bool(returned) and logits.equal(returned[0])
