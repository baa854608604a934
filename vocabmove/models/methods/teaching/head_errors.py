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
    """`others` is the log of the total of the tokens that stay, and `teacher` the rows that are trusted."""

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

        ours = self._probabilities(rows)
        totals = self._by_group(ours) + TINY
        shares = ours / totals[self.group_of]
        true = self.targets, torch.arange(len(self.targets), device=ours.device)
        true_group = self.group_of[self.targets], true[1]

        between, within = self.trust
        theirs = self._probabilities(self.teacher) if any(self.trust) else torch.zeros_like(ours)
        their_totals = self._by_group(theirs)
        wanted_totals, wanted, met = between * their_totals, within * theirs, within * their_totals
        wanted_totals[true_group] += 1 - between
        wanted[true] += 1 - within
        met[true_group] += 1 - within

        loss = -(wanted_totals * totals.log()).sum() - (1 - within) * (shares[true] + TINY).log().sum()
        if within:
            loss -= within * (theirs * (shares + TINY).log()).sum()
        ours *= scale
        return Errors(
            self.states,
            ours,
            (scale * wanted_totals)[self.group_of].mul_(shares).sub_(ours),
            wanted.mul_(scale).addcmul_(shares, (-scale * met)[self.group_of]),
            scale * float(loss),
        )

    def _probabilities(self, rows: Tensor) -> Tensor:
        import torch

        return torch.cat([rows @ self.states.T, self.others[None]]).softmax(dim=0)

    def _by_group(self, probabilities: Tensor) -> Tensor:
        totals = probabilities.new_zeros(int(self.group_of[-1]) + 1, probabilities.shape[1])
        return totals.index_add_(0, self.group_of, probabilities)
