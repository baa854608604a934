"""A solver for an untied head: tell the new tokens apart, and disturb nothing else.

Tokens that begin with one old piece are a group, and together they should be as likely as that piece was.
The loss at each position is a cross-entropy in two parts, -log P(group) - log P(token | group). The target of
each part is `Trust` times the starting head's distribution, plus the rest on the token that came next.

Each step regresses the head's errors on the hidden states in a few ways, and a Newton step on validation text
decides how much of each correction to take. Adam does worse in the same time: see docs/figures/quality.md.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.training.head.gradients import TINY, Sample, Trust
from vocabmove.models.embeddings.training.head.groups import Groups
from vocabmove.models.embeddings.training.head.whitening import find_features, whiten
from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor

RIDGE_TOKENS = 300  # a token's own errors count for half once it is expected this often
UNSEEN = 0.05  # added to each count
DAMPING = 1e-3  # for corrections that are nearly alike
MOST_VALUES = 2**28  # of the corpus's hidden states, 1 GB. Past that, new ones take the place of the oldest.
REPLAY_WEIGHT = 0.5
REPLAY_ASIDE = 4  # one replayed position in so many is set aside

NONE = Trust(0, 0)  # with nothing replayed, the head is free to take up the domain
ON_CORPUS = Trust(0.7, 0)
ON_REPLAY = Trust(1.0, 0.8)


class Observed(NamedTuple):
    """What a head read at some positions, the token that came next, and the frozen tokens' logsumexp."""

    states: np.ndarray
    targets: np.ndarray
    others: np.ndarray


def most_positions(like: Observed) -> int:
    return MOST_VALUES // like.states.shape[1]


