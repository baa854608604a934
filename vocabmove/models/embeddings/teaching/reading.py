"""The lesson in reading: on the new tokens, have the hidden states that the model had on the old ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vocabmove.models.embeddings.teaching.body import Body
from vocabmove.models.embeddings.teaching.pairs import Pair
from vocabmove.models.runtime.pooling import pooling_of

if TYPE_CHECKING:
    from torch import Tensor

POOLED_WEIGHT = 5.0  # for a sentence encoder: its output's distance against that of its tokens, at the start


class Reading:
    """The teacher and the student are one network, reading two spellings from one joint table."""

    def __init__(self, body: Body, sample: Sequence[Pair], *, remember: bool) -> None:
        """`remember` keeps the teacher's states, for pairs that will come round again."""
        import torch

        self.body = body
        self._pool = pooling_of(body.runner.source) if body.runner.kind == "sentence" else None
        self._targets: dict[tuple[int, ...], Tensor] = {}
        self._remember = True  # the sample, on which the lesson is validated
        self.teacher(sample)
        self._remember = remember
        states = self._at_ends(self.teacher(sample[:8]), sample[:8], side=0)
        # The median, since a few positions, such as the first, hold values hundreds of times the others'.
        spread = (states - states.median(dim=0).values).abs().median(dim=0).values
        self.spread = 1.5 * spread + 0.01 * spread.mean() + 1e-12
        self._pooled_weight = 0.0
        if self._pool is not None:
            with torch.no_grad():
                by_token, pooled = self._distances(
                    self.teacher(sample), body.states([p.new for p in sample]), sample
                )
            self._pooled_weight = POOLED_WEIGHT * float(by_token / (pooled + 1e-9))

    def teacher(self, pairs: Sequence[Pair]) -> list[Tensor]:
        import torch

        known = self._targets if self._remember else dict(self._targets)
        if unread := [pair.old for pair in pairs if tuple(pair.old) not in known]:
            with torch.no_grad():
                states = self.body.states(unread)
            known.update((tuple(ids), row[: len(ids)]) for ids, row in zip(unread, states, strict=True))
        return [known[tuple(pair.old)] for pair in pairs]

    def loss(self, pairs: Sequence[Pair]) -> Tensor:
        theirs = self.teacher(pairs)
        return self.distance(theirs, self.body.states([pair.new for pair in pairs]), pairs)

    def distance(self, theirs: Sequence[Tensor], padded: Tensor, pairs: Sequence[Pair]) -> Tensor:
        by_token, pooled = self._distances(theirs, padded, pairs)
        return by_token + self._pooled_weight * pooled

    def _distances(
        self, theirs: Sequence[Tensor], padded: Tensor, pairs: Sequence[Pair]
    ) -> tuple[Tensor, Tensor | float]:
        import torch

        ours = [row[: len(pair.new)] for row, pair in zip(padded, pairs, strict=True)]
        errors = (self._at_ends(ours, pairs, side=1) - self._at_ends(theirs, pairs, side=0)) / self.spread
        loss = errors.square().mean()
        if self._pool is None:
            return loss, 0.0
        pooled = (torch.stack([self._pool(states) for states in side]) for side in (ours, theirs))
        return loss, (1 - torch.cosine_similarity(*pooled)).mean()

    def _at_ends(self, states: Sequence[Tensor], pairs: Sequence[Pair], side: int) -> Tensor:
        """A state for each stretch between shared boundaries: its last, or in an encoder its mean."""
        import torch

        found = []
        for row, pair in zip(states, pairs, strict=True):
            ends = torch.tensor([end[side] for end in pair.ends], device=row.device)
            if self.body.runner.kind == "causal":
                found.append(row[ends])
            else:
                stretch = torch.bucketize(torch.arange(len(row), device=row.device), ends)
                members = (stretch == torch.arange(len(ends), device=row.device)[:, None]).to(row.dtype)
                found.append(members @ row / members.sum(dim=1, keepdim=True).clamp(min=1))
        return torch.cat(found)
