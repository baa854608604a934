"""The named losses. Each is called with a batch, and gives a number to lower."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from vocabmove.models.embeddings.training.alignment import Aligner, Pair
from vocabmove.models.embeddings.training.student import Batch
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window

if TYPE_CHECKING:
    from torch import Tensor

Loss = Callable[[Batch], "Tensor"]

MASK_EVERY = 4


def cross_entropy(batch: Batch) -> Tensor:
    """The model's own loss, on the next token or on masked ones."""
    from torch.nn import functional

    return functional.cross_entropy(*batch.logits)


class CosineLoss:
    """A sentence encoder's cosine distance from its teacher."""

    def __init__(self, teacher: Runner) -> None:
        self.teacher = teacher

    def __call__(self, batch: Batch) -> Tensor:
        import torch

        with torch.no_grad():
            wanted = self.teacher.embed([pair.teacher_ids for pair in batch.examples])
        return 1 - (batch.runner.embed([pair.ids for pair in batch.examples]) * wanted).sum(dim=1).mean()


class HiddenStateLoss:
    """Where teacher and student have read the same text, their hidden states should agree.

    It is the squared error, with each dimension divided by its spread over `sample`.
    In a causal model, a token stands for the last of its pieces. A phrase must stand for its first word too,
    which later tokens would have attended to, so `first_share` of its target is its first piece's state.
    """

    POOLED_WEIGHT = 5.0  # for a sentence encoder: its output's distance against its tokens', at the start

    def __init__(
        self, runner: Runner, sample: Sequence[Pair], *, cache: bool, first_share: float = 0
    ) -> None:
        """`cache` keeps the teacher's states, for pairs that will come round again."""
        self.runner, self._cache, self._first_share = runner, cache, first_share
        self._cached: dict[tuple[int, ...], Tensor] = {}
        states = self._at_ends(self._teacher(sample[:8]), sample[:8], side=0)
        # The median, since a few positions, such as the first, hold values hundreds of times the others'.
        spread = (states - states.median(dim=0).values).abs().median(dim=0).values
        self._spread = 1.5 * spread + 0.01 * spread.mean() + 1e-12
        self._pooled_weight = 0.0
        if runner.kind == "sentence":
            by_token, pooled = self._distances(sample, Batch(runner, sample).hidden_states)
            self._pooled_weight = self.POOLED_WEIGHT * float(by_token / (pooled + 1e-9))

    def __call__(self, batch: Batch) -> Tensor:
        pairs = [pair.source or pair for pair in batch.examples]
        by_token, pooled = self._distances(pairs, batch.hidden_states)
        return by_token + self._pooled_weight * pooled

    def _teacher(self, pairs: Sequence[Pair]) -> list[Tensor]:
        import torch

        known = self._cached if self._cache else {}
        if unread := [pair.teacher_ids for pair in pairs if tuple(pair.teacher_ids) not in known]:
            with torch.no_grad():
                states = self.runner.hidden_states(unread)
            known.update((tuple(ids), row[: len(ids)]) for ids, row in zip(unread, states, strict=True))
        return [known[tuple(pair.teacher_ids)] for pair in pairs]

    def _distances(self, pairs: Sequence[Pair], padded: Tensor) -> tuple[Tensor, Tensor | float]:
        import torch

        ours = [row[: len(pair.ids)] for row, pair in zip(padded, pairs, strict=True)]
        theirs = self._teacher(pairs)
        errors = (self._at_ends(ours, pairs, side=1) - self._at_ends(theirs, pairs, side=0)) / self._spread
        if self.runner.kind != "sentence":
            return errors.square().mean(), 0.0
        pooled = (torch.stack([self.runner.pool(states) for states in side]) for side in (ours, theirs))
        return errors.square().mean(), (1 - torch.cosine_similarity(*pooled)).mean()

    def _at_ends(self, states: Sequence[Tensor], pairs: Sequence[Pair], side: int) -> Tensor:
        """A state for each span between shared boundaries: its last, or in an encoder its mean."""
        import torch

        found = []
        for row, pair in zip(states, pairs, strict=True):
            ends = torch.tensor([end[side] for end in pair.ends], device=row.device)
            if self.runner.kind == "causal":
                starts = torch.cat([ends.new_zeros(1), ends[:-1] + 1])
                found.append(row[ends].lerp(row[starts], self._first_share))
            else:
                span = torch.bucketize(torch.arange(len(row), device=row.device), ends)
                members = (span == torch.arange(len(ends), device=row.device)[:, None]).to(row.dtype)
                found.append(members @ row / members.sum(dim=1, keepdim=True).clamp(min=1))
        return torch.cat(found)


