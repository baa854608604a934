"""A moved model's loss at its own task. Hidden states can come closer while the task goes worse."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.teaching.pairs import Pair, in_batches
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window

if TYPE_CHECKING:
    from torch import Tensor

MASK_EVERY = 4


def task_loss(
    runner: Runner, change: Change, old: Embeddings, new: Embeddings, pairs: Sequence[Pair]
) -> float:
    batches = in_batches(pairs, 512)
    if runner.kind == "causal":
        runner.use(new)
        new_ids = np.append(change.copies.clip(0), change.built)
        return sum(_next_token(runner, batch, new_ids) for batch in batches)

    def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.concatenate([first.astype(np.float32), second[change.built].astype(np.float32)])

    both = Embeddings(
        joint(old.input, new.input),
        None if old.output is None else joint(old.output, head_of(new)),
        None if old.bias is None or new.bias is None else joint(old.bias, new.bias),
    )
    runner.use(old)
    if runner.kind == "masked":
        before = _masked(runner, pairs, 0)
        runner.use(both)
        return float((before.exp() * (before - _masked(runner, pairs, 1)[:, : len(old.input)])).sum())
    wanted = [_predictions(runner, change, [pair.old for pair in batch]) for batch in batches]
    runner.use(both)
    total = 0.0
    for batch, theirs in zip(batches, wanted, strict=True):
        ours = _predictions(runner, change, [pair.new for pair in batch])
        total += sum(_distance(*each) for each in zip(batch, theirs, ours, strict=True))
    return total


def _next_token(runner: Runner, pairs: Sequence[Pair], new_ids: np.ndarray) -> float:
    windows = []
    for pair in pairs:
        ids = new_ids[pair.new].tolist()
        first = next(ours for theirs, ours in pair.ends if theirs >= pair.scored_from)
        windows.append(Window(ids, [UNSCORED] * first + ids[first + 1 :] + [UNSCORED]))
    return float(runner.losses(windows).sum())


def _masked(runner: Runner, pairs: Sequence[Pair], side: int) -> Tensor:
    """The log probabilities at some tokens that both vocabularies have, once those are masked."""
    windows = []
    for pair in pairs:
        ids = list(pair.new if side else pair.old)
        targets = [UNSCORED] * len(ids)
        for end in [end for end in pair.ends[1:-1] if pair.old[end[0]] == pair.new[end[1]]][::MASK_EVERY]:
            ids[end[side]], targets[end[side]] = runner.vocabulary.roles.get("mask", 0), 0
        windows.append(Window(ids, targets))
    return runner.logits(windows)[0].log_softmax(dim=1)


def _predictions(runner: Runner, change: Change, texts: Sequence[list[int]]) -> Sequence[Tensor | bytes]:
    if runner.kind == "sentence":
        return list(runner.embed(texts))
    if runner.task == "sequence":  # one at a time, since not every classifier can be padded
        return [runner.network(**runner.inputs([ids])).logits[0] for ids in texts]
    if runner.kind != "seq2seq":
        return list(runner.body(**runner.inputs(texts))[0])
    pieces = [*change.move.old.pieces, *(change.move.new.pieces[id] for id in change.built)]
    greedy = {"do_sample": False, "num_beams": 1, "min_length": 0, "use_cache": True}
    with quiet():
        rows = runner.network.generate(
            **runner.inputs(texts), max_new_tokens=min(32, runner.context // 2), **greedy
        )
    return [b"".join(pieces[id].spaced for id in row if id < len(pieces)) for row in rows.tolist()]


def _distance(pair: Pair, theirs: Tensor | bytes, ours: Tensor | bytes) -> float:
    if isinstance(theirs, bytes) or isinstance(ours, bytes):
        return (theirs != ours) + 1 - SequenceMatcher(None, theirs, ours).ratio()
    if theirs.ndim == 2:
        before, after = map(list, zip(*pair.ends, strict=True))
        theirs, ours = theirs[before], ours[after]
    return float((theirs - ours).square().sum())
