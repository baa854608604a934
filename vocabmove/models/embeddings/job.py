"""What the row methods draw on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource
from vocabmove.models.embeddings.change import Change
from vocabmove.models.runtime.passages import sample
from vocabmove.trainers.token_counts import count_ids

# With fewer tokens, counts say less than the mean of a token's pieces does.
TOKENS_PER_BUILT_ROW = 4
LEAST_TOKENS_FOR_A_HEAD = 4_096


@dataclass
class Job:
    """A model, a move and the user's options. The corpus is read only if a method asks for it."""

    source: Checkpoint
    move: Move
    corpus: Iterable[str] | None
    donor: ModelSource | None = None
    keep_tied: bool = False
    freeze_old: bool = False
    minutes: float | None = None
    device: str | None = None
    seed: int = 0

    @cached_property
    def old(self) -> Embeddings:
        return self.source.embeddings()

    @cached_property
    def mean(self) -> Embeddings:
        return each_table(self.old, self.move.apply)

    @cached_property
    def change(self) -> Change:
        return Change(self.move)

    @cached_property
    def passages(self) -> list[str]:
        if self.corpus is None:
            raise VocabMoveError('This method needs corpus=, the texts to count. Without any, use "mean".')
        return sample(self.corpus)

    @cached_property
    def readings(self) -> list[list[int]]:
        return self.move.new.encode_batch(self.passages)

    @cached_property
    def counts(self) -> np.ndarray:
        return count_ids(self.readings, len(self.move.new))

    @property
    def tokens(self) -> int:
        return 0 if self.corpus is None else int(self.counts.sum())

    @property
    def can_count(self) -> bool:
        return self.tokens >= max(TOKENS_PER_BUILT_ROW * len(self.change.taught), 1)

    @property
    def can_teach_head(self) -> bool:
        return self.can_count and self.tokens >= LEAST_TOKENS_FOR_A_HEAD

    @cached_property
    def why_no_own_head(self) -> str | None:
        if self.source.kind != "causal":
            return f"this is a {self.source.kind} model, not a causal one"
        if self.source.tied and self.keep_tied:
            return "keep_tied=True forbids output rows of their own"
        if self.source.tied and not self.source.can_untie:
            return "this model's head cannot be untied"
        return None

    @property
    def wants_own_head(self) -> bool:
        """A small extension leaves every old row alone, and so a tied head stays tied."""
        return not self.why_no_own_head and (self.change.replaces or not self.change.is_small)


def each_table(tables: Embeddings, build: Callable[[np.ndarray], np.ndarray]) -> Embeddings:
    output, bias = (None if table is None else build(table) for table in (tables.output, tables.bias))
    return Embeddings(build(tables.input), output, bias)


@dataclass(frozen=True)
class Rows:
    """New tables, the method that built them, and its decisions in plain sentences."""

    tables: Embeddings
    method: str
    notes: tuple[str, ...] = ()
    training: dict[str, int] | None = None  # how much was really done, for the record
