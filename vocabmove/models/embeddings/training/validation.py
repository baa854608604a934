"""How a state of the embeddings is judged: by the model's own task, on text that was set aside.

Hidden states can come closer while the task goes worse, so their loss never decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import fmean
from typing import TYPE_CHECKING

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.training.alignment import Aligner, Pair, in_batches
from vocabmove.models.embeddings.training.loop import Validate
from vocabmove.models.embeddings.training.losses import MASK_EVERY, CosineLoss, Loss, NextTokenKL
from vocabmove.models.embeddings.training.schedule import Schedule
from vocabmove.models.embeddings.training.student import Batch, Example
from vocabmove.models.runtime.generate import greedy_ids
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window

if TYPE_CHECKING:
    from torch import Tensor

OUTPUT_TOKENS = 32


def mean_loss(
    runner: Runner, loss: Loss, batches: Sequence[Sequence[Example]], aligner: Aligner | None = None
) -> Validate:
    def validate(state: Embeddings) -> float:
        runner.use(aligner.join(state) if aligner else state)
        body = {
            name: (runner.tensor(left), runner.tensor(right)) for name, (left, right) in state.body.items()
        }
        sizes = [sum(len(example.ids) for example in batch) for batch in batches]
        return fmean((float(loss(Batch(runner, batch, body=body))) for batch in batches), sizes)

    return validate


def against_the_teacher(
    runner: Runner, aligner: Aligner, pairs: Sequence[Pair], schedule: Schedule
) -> Validate:
    if runner.kind == "seq2seq":
        return _changed_outputs(runner, aligner, pairs)
    loss: Loss = _output_error
    if runner.kind == "causal":
        loss = NextTokenKL(
            runner, aligner, writes=not schedule.reading, cache=True, suppresses=schedule.suppresses
        )
    elif runner.kind == "sentence":
        loss = CosineLoss(runner)
    elif runner.kind == "masked":
        loss = lambda batch: _masked_kl(batch, len(aligner.move.old))  # noqa: E731
    return mean_loss(runner, loss, in_batches(pairs, 256), aligner)


def _changed_outputs(runner: Runner, aligner: Aligner, pairs: Sequence[Pair]) -> Validate:
    """The share of greedy outputs that differ, with how much they differ to break ties."""
    pieces = [*aligner.move.old.pieces, *(aligner.move.new.pieces[id] for id in aligner.change.built)]

    def outputs(texts: Sequence[list[int]]) -> list[bytes]:
        return [b"".join(pieces[id].spaced for id in ids) for ids in greedy_ids(runner, texts, OUTPUT_TOKENS)]

    runner.use(aligner.old)
    wanted = outputs([pair.teacher_ids for pair in pairs])

    def validate(state: Embeddings) -> float:
        runner.use(aligner.join(state))
        both = zip(wanted, outputs([pair.ids for pair in pairs]), strict=True)
        return fmean(
            (theirs != ours) + (1 - SequenceMatcher(None, theirs, ours).ratio()) / 10 for theirs, ours in both
        )

    return validate


def _masked_kl(batch: Batch, old_size: int) -> Tensor:
    """The divergence from the teacher at some tokens that both vocabularies have, once those are masked."""
    mask = batch.runner.vocabulary.roles.get("mask", 0)

    def logits(side: int) -> Tensor:
        windows = []
        for pair in batch.examples:
            ids = list(pair.ids if side else pair.teacher_ids)
            targets = [UNSCORED] * len(ids)
            shared = [end for end in pair.ends if pair.teacher_ids[end[0]] == pair.ids[end[1]]]
            for end in shared[1::MASK_EVERY]:
                ids[end[side]], targets[end[side]] = mask, 0
            windows.append(Window(ids, targets))
        return batch.runner.logits(windows)[0]

    wanted, found = logits(0)[:, :old_size].log_softmax(1), logits(1).log_softmax(1)[:, :old_size]
    return (wanted.exp() * (wanted - found)).sum() / max(len(wanted), 1)


def _output_error(batch: Batch) -> Tensor:
    """A classifier's squared error from the teacher: in its logits, or in what its head reads."""
    import torch

    runner, errors = batch.runner, []
    for pair in batch.examples:  # one at a time, since not every classifier can be padded
        network = runner.network if runner.task == "sequence" else runner.body
        theirs, ours = (network(**runner.inputs([ids]))[0][0].float() for ids in (pair.teacher_ids, pair.ids))
        if runner.task != "sequence":
            theirs, ours = theirs[[end[0] for end in pair.ends]], ours[[end[1] for end in pair.ends]]
        errors.append((theirs - ours).square().mean())
    return torch.stack(errors).mean()
