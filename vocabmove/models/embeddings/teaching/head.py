"""The lesson in writing, for a head of its own: tell the new tokens apart, and disturb nothing else.

Tokens that begin with one old piece are a group, and together they should be as likely as that piece was.
The head learns from hidden states that were computed once, so the body takes no part. Each round regresses
the head's errors on those states in a few ways, and text set aside decides how much of each correction to
take. So there is no step size to tune.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.features import find_features, whiten
from vocabmove.models.embeddings.teaching.budget import Budget
from vocabmove.models.embeddings.teaching.descent import flushing_subnormals
from vocabmove.models.embeddings.teaching.groups import Groups
from vocabmove.models.embeddings.teaching.head_errors import BLOCK, TINY, Sample, Trust
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

ROUNDS = 5
LEAST_GAIN = 3  # in nats over the whole check: chance alone gains about this much in a round
RIDGE_TOKENS = 300  # a token's own errors count for half once it is expected this often
UNSEEN = 0.05  # added to each count
DAMPING = 1e-3  # for corrections that are nearly alike
REPLAY_WEIGHT = 0.5
REPLAY_ASIDE = 4  # one replayed position in so many is set aside

NONE = Trust(0, 0)  # with nothing replayed, the head is free to take up the domain
ON_CORPUS = Trust(0.7, 0)
ON_REPLAY = Trust(1.0, 0.8)


class Observed(NamedTuple):
    """What a head read at some positions, and the token that came next."""

    states: np.ndarray
    targets: np.ndarray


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
    tables: Embeddings,
    groups: Groups,
    learn: Observed,
    check: Observed,
    replay: Observed | None,
    budget: Budget,
    stage: str = "head",
) -> Embeddings:
    """The tables with a head that does no worse on `check`, and on a part of `replay` that is set aside."""
    try:
        with flushing_subnormals():
            head = Head(runner, tables, groups, learn, check, replay)
            tables = head.tables()
            for _ in budget.steps(stage, ROUNDS):
                gain, tables = head.improve(), head.tables()
                if gain * len(check.targets) < LEAST_GAIN:
                    break
    except KeyboardInterrupt:
        budget.interrupted = True
    return tables


class Head:
    """`rows` are the active rows, with the bias as a last column. The states have a one there."""

    def __init__(
        self,
        runner: Runner,
        tables: Embeddings,
        groups: Groups,
        learn: Observed,
        check: Observed,
        replay: Observed | None,
    ) -> None:
        import torch

        assert tables.output is not None
        self.runner, self.start, self.groups = runner, tables, groups
        features = find_features(learn.states, has_bias=tables.bias is not None)
        *whitening, self.one = runner.tensor(np.column_stack([features.matrix.T, features.offset]))
        self.whitening = torch.stack(whitening)
        mean, decorrelating = whiten(groups.traits, np.sqrt(groups.frequencies + 1e-7))
        self.traits = runner.tensor(groups.traits - mean) @ runner.tensor(decorrelating)
        self.frequencies, self.movable = runner.tensor(groups.frequencies), runner.tensor(groups.movable)

        bias = np.zeros(len(tables.output)) if tables.bias is None else tables.bias
        table = torch.column_stack([runner.tensor(tables.output), runner.tensor(bias)])
        self._classes = np.full(len(table), len(groups.active))  # all the other tokens are one last class
        self._classes[groups.active] = np.arange(len(groups.active))
        self._first, self._other_rows = table[groups.active], table[self._classes == len(groups.active)]
        numbers = np.unique(groups.first_pieces, return_inverse=True)[1]
        self.group_of = torch.from_numpy(np.append(numbers, numbers.max() + 1)).to(runner.device)

        self.rows = self._first + self._raised(runner.tensor(groups.prior) * self.movable)
        self.lessons = [self._sample(learn, groups.prior, NONE if replay is None else ON_CORPUS, 1)]
        self.checks = [self._sample(check, groups.prior, NONE, 1)]
        if replay is not None and (aside := len(replay.targets) // REPLAY_ASIDE):
            replayed = self._sample(replay, groups.replay_prior, ON_REPLAY, REPLAY_WEIGHT)
            self.lessons.append(replayed.part(slice(aside, None)))
            self.checks.append(replayed.part(slice(aside)))
        self._last_step: list[Tensor] = []

    def improve(self) -> float:
        """Take a Newton step among the corrections, shortened until it lowers the loss. Returns the fall."""
        import torch

        corrections = torch.stack([*self._corrections(), *self._last_step]).mul_(self.movable[:, None])
        step, before = torch.tensordot(self._amounts(corrections), corrections, 1), self._loss(self.rows)
        for size in (1, 1 / 2, 1 / 4, 1 / 16):
            if (after := self._loss(self.rows + size * step)) < before:
                self.rows, self._last_step = self.rows + size * step, [step]
                return before - after
        return 0

    def tables(self) -> Embeddings:
        assert self.start.output is not None
        found, output = self.rows.cpu().numpy(), self.start.output.astype(np.float32)
        output[self.groups.active] = found[:, :-1]
        bias = None if self.start.bias is None else self.start.bias.astype(np.float32)
        if bias is not None:
            bias[self.groups.active] = found[:, -1]
        return Embeddings(self.start.input, output, bias)

    def _corrections(self) -> list[Tensor]:
        """Changes to the rows that the lessons suggest, each at a rough scale."""
        gradients = self.rows.new_zeros(2, *self.rows.shape)
        expected = self.rows.new_zeros(len(self.lessons), len(self.rows) + 1)
        for sample, uses in zip(self.lessons, expected, strict=True):
            for errors in sample.errors(self.rows):
                uses += errors.probabilities.sum(dim=1)
                for gradient, part in zip(gradients, (errors.between, errors.within), strict=True):
                    gradient.addmm_(part[:-1], errors.states)
        once = 1 / len(self.lessons[0].states)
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
        if len(self.lessons) == 1:
            found.append(self.rows - self.frequencies @ self.rows)  # more confidence, or less
        else:  # each token as common as the corpus and the replay together want it
            found.append(self._raised(gradients.sum(dim=0) @ self.one / (uses + 5 * once)))
        for regressed in gradients @ self.whitening.T @ self.whitening:
            found.append(regressed / (uses + RIDGE_TOKENS * once)[:, None])  # each token's own errors
            found.append(self.traits @ (self.traits.T @ regressed))  # those of the tokens like it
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
                totals, chances = errors.probabilities.sum(dim=0), errors.probabilities[:-1]
                means = (changes * chances).sum(dim=1) / totals
                centred = changes.sub_(means[:, None]).mul_(chances.sqrt()).flatten(1)
                curvature += centred @ centred.T + (means * errors.probabilities[-1]) @ means.T
        scale = curvature.diagonal().sqrt() + 1e-12
        damped = curvature / scale / scale[:, None] + DAMPING * torch.eye(count, device=scale.device)
        return torch.linalg.solve_ex(damped, slope / scale).result / scale

    def _loss(self, rows: Tensor) -> float:
        return sum(errors.loss for sample in self.checks for errors in sample.errors(rows))

    def _raised(self, amounts: Tensor) -> Tensor:
        """The change to the rows that raises each logit by its amount, wherever the model is."""
        return amounts[:, None] * self.one

    def _sample(self, observed: Observed, prior: np.ndarray, trust: Trust, weight: float) -> Sample:
        import torch

        runner = self.runner
        states = runner.tensor(np.column_stack([observed.states, np.ones(len(observed.states), np.float32)]))
        others = torch.cat([(block @ self._other_rows.T).logsumexp(dim=1) for block in states.split(BLOCK)])
        targets = torch.from_numpy(self._classes[observed.targets]).to(runner.device)
        teacher = self._first + self._raised(runner.tensor(prior))
        return Sample(states, others.clamp(min=-1 / TINY), targets, self.group_of, teacher, trust, weight)
