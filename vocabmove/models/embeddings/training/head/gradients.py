"""A head's errors at some positions, in two parts: choosing the group, and choosing the token within it.

Tensors here have a row for each active token, a last row for all the others, and a column for each position.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

BLOCK = 256  # positions that are worked on at once
TINY = 1e-30


class Trust(NamedTuple):
    """How far the starting head is believed, against the token that really came next."""

    between_groups: float
    within_groups: float


class Errors(NamedTuple):
    """`between` and `within` add up to the gradient of -`loss` in the logits."""

    states: Tensor
    probabilities: Tensor
    between: Tensor
    within: Tensor
    loss: float


class Sample(NamedTuple):
    """`others` is the logsumexp of the frozen tokens' logits, and `teacher` the starting head's rows."""

    states: Tensor
    others: Tensor
    targets: Tensor
    group_of: Tensor
    teacher: Tensor
    trust: Trust
    weight: float

    def part(self, places: slice) -> Sample:
        return self._replace(
            states=self.states[places], others=self.others[places], targets=self.targets[places]
        )

    def errors(self, rows: Tensor) -> Iterator[Errors]:
        """Block by block. They are scaled so that all of them add up to `weight` times their mean."""
        for at in range(0, len(self.states), BLOCK):
            yield self.part(slice(at, at + BLOCK))._errors(rows, self.weight / len(self.states))

    def _errors(self, rows: Tensor, scale: float) -> Errors:
        import torch

        ours, (trust_between, trust_within) = self._probabilities(rows), self.trust
        true = self.targets, torch.arange(len(self.targets), device=ours.device)
        # Each token's share of the group that came next, and nothing for the tokens of other groups.
        in_group = torch.where(self.group_of[:, None] == self.group_of[self.targets], ours, 0)
        true_totals = in_group.sum(dim=0) + TINY
        in_group /= true_totals
        loss = -(1 - trust_between) * true_totals.log().sum()
        loss -= (1 - trust_within) * (in_group[true] + TINY).log().sum()
        between = torch.add(-ours, in_group, alpha=1 - trust_between)
        within = in_group.mul_(trust_within - 1)
        within[true] += 1 - trust_within

        if any(self.trust):
            theirs = self._probabilities(self.teacher)
            totals, their_totals = self._by_group(ours) + TINY, self._by_group(theirs)
            shared_out = (their_totals / totals)[self.group_of].mul_(ours)  # their totals, in our shares
            between.add_(shared_out, alpha=trust_between)
            loss -= (trust_between - trust_within) * (their_totals * totals.log()).sum()
            if trust_within:
                within.add_(theirs - shared_out, alpha=trust_within)
                loss -= trust_within * (theirs * (ours + TINY).log()).sum()
        return Errors(
            self.states, ours.mul_(scale), between.mul_(scale), within.mul_(scale), scale * float(loss)
        )

    def _probabilities(self, rows: Tensor) -> Tensor:
        import torch

        return torch.cat([rows @ self.states.T, self.others[None]]).softmax(dim=0)

    def _by_group(self, probabilities: Tensor) -> Tensor:
        totals = probabilities.new_zeros(int(self.group_of[-1]) + 1, probabilities.shape[1])
        return totals.index_add_(0, self.group_of, probabilities)