class NextTokenKL:
    """The divergence from the teacher's next-token distribution, through the whole network.

    Both are taken over just the tokens that the teacher finds likely anywhere in the batch. Those hold nearly
    all the probability, and the student needs no logits for the whole vocabulary.

    If the student `writes` built tokens, one and its first piece should together be as likely as the teacher
    finds that piece. Where a built token does come next, it should also win within that group.
    In an echo, the token that does come next stands in for the teacher.
    If it `suppresses` them, they should have no probability even with `MARGIN` nats added to their logits.
    """

    TOP_K = 48
    CHOICE_WEIGHT = 2.0
    ECHO_WEIGHT = 0.3  # more makes the model copy a little better, and predict other text worse
    PROMPT_WEIGHT = 0.3  # a read-only model is asked to predict only after its prompt, in old tokens
    MARGIN = 3.0

    def __init__(
        self, runner: Runner, aligner: Aligner, *, writes: bool, cache: bool, suppresses: bool = False
    ) -> None:
        import torch

        change = aligner.change
        kept, first_pieces = change.copies >= 0, change.pieces_at(0)[change.built][: None if writes else 0]
        self.runner, self.old_size, self.writes, self._cache = runner, len(kept), writes, cache
        self._first_pieces = torch.from_numpy(first_pieces).to(runner.device)
        self._built = len(kept) + torch.arange(
            len(change.built) * (writes or suppresses), device=runner.device
        )
        kept = kept | (not writes)
        raised = np.full(len(self._built), self.MARGIN * suppresses)
        self._offsets = runner.tensor(np.append(np.where(kept, 0, -1e4), raised))
        is_reached = kept | np.isin(np.arange(len(kept)), first_pieces)
        self._unreachable = runner.tensor(np.where(is_reached, 0, -1e4))
        self._cached: dict[tuple[int, ...], tuple[Tensor, Tensor]] = {}

    def __call__(self, batch: Batch) -> Tensor:
        import torch
        from torch.nn.functional import linear

        taught = [pair.taught for pair in batch.examples]
        states, likely = self._teacher([pair for pair in taught if pair.scored])
        counts = (
            (len(part.scored), len(pair.scored)) for part, pair in zip(taught, batch.examples, strict=True)
        )
        echoed = likely.new_tensor([at >= first for first, count in counts for at in range(count)]).bool()
        targets = likely.new_tensor([id for pair in batch.examples for id in pair.targets if id != UNSCORED])
        old = torch.cat([likely.flatten(), self._first_pieces, targets[targets < self.old_size]]).unique()

        def head(ours: Tensor) -> Tensor:
            nonlocal old
            # Validation, too, must see a token that only the student finds likely.
            if len(own := ours[echoed] if batch.student else ours):
                old = torch.cat([old, self._likeliest(own).flatten()]).unique()
            rows = (batch.student or self.runner).head_rows(torch.cat([old, self._built]))
            return torch.cat([linear(ours, *rows), linear(states, *(part.detach() for part in rows))])

        ours, theirs = batch.logits_by(head).tensor_split([len(targets)])
        wanted = (theirs.detach()[:, : len(old)] + self._unreachable[old]).log_softmax(dim=1)
        ids = torch.cat([old, self._built])
        scores = (ours + self._offsets[ids]).log_softmax(dim=1)
        if not self.writes:
            divergences = (wanted.exp() * (wanted - scores[~echoed, : len(old)])).sum(dim=1)
            weights = [each for pair in taught for each in self._weights(pair)]
            divergence = divergences @ divergences.new_tensor(weights)
            copied = scores[echoed].gather(1, torch.searchsorted(ids, targets[echoed])[:, None])
            return (divergence - self.ECHO_WEIGHT * copied.sum()) / max(len(targets), 1)

        group_of = torch.searchsorted(old, torch.cat([old, self._first_pieces]))
        rows = torch.arange(len(scores), device=scores.device)[:, None]
        groups = torch.zeros_like(wanted).index_put((rows, group_of), scores.exp(), accumulate=True)
        groups = (groups + 1e-30).log()
        divergence = (wanted.exp() * (wanted - groups)).sum()
        # A decoder has no replay to hold new tokens down, so there an old token must win its group too.
        (at,) = ((targets >= self.old_size) | (self.runner.kind == "seq2seq")).nonzero(as_tuple=True)
        places = torch.searchsorted(ids, targets[at])
        choice = (groups[at, group_of[places]] - scores[at, places]).sum()
        return (divergence + self.CHOICE_WEIGHT * choice) / max(len(targets), 1)

    def _weights(self, pair: Pair) -> list[float]:
        """For each scored end. The prompt reaches to the last new token."""
        last = max((at for at, id in enumerate(pair.ids) if id >= self.old_size), default=-1)
        return [self.PROMPT_WEIGHT if ours <= last else 1 for _, ours in pair.scored]

    def _teacher(self, pairs: Sequence[Pair]) -> tuple[Tensor, Tensor]:
        """What the teacher's head reads at the scored ends, and its likeliest tokens there."""
        import torch

        def key(pair: Pair) -> tuple[int, ...]:
            ends = (-theirs - 1 for theirs, _ in pair.scored)
            return (*pair.teacher_ids, *ends, *(pair.source.teacher_ids if pair.source else ()))

        if not pairs:
            return self.runner.head_rows(self._built[:0])[0], self._built[:0]
        known = self._cached if self._cache else {}
        if unread := [pair for pair in pairs if key(pair) not in known]:
            states = self.runner.states([_teachers_window(pair) for pair in unread])
            sizes = [len(pair.scored) for pair in unread]
            parts = zip(states.split(sizes), self._likeliest(states).split(sizes), strict=True)
            known.update(zip(map(key, unread), parts, strict=True))
        states, likely = map(torch.cat, zip(*(known[key(pair)] for pair in pairs), strict=True))
        return states, likely

    def _likeliest(self, states: Tensor) -> Tensor:
        import torch

        with torch.no_grad():
            chunks = (logits[:, : self.old_size] for logits in self.runner.raw_logit_chunks(states))
            count = min(self.TOP_K, self.old_size)
            return torch.cat([(logits + self._unreachable).topk(count).indices for logits in chunks])


