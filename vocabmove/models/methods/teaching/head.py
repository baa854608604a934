"""The lesson in writing, for a head of its own: tell the new tokens apart, and disturb nothing else.

Tokens that begin with one old piece are a group, and together they should be as likely as that piece was.
The head learns from hidden states that were computed once, so the body takes no part.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.methods.features import find_features
from vocabmove.models.methods.teaching.budget import Budget
from vocabmove.models.methods.teaching.descent import descend, flushing_subnormals
from vocabmove.models.methods.teaching.groups import Groups
from vocabmove.models.running.runner import Runner
from vocabmove.models.running.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

PASSES = 3
LEAST_STEPS = 60
BATCH = 512
# In nats of logit, so that they suit any width: Adam's steps, and the spread expected of a row's own change.
OWN_RATE = 0.1
MAP_RATE = 0.05
OWN_SPREAD = 2.4
REPLAY_WEIGHT = 0.5
MATCHED_POSITIONS = 4_096
MATCHED_SHARE = 0.5  # of each token's error, in each round
UNSEEN = 0.01  # added to each count


class Observed(NamedTuple):
    """What a head read at some positions, and the token that came next."""

    states: np.ndarray
    targets: np.ndarray


class Trust(NamedTuple):
    """How far the starting head is believed, against the token that really came next."""

    between_groups: float
    within_groups: float


ON_CORPUS = Trust(0.7, 0.1)
ON_CORPUS_ALONE = Trust(0.2, 0.1)  # with nothing replayed, the head is free to take up the domain
ON_REPLAY = Trust(1.0, 0.8)


def observe(runner: Runner, windows: Sequence[Window]) -> Observed:
    return Observed(runner.states(windows), np.concatenate([window.targets for window in windows]))


def joined(parts: Iterable[Observed]) -> Observed:
    return Observed(*map(np.concatenate, zip(*parts, strict=True)))


def has_linear_head(runner: Runner) -> bool:
    """Whether the logits are just what the head returns."""
    returned = []
    assert runner.head is not None
    with runner.head.register_forward_hook(lambda *call: returned.append(call[-1][0].clone())):
        logits = runner.logits([Window([1, 2], [2, 1])])[0]
    return bool(returned) and logits.equal(returned[0])


def teach_head(
    runner: Runner,
    tables: Tables,
    groups: Groups,
    learn: Observed,
    check: Observed,
    replay: Observed | None,
    budget: Budget,
    seed: int,
    stage: str = "head",
) -> Tables:
    """The tables with the head that does best on `check`, and on a part of `replay` that is set aside."""
    head, random = Head(runner, tables, groups, learn.states), np.random.default_rng(seed)
    corpus = head.sample(learn, groups.prior, ON_CORPUS)
    if replay is None:
        head.match_frequencies(corpus)
        corpus = corpus._replace(prior=head.prior, trust=ON_CORPUS_ALONE)
    lessons = [(1.0, corpus.batches(BATCH, random))]
    checks = [(1.0, head.sample(check, groups.prior, Trust(0, 0)))]
    if replay is not None and (aside := len(replay.targets) // 8):
        replayed = head.sample(replay, groups.replay_prior, ON_REPLAY)
        lessons.append((REPLAY_WEIGHT, replayed.part(slice(aside, None)).batches(BATCH // 2, random)))
        checks.append((REPLAY_WEIGHT, replayed.part(slice(aside))))

    unit = head.own.shape[1] ** -0.5

    def total(samples: Iterable[tuple[float, Sample]]) -> Tensor:
        weights = head.weights()
        return reduce(add, (share * head.loss(sample, weights) for share, sample in samples))

    def loss() -> Tensor:
        ridge = (head.own / (OWN_SPREAD * unit)).square().sum() / (2 * len(learn.targets))
        return total((share, next(batches)) for share, batches in lessons) + ridge

    rates = [{"params": [head.own], "lr": OWN_RATE * unit}, {"params": [head.map], "lr": MAP_RATE * unit}]
    steps = max(PASSES * len(learn.targets) // BATCH, LEAST_STEPS)
    descend(rates, loss, lambda: float(total(checks)), budget, stage, steps)
    return head.tables()


class Head:
    """A change to the active rows: each row's own, and a linear map of its traits that all share."""

    def __init__(self, runner: Runner, tables: Tables, groups: Groups, states: np.ndarray) -> None:
        import torch

        assert tables.output is not None
        self.runner, self.start, self.groups = runner, tables, groups
        self.features = find_features(states, has_bias=tables.bias is not None)
        self.matrix, self.offset = map(runner.tensor, self.features)
        rows = runner.tensor(tables.output)
        bias = rows.new_zeros(len(rows)) if tables.bias is None else runner.tensor(tables.bias)
        is_active = np.isin(np.arange(len(rows)), groups.active)
        self.rows, self.bias = rows[groups.active], bias[groups.active]
        self.other_rows, self.other_bias = rows[~is_active], bias[~is_active]
        # All the other tokens are one last class, in a group of their own.
        self.classes = np.full(len(rows), len(groups.active))
        self.classes[groups.active] = np.arange(len(groups.active))
        numbers = np.unique(groups.first_pieces, return_inverse=True)[1]
        self.group_of = torch.from_numpy(np.append(numbers, numbers.max() + 1)).to(runner.device)
        self.prior, self.traits = runner.tensor(groups.prior), runner.tensor(groups.traits)
        self.movable = runner.tensor(groups.movable)[:, None]
        self.own, self.map = (
            rows.new_zeros(height, len(self.offset)).requires_grad_() for height in self.traits.shape
        )

    def sample(self, observed: Observed, prior: np.ndarray, trust: Trust) -> Sample:
        import torch

        states = self.runner.tensor(observed.states)
        others = [
            torch.addmm(self.other_bias, block, self.other_rows.T).logsumexp(dim=1, keepdim=True)
            for block in states.split(BATCH)
        ]
        targets = torch.from_numpy(self.classes[observed.targets]).to(states.device)
        return Sample(states, torch.cat(others).clamp(min=-1e30), targets, self.runner.tensor(prior), trust)

    def match_frequencies(self, sample: Sample) -> None:
        """Shift each prior until its token is predicted as often as the whole corpus has it.

        The corpus is far longer than the sample, so its counts know the rare and the absent tokens better.
        """
        import torch

        part = sample.part(slice(None, None, max(len(sample.states) // MATCHED_POSITIONS, 1)))
        logits = torch.addmm(self.bias, part.states, self.rows.T)
        wanted = self.runner.tensor(self.groups.frequencies) * len(logits) + UNSEEN
        with flushing_subnormals():
            for _ in range(3):
                found = torch.cat([logits + self.prior, part.others], dim=1).softmax(dim=1).sum(dim=0)[:-1]
                self.prior += MATCHED_SHARE * (wanted / (found + UNSEEN)).log() * self.movable[:, 0]

    def loss(self, sample: Sample, weights: Tensor) -> Tensor:
        import torch

        logits = torch.addmm(self.bias, sample.states, self.rows.T)
        change = torch.addmm(self.offset, sample.states, self.matrix) @ weights.T
        ours = torch.cat([logits + change, sample.others], dim=1).log_softmax(dim=1)
        true = ours.gather(1, sample.targets[:, None])
        if not any(sample.trust):
            return -true.mean()
        theirs = torch.cat([logits + sample.prior, sample.others], dim=1).softmax(dim=1)
        totals = (self._by_group(ours.exp()) + 1e-30).log()
        true_total = totals.gather(1, self.group_of[sample.targets][:, None]).mean()
        expected_total = (self._by_group(theirs) * totals).sum(dim=1).mean()
        expected = (theirs * ours).sum(dim=1).mean()
        between, within = sample.trust
        return -(
            (between * expected_total + (1 - between) * true_total)
            + within * (expected - expected_total)
            + (1 - within) * (true.mean() - true_total)
        )

    def weights(self) -> Tensor:
        """On the features, of which the last is always about one."""
        weights = self.own + self.traits @ self.map
        weights[:, -1] += self.prior
        return weights * self.movable

    def tables(self) -> Tables:
        assert self.start.output is not None
        weights = self.weights().detach().cpu().numpy()
        rows = self.start.output.astype(np.float32)
        rows[self.groups.active] += weights @ self.features.matrix.T
        bias = None if self.start.bias is None else self.start.bias.astype(np.float32)
        if bias is not None:
            bias[self.groups.active] += weights @ self.features.offset
        return Tables(self.start.input, rows, bias)

    def _by_group(self, probabilities: Tensor) -> Tensor:
        totals = probabilities.new_zeros(int(self.group_of[-1]) + 1, len(probabilities))
        return totals.index_add(0, self.group_of, probabilities.T.contiguous()).T


class Sample(NamedTuple):
    """Positions to learn from. `others` is the log of the total of the tokens that stay, computed once."""

    states: Tensor
    others: Tensor
    targets: Tensor
    prior: Tensor
    trust: Trust

    def part(self, places: Tensor | slice) -> Sample:
        return self._replace(
            states=self.states[places], others=self.others[places], targets=self.targets[places]
        )

    def batches(self, size: int, random: np.random.Generator) -> Iterator[Sample]:
        import torch

        while True:
            order = torch.from_numpy(random.permutation(len(self.states))).to(self.states.device)
            yield from map(self.part, order.tensor_split(max(len(order) // size, 1)))
