"""The stage that fits an untied head. The body runs once, and the solver reuses its hidden states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import WindowData
from vocabmove.models.embeddings.training.head.groups import find_groups
from vocabmove.models.embeddings.training.head.solver import HeadSolver, Observed
from vocabmove.models.embeddings.training.student import Example
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import Window, batches, start_id, training_windows
from vocabmove.trainers.token_counts import count_ids

NEWTON_STEPS, STEP_TOKENS = 5, 4_096  # the least, and the tokens that make one more step worth taking
LEAST_GAIN = 3  # in nats over all validation text: chance alone gains about this much in a step


@dataclass
class HeadStage:
    """Learns from `windows` of the corpus and from `replay`, which keeps the head right on general text.

    With the old embeddings as `reset_from`, the head starts again from those. `seen_before` says that an
    earlier stage has already counted the windows' tokens.
    """

    runner: Runner
    change: Change
    corpus: WindowData
    windows: Sequence[Example]
    config: TrainingConfig
    replay: Sequence[str] = ()
    reset_from: Embeddings | None = None
    name: str = "head"
    seen_before: bool = False

    def run(self, start: Embeddings, budget: Budget) -> Iterator[int]:
        runner, new = self.runner, self.change.move.new
        self._state = start
        replayed = new.encode_batch(self.replay)
        groups = find_groups(
            self.change,
            start,
            self.corpus.counts,
            count_ids(replayed, len(new)),
            is_reset=self.reset_from is not None,
            freeze_old=self.config.freeze_old,
        )
        state = self._from_first_pieces(start, self.reset_from, groups.active) if self.reset_from else start
        runner.use(state)
        check = self._observe(self.corpus.validation, groups.active)
        replay = [w for ids in replayed for w in training_windows([ids], start_id(new), runner.context)]
        # The corpus and the replay take turns, so that a run that is cut short has some of each.
        turns = [
            (at / len(part), side, batch)
            for side, part in enumerate(map(batches, (self.windows, replay)))
            for at, batch in enumerate(part)
        ]
        seen: list[list[Observed]] = [[], []]
        for _, (_, side, batch) in budget.steps(
            f"{self.name} states", sorted(turns, key=lambda turn: turn[:2])
        ):
            seen[side].append(self._observe(batch, groups.active))
        learn, general = (
            Observed(*map(np.concatenate, zip(*part, strict=True))) if part else None for part in seen
        )
        assert learn is not None
        if not (np.isfinite(learn.states).all() and np.isfinite(check.states).all()):
            return

        del seen
        steps = max(NEWTON_STEPS, len(learn.targets) // STEP_TOKENS) * (2 if budget.is_timed else 1)
        solver = HeadSolver(runner, state, groups, learn, check, general)
        for done, _ in budget.steps(self.name, range(steps)):
            gain, self._state = solver.step(), solver.embeddings()
            yield 0 if done or self.seen_before else len(learn.targets)
            if gain * len(check.targets) <= (0 if budget.is_timed else LEAST_GAIN):
                break

    def embeddings(self) -> Embeddings:
        return self._state

    def _observe(self, windows: Sequence[Example], active: np.ndarray) -> Observed:
        import torch

        states, ids = self.runner.states(windows), torch.from_numpy(active).to(self.runner.device)
        chunks = self.runner.raw_logit_chunks(states)
        others = torch.cat([logits.index_fill_(1, ids, -torch.inf).logsumexp(dim=1) for logits in chunks])
        targets = np.concatenate([window.targets for window in windows])
        return Observed(states.cpu().numpy(), targets, others.cpu().numpy())

    def _from_first_pieces(self, state: Embeddings, old: Embeddings, active: np.ndarray) -> Embeddings:
        """Each active token gets its first piece's output embedding, for its group to share."""

        def reset(values: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            found = values.copy()
            found[active] = self.change.move.apply(theirs, combine="first")[active]
            return found

        bias = None if state.bias is None or old.bias is None else reset(state.bias, old.bias)
        return replace(state, output=reset(head_of(state), head_of(old)), bias=bias)


def has_linear_head(runner: Runner) -> bool:
    """Whether the logits are just what the head returns. Some models scale or cap them."""
    returned = []
    assert runner.head is not None
    with runner.head.register_forward_hook(lambda *call: returned.append(call[-1][0].float().clone())):
        logits = runner.logits([Window([1, 2], [2, 1])])[0]
    return bool(returned) and logits.equal(returned[0])