class SuppressionLoss:
    """Keeps new tokens unlikely on replayed text that does not use them, so other answers stay the same."""

    WEIGHT = 2.0
    MARGIN = 6.0  # in nats: a token that only just stays down on the replay would rise on other text

    def __init__(self, runner: Runner, aligner: Aligner, pairs: Sequence[Pair]) -> None:
        used = [id for pair in pairs for id in pair.ids]
        self._places = np.flatnonzero(~np.isin(aligner.joint_ids[aligner.change.trainable], used))
        self._blocks = _blocks_of_states(runner, aligner, [_teachers_window(pair) for pair in pairs], 1024)
        self.states = next(self._blocks)[0]  # a sample of what the head reads

    def __call__(self, batch: Batch) -> Tensor:
        from torch.nn.functional import softplus

        assert batch.student is not None
        states, totals = next(self._blocks)
        shares = (batch.student.logits(states)[:, self._places] - totals).logsumexp(dim=1)
        return self.WEIGHT * softplus(self.MARGIN + shares).mean()


class AnchorLoss:
    """In the tied head of a masked model or a decoder, holds new tokens' probabilities where they start.

    An embedding that is trained on hidden states alone drifts in the directions that the head scores by.
    In T5 the new tokens then outscore every old one.
    """

    WEIGHTS = (0.3, 1.0)  # for a masked model, and for a decoder, where one wrong token derails the rest
    MARGIN = 12.0  # in nats: tokens this far from being chosen are held too, as other text would choose them

    def __init__(self, runner: Runner, aligner: Aligner, pairs: Sequence[Pair]) -> None:
        ordered = sorted(pairs, key=lambda pair: len(pair.teacher_ids))  # for less padding
        windows = [_teachers_window(p) if p.source else _masked(runner, p.teacher_ids) for p in ordered]
        self._weight = self.WEIGHTS[runner.kind == "seq2seq"]
        self._blocks = _blocks_of_states(runner, aligner, windows, 512)

    def __call__(self, batch: Batch) -> Tensor:
        import torch

        assert batch.student is not None
        states, totals = next(self._blocks)
        wanted, found = (
            torch.cat([batch.student.logits(states, untrained=flag) + self.MARGIN, totals], 1).log_softmax(1)
            for flag in (True, False)
        )
        return self._weight * (wanted.exp() * (wanted - found)).sum(dim=1).mean()


def _teachers_window(pair: Pair) -> Window:
    places = {theirs for theirs, _ in pair.scored}
    targets = [0 if at in places else UNSCORED for at in range(len(pair.teacher_ids))]
    return Window(pair.teacher_ids, targets, pair.source.teacher_ids if pair.source else None)


def _masked(runner: Runner, ids: list[int]) -> Window:
    mask, chosen = runner.vocabulary.roles.get("mask"), range(1, len(ids), MASK_EVERY)
    masked = [mask if at in chosen and mask is not None else id for at, id in enumerate(ids)]
    return Window(masked, [id if at in chosen else UNSCORED for at, id in enumerate(ids)])


def _blocks_of_states(
    runner: Runner, aligner: Aligner, windows: Sequence[Window], size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """A block for each step, for ever: what the head reads, and the logsumexp of the old tokens' logits."""
    import torch

    states = runner.states(windows)
    chunks = (logits[:, : len(aligner.move.old)] for logits in runner.raw_logit_chunks(states))
    totals = torch.cat([logits.logsumexp(1, keepdim=True) for logits in chunks])
    count = -(-len(states) // size)
    return cycle([(states[at::count], totals[at::count]) for at in range(count)])
