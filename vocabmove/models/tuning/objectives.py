"""What calibration learns from and validates on, for each kind of model."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vocabmove.models.evaluation import scores as scoring
from vocabmove.models.runtime import windows
from vocabmove.models.runtime.passages import PASSAGE_LENGTH
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import set_aside, spread
from vocabmove.models.runtime.windows import Window, batches, start_id
from vocabmove.trainers.token_counts import count_ids

if TYPE_CHECKING:
    from torch import Tensor

SENTENCE_LENGTH = 400
VALIDATION_TOKENS = (512, 2048)  # an eighth of the budget, within these bounds


def passage_length(runner: Runner) -> int:
    """The length of a training passage, in characters.

    An encoder and its original must both read a passage to its end, or they would embed different texts.
    """
    lengths = {"masked": scoring.MASKED_PASSAGE, "sentence": min(SENTENCE_LENGTH, 2 * runner.context)}
    return lengths.get(runner.kind, PASSAGE_LENGTH)


class Objective:
    """`teacher` is the original of a sentence encoder, whose embeddings are the target."""

    def __init__(
        self, runner: Runner, teacher: Runner | None, passages: Sequence[str], tokens: int, seed: int
    ) -> None:
        self.runner, self.teacher, self.random = runner, teacher, random.Random(seed)
        self.passages, aside = set_aside(passages)
        readings = runner.vocabulary.encode_batch(self.passages)
        # Special tokens count as unseen, because their rows are never learned.
        is_ordinary = [piece.role is None for piece in runner.vocabulary.pieces]
        self.counts = count_ids(readings, len(is_ordinary)) * is_ordinary
        self._texts: dict[tuple[int, ...], str] = {}
        every = list(self._windows(aside))
        length = sum(len(window.ids) for window in every)
        wanted = int(np.clip(tokens // 8, *VALIDATION_TOKENS))
        self.validation = spread(every, -(-wanted * len(every) // max(length, 1)))
        self._targets: dict[tuple[int, ...], Tensor] = {}

    def training(self) -> Iterator[Window]:
        """Windows in a seeded order, round the corpus again and again, with other words masked each time."""
        # A causal window runs from one passage into the next, so those are cut before they are shuffled.
        cut = list(self._windows(self.passages)) if self.runner.kind == "causal" else None
        while True:
            if cut is None:
                found = self._windows(self.random.sample(self.passages, len(self.passages)))
            else:
                found = iter(self.random.sample(cut, len(cut)))
            if (first := next(found, None)) is None:
                return
            yield first
            yield from found

    def losses(self, batch: Sequence[Window]) -> Tensor:
        import torch

        if self.teacher is None:
            return self.runner.losses(batch)
        keys = [tuple(window.ids) for window in batch]
        if unknown := [key for key in keys if key not in self._targets]:
            read = scoring.sentence_windows(self.teacher, [self._texts[key] for key in unknown])
            self._targets.update(zip(unknown, self.teacher.embed([w.ids for w in read]), strict=True))
        targets = torch.stack([self._targets[key] for key in keys])
        return 1 - scoring.cosines(self.runner.embed(keys), targets)

    def validate(self) -> float:
        import torch

        return float(torch.cat([self.losses(batch) for batch in batches(self.validation)]).mean())

    def _windows(self, passages: Sequence[str]) -> Iterator[Window]:
        runner = self.runner
        if runner.kind == "causal":
            readings = runner.vocabulary.encode_batch(passages)
            yield from windows.training_windows(readings, start_id(runner.vocabulary), runner.context)
            return
        for passage in passages:
            if runner.kind == "masked":
                yield from scoring.mask_words(runner, passage, self.random.getrandbits(32))[0]
            else:
                # The texts vary in length, or the rows would come to suit just one length.
                words = passage.split(" ")
                text = " ".join(words[: self.random.randint(min(3, len(words)), len(words))])
                (window,) = scoring.sentence_windows(runner, [text])
                self._texts.setdefault(tuple(window.ids), text)
                yield window
