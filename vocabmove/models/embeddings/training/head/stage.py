"""The stage that fits an untied head. The body reads each text once, and the solver reuses its hidden states.

In a timed run with text to spare, the solver starts on a third of what was planned, and more is read before
each step. So whichever of the two is slow, both get time. Otherwise it first reads what time and memory
allow. That fits a little better.
"""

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
from vocabmove.models.embeddings.training.head.solver import HeadSolver, Observed, most_positions
from vocabmove.models.embeddings.training.student import Example
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import Window, batches, start_id, training_windows
from vocabmove.trainers.token_counts import count_ids

NEWTON_STEPS = (4, 16)  # after the first. As many again share the rest of a timed run's text.
STEP_TOKENS = 4_096  # that make one more step worth taking
LEAST_GAIN = 3  # in nats over all validation text: chance alone gains about this much in a step


@dataclass
class HeadStage:
    """Learns from `windows` of the corpus and from `replay`, which keeps the head right on general text.

    With the old embeddings as `reset_from`, the head starts again from those. `seen_before` says that an
    earlier stage has already counted the windows' tokens. `spare` windows are read if time is left.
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
    spare: Sequence[Example] = ()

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
        size, room = len(self.windows[0].ids), most_positions(check)
        count = len(self.windows) // (3 if self.spare else 1)
        first = self.windows[: max(min(count, room // size), 1)]
        learn, general, read = self._observe_by_turns(first, replay, groups.active, budget)
        if not (np.isfinite(learn.states).all() and np.isfinite(check.states).all()):
            return

        solver = HeadSolver(runner, state, groups, learn, check, general)
        tokens, rest = len(learn.targets), [*self.windows[read:], *self.spare]
        del learn, general
        steps = int(np.clip(len(self.windows) * size // STEP_TOKENS, *NEWTON_STEPS))
        for _, part in budget.steps(self.name, _read_before_each_step(rest, read, room // size, steps)):
            if part:
                solver.add(more := self._observe(part, groups.active))
                tokens += len(more.targets)
            gain, self._state = solver.step(), solver.embeddings()
            yield 0 if self.seen_before else tokens
            if not tokens and gain * len(check.targets) <= (0 if budget.is_timed else LEAST_GAIN):
                break
            tokens = 0

    def embeddings(self) -> Embeddings:
        return self._state

    def _observe_by_turns(
        self, windows: Sequence[Example], replay: Sequence[Example], active: np.ndarray, budget: Budget
    ) -> tuple[Observed, Observed | None, int]:
        """The corpus and the replay, so that a short run has some of each, and how many windows were read."""
        turns = [
            (at / len(part), side, batch)
            for side, part in enumerate(map(batches, (windows, replay)))
            for at, batch in enumerate(part)
        ]
        turns.sort(key=lambda turn: turn[:2])
        seen: list[list[Observed]] = [[], []]
        read = 0
        for _, (_, is_replay, batch) in budget.steps(f"{self.name} states", turns):
            seen[is_replay].append(self._observe(batch, active))
            read += 0 if is_replay else len(batch)
        learn, general = (
            Observed(*map(np.concatenate, zip(*part, strict=True))) if part else None for part in seen
        )
        assert learn is not None
        return learn, general, read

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


def _read_before_each_step(
    rest: Sequence[Example], read: int, room: int, steps: int
) -> list[Sequence[Example]]:
    """The first step reads nothing, and nor do the last `steps`. The counts are of windows.

    So many steps read twice what was `read` at the start, but none replaces over a quarter of the `room`.
    """
    each = max(min(-(-2 * read // steps), room // 4), 1)
    return [(), *(rest[at : at + each] for at in range(0, len(rest), each)), *[()] * steps]


def has_linear_head(runner: Runner) -> bool:
    """Whether the logits are just what the head returns. Some models scale or cap them."""
    returned = []
    assert runner.head is not None
    with runner.head.register_forward_hook(lambda *call: returned.append(call[-1][0].float().clone())):
        logits = runner.logits([Window([1, 2], [2, 1])])[0]
    return bool(returned) and logits.equal(returned[0])
