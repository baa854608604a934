"""The lesson in writing for a causal model whose old rows all stay: new rows learn through the whole network.

It is the only way for a tied head, where one row must both be read and be predicted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vocabmove.models.embeddings.teaching.pairs import Pair
from vocabmove.models.embeddings.teaching.reading import Reading
from vocabmove.models.embeddings.teaching.trained_rows import TrainedRows
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window

if TYPE_CHECKING:
    from torch import Tensor

LIKELIEST = 48  # of the teacher's tokens are remembered at each position, and the rest as one total
HIDDEN_WEIGHT = 1.0
CHOICE_WEIGHT = 2.0
GUARD_WEIGHT = 2.0
GUARD_MARGIN = 6.0  # in nats: a token that only just stays down on the replay would rise on other text


class Output(NamedTuple):
    """The built tokens' output rows, which in a tied head are their input rows, and their bias."""

    rows: TrainedRows
    first: int
    bias: Tensor

    def logits(self, states: Tensor) -> Tensor:
        return states @ self.rows.rows(self.first).T + self.bias


class Guard:
    """Holds down, on replayed text, the built tokens that such text does not use."""

    def __init__(self, runner: Runner, output: Output, replay: Sequence[Pair], old_rows: int) -> None:
        import torch

        assert runner.head is not None
        used = [id - old_rows for pair in replay for id in pair.new if id >= old_rows]
        self.output, self.unused = output, np.setdiff1d(np.arange(len(output.bias)), used)
        self.states = runner.tensor(runner.states([_window(p.old, range(len(p.old) - 1)) for p in replay]))
        self.totals = torch.cat([runner.head(block).logsumexp(1, True) for block in self.states.split(512)])

    def loss(self) -> Tensor:
        from torch.nn.functional import softplus

        shares = (self.output.logits(self.states)[:, self.unused] - self.totals).logsumexp(dim=1)
        return GUARD_WEIGHT * softplus(GUARD_MARGIN + shares).mean()


class Writing:
    """A built token and its first piece should together be as likely as the teacher finds that piece."""

    def __init__(
        self, runner: Runner, reading: Reading, output: Output, first_pieces: np.ndarray, kept: np.ndarray
    ) -> None:
        """`kept` says of each old token whether the new vocabulary has it."""
        import torch

        self.runner, self.reading, self.output = runner, reading, output
        self.first_pieces = torch.from_numpy(first_pieces).to(runner.device)
        self.old_rows = len(kept)
        self.lost = runner.tensor(np.where(np.append(kept, np.ones(len(first_pieces))), 0, -1e4))
        can_begin = kept | np.isin(np.arange(len(kept)), first_pieces)
        self.unreachable = runner.tensor(np.where(can_begin, 0, -1e4))
        self._taught: dict[tuple[int, ...], tuple[Tensor, Tensor]] = {}

    def loss(self, pairs: Sequence[Pair]) -> Tensor:
        import torch

        places = [[end for end in pair.ends[:-1] if end[0] >= pair.scored_from] for pair in pairs]
        wanted, likeliest = self._teacher(pairs, places)
        windows = [
            _window(pair.new, [ours for _, ours in ends]) for pair, ends in zip(pairs, places, strict=True)
        ]
        theirs = self.reading.teacher(pairs)
        assert self.runner.head is not None
        with self.runner.head.register_forward_hook(self._with_built), self.reading.body.watching() as seen:
            logits, targets = self.runner.logits(windows)
        scores = (logits[:, : len(self.lost)] + self.lost).log_softmax(dim=1)
        old, built = scores.exp().tensor_split([self.old_rows], dim=1)
        groups = old.index_add(1, self.first_pieces, built)
        found = groups.gather(1, likeliest)
        found, wanted = (
            torch.cat([p, 1 - p.sum(1, keepdim=True)], 1).clamp(min=1e-7) for p in (found, wanted)
        )
        divergence = (wanted * (wanted.log() - found.log())).sum()
        # Where a built token comes next, it should win within its group.
        (at,) = (targets >= self.old_rows).nonzero(as_tuple=True)
        group = groups[at, self.first_pieces[targets[at] - self.old_rows]]
        choice = ((group + 1e-30).log() - scores[at, targets[at]]).sum()
        hidden = self.reading.distance(theirs, seen[0], pairs)
        return (divergence + CHOICE_WEIGHT * choice) / max(len(targets), 1) + HIDDEN_WEIGHT * hidden

    def _teacher(self, pairs: Sequence[Pair], places: list[list[tuple[int, int]]]) -> tuple[Tensor, Tensor]:
        """The probabilities and the ids of the teacher's likeliest tokens at those places."""
        import torch

        if unread := [pair for pair in pairs if tuple(pair.old) not in self._taught]:
            windows = [_window(pair.old, range(pair.scored_from, len(pair.old) - 1)) for pair in unread]
            with torch.no_grad():
                logits = self.runner.logits(windows)[0][:, : self.old_rows] + self.unreachable
            top = logits.softmax(dim=1).topk(min(LIKELIEST, self.old_rows))
            sizes = [len(pair.old) - 1 - pair.scored_from for pair in unread]
            parts = zip(top.values.split(sizes), top.indices.split(sizes), strict=True)
            self._taught.update(zip((tuple(pair.old) for pair in unread), parts, strict=True))
        chosen = [
            [
                part[[theirs - pair.scored_from for theirs, _ in ends]]
                for part in self._taught[tuple(pair.old)]
            ]
            for pair, ends in zip(pairs, places, strict=True)
        ]
        probabilities, ids = map(torch.cat, zip(*chosen, strict=True))
        return probabilities, ids

    def _with_built(self, head: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
        """Inside the head, so that any scaling or capping of the logits applies to the built tokens too."""
        import torch

        return torch.cat([logits, self.output.logits(inputs[0])], dim=-1)


def _window(ids: Sequence[int], places: Sequence[int]) -> Window:
    targets = [UNSCORED] * len(ids)
    for at in places:
        targets[at] = ids[at + 1]
    return Window(list(ids), targets)
