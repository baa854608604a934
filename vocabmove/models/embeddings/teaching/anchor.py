"""Keeping a tied head's predictions, in a masked model or an encoder-decoder.

A row that is trained for reading alone drifts in the directions that the head scores by. In T5 the new tokens
then outscore every old one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from vocabmove.models.embeddings.teaching.pairs import Pair, in_batches
from vocabmove.models.embeddings.teaching.writing import Output
from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor

ANCHOR_TOKENS = 4_096
MASK_EVERY = 4
BLOCK = 512  # positions in one step
WEIGHT = 0.3
MARGIN = 12.0  # in nats: tokens this far from being chosen are held too, since other text would choose them


class Anchor:
    """Holds the built tokens' probabilities where their starting rows put them, on the original's states."""

    def __init__(self, runner: Runner, output: Output, pairs: Sequence[Pair]) -> None:
        import torch

        found = [_predicting(runner, [pair.old for pair in batch]) for batch in in_batches(pairs, BLOCK)]
        states, totals = map(torch.cat, zip(*found, strict=True))
        count = -(-len(states) // BLOCK)
        self._blocks = [(states[at::count], totals[at::count]) for at in range(count)]
        self._turns = cycle(self._blocks)
        self.output, self._start = output, output.rows.rows(output.first).detach()

    def loss(self) -> Tensor:
        """On each block in turn while training, and on the first while validating."""
        import torch

        states, totals = next(self._turns) if torch.is_grad_enabled() else self._blocks[0]
        wanted, found = (
            torch.cat([logits + MARGIN, totals], dim=1).log_softmax(dim=1)
            for logits in (states @ self._start.T + self.output.bias, self.output.logits(states))
        )
        return WEIGHT * (wanted.exp() * (wanted - found)).sum(dim=1).mean()


def _predicting(runner: Runner, readings: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """What the head reads where the model fills in a mask or writes the text out, and its log total."""
    import torch

    inputs = runner.inputs(readings)
    ids, scored = inputs["input_ids"], inputs["attention_mask"].bool()
    if runner.kind == "seq2seq":
        inputs["labels"] = ids
    elif "mask" in runner.vocabulary.roles:
        scored &= torch.arange(ids.shape[1], device=ids.device) % MASK_EVERY == 1
        inputs["input_ids"] = ids.masked_fill(scored, runner.vocabulary.roles["mask"])
    read: list[Tensor] = []
    assert runner.head is not None
    with runner.head.register_forward_pre_hook(lambda _, given: read.append(given[0])):
        logits = runner.network(**inputs).logits
    return read[0][scored], logits[scored].logsumexp(dim=1, keepdim=True)