class HeadSolver:
    """`rows` are the active rows, with the bias as a last column. The states have a one there."""

    def __init__(
        self,
        runner: Runner,
        start: Embeddings,
        groups: Groups,
        learn: Observed,
        check: Observed,
        replay: Observed | None,
    ) -> None:
        import torch

        assert start.output is not None
        self.runner, self.start, self.groups = runner, start, groups
        features = find_features(learn.states, has_bias=start.bias is not None)
        *whitening, self.one = runner.tensor(np.column_stack([features.matrix.T, features.offset]))
        self.whitening = torch.stack(whitening)
        mean, decorrelating = whiten(groups.features, np.sqrt(groups.frequencies + 1e-7))
        self.token_features = runner.tensor(groups.features - mean) @ runner.tensor(decorrelating)
        self.frequencies, self.movable = runner.tensor(groups.frequencies), runner.tensor(groups.movable)

        bias = np.zeros(len(start.output)) if start.bias is None else start.bias
        self._first = torch.column_stack(
            [runner.tensor(part[groups.active]) for part in (start.output, bias)]
        )
        self._classes = np.full(len(bias), len(groups.active))  # all the other tokens are one last class
        self._classes[groups.active] = np.arange(len(groups.active))
        numbers = np.unique(groups.first_pieces, return_inverse=True)[1]
        self.group_of = torch.from_numpy(np.append(numbers, numbers.max() + 1)).to(runner.device)

        self.rows = self._first + self._raised(runner.tensor(groups.prior) * self.movable)
        self.samples = [self._sample(learn, groups.prior, NONE if replay is None else ON_CORPUS, 1)]
        self.checks = [self._sample(check, groups.prior, NONE, 1)]
        if replay is not None and (aside := len(replay.targets) // REPLAY_ASIDE):
            replayed = self._sample(replay, groups.replay_prior, ON_REPLAY, REPLAY_WEIGHT)
            self.samples.append(replayed.part(slice(aside, None)))
            self.checks.append(replayed.part(slice(aside)))
        self._last_step: list[Tensor] = []

    def add(self, observed: Observed) -> None:
        """Learn from more of the corpus."""
        import torch

        old = self.samples[0]
        new = self._sample(observed, self.groups.prior, old.trust, old.weight)
        dropped = len(old.states) + len(new.states) - most_positions(observed)
        old = old.part(slice(max(dropped, 0), None))
        states, others, targets = map(torch.cat, zip(old[:3], new[:3], strict=True))
        self.samples[0] = old._replace(states=states, others=others, targets=targets)

    def step(self) -> float:
        """Take a Newton step among the corrections, shortened until it lowers the loss. Returns the fall."""
        import torch

        corrections = torch.stack([*self._corrections(), *self._last_step]).mul_(self.movable[:, None])
        step, before = torch.tensordot(self._amounts(corrections), corrections, 1), self._loss(self.rows)
        for size in (1, 1 / 2, 1 / 4, 1 / 16):
            if (after := self._loss(self.rows + size * step)) < before:
                self.rows, self._last_step = self.rows + size * step, [step]
                return before - after
        return 0

    def embeddings(self) -> Embeddings:
        assert self.start.output is not None
        found, output = self.rows.cpu().numpy(), self.start.output.copy()
        output[self.groups.active] = found[:, :-1]
        bias = None if self.start.bias is None else self.start.bias.copy()
        if bias is not None:
            bias[self.groups.active] = found[:, -1]
        return Embeddings(self.start.input, output, bias)

    def _corrections(self) -> list[Tensor]:
        """Changes to the rows that the samples suggest, each at a rough scale."""
        gradients = self.rows.new_zeros(2, *self.rows.shape)
        expected = self.rows.new_zeros(len(self.samples), len(self.rows) + 1)
        for sample, uses in zip(self.samples, expected, strict=True):
            for errors in sample.errors(self.rows):
                uses += errors.probabilities.sum(dim=1)
                for gradient, part in zip(gradients, (errors.between, errors.within), strict=True):
                    gradient.addmm_(part[:-1], errors.states)
        once = 1 / len(self.samples[0].states)
        # The corpus is far longer than the sample, so its counts know the rare and the absent tokens better.
        counts = self.frequencies, expected[0, :-1]
        by_group = [self.rows.new_zeros(len(self.rows)).index_add(0, self.group_of[:-1], c) for c in counts]
        token_odds, group_odds = (
            ((wanted + UNSEEN * once) / (found + UNSEEN * once)).log() for wanted, found in (counts, by_group)
        )
        uses = expected.sum(dim=0)[:-1]
        found = [
            self._raised(token_odds),  # each token as common as in the whole corpus
            self._raised(group_odds[self.group_of[:-1]]),  # each group likewise
        ]
        if len(self.samples) == 1:
            found.append(self.rows - self.frequencies @ self.rows)  # more confidence, or less
        else:  # each token as common as the corpus and the replay together want it
            found.append(self._raised(gradients.sum(dim=0) @ self.one / (uses + 5 * once)))
        for regressed in gradients @ self.whitening.T @ self.whitening:
            found.append(regressed / (uses + RIDGE_TOKENS * once)[:, None])  # each token's own errors
            found.append(
                self.token_features @ (self.token_features.T @ regressed)
            )  # those of the tokens like it
        return found

    def _amounts(self, corrections: Tensor) -> Tensor:
        """How much of each correction is best on the checks, to the second order."""
        import torch

        count = len(corrections)
        slope, curvature = corrections.new_zeros(count), corrections.new_zeros(count, count)
        for sample in self.checks:
            for errors in sample.errors(self.rows):
                changes = (corrections.flatten(0, 1) @ errors.states.T).view(count, len(self.rows), -1)
                slope += changes.flatten(1) @ (errors.between + errors.within)[:-1].flatten()
                totals, probabilities = errors.probabilities.sum(dim=0), errors.probabilities[:-1]
                means = (changes * probabilities).sum(dim=1) / totals
                centred = changes.sub_(means[:, None]).mul_(probabilities.sqrt()).flatten(1)
                curvature += centred @ centred.T + (means * errors.probabilities[-1]) @ means.T
        scale = curvature.diagonal().sqrt() + 1e-12
        damped = curvature / scale / scale[:, None] + DAMPING * torch.eye(count).to(scale)
        # On the CPU, since it is tiny and not every device has the solver.
        return torch.linalg.solve_ex(damped.cpu(), (slope / scale).cpu()).result.to(scale) / scale

    def _loss(self, rows: Tensor) -> float:
        return sum(errors.loss for sample in self.checks for errors in sample.errors(rows))

    def _raised(self, amounts: Tensor) -> Tensor:
        """The change to the rows that raises each logit by its amount, wherever the model is."""
        return amounts[:, None] * self.one

    def _sample(self, observed: Observed, prior: np.ndarray, trust: Trust, weight: float) -> Sample:
        import torch

        runner = self.runner
        states = runner.tensor(np.column_stack([observed.states, np.ones(len(observed.states), np.float32)]))
        others = runner.tensor(observed.others)
        targets = torch.from_numpy(self._classes[observed.targets]).to(runner.device)
        teacher = self._first + self._raised(runner.tensor(prior))
        return Sample(states, others.clamp(min=-1 / TINY), targets, self.group_of, teacher, trust, weight)
