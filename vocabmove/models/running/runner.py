"""Running a checkpoint with torch. Every run has a float32 copy of its own, so no user's model changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoints import record
from vocabmove.models.checkpoints.source import ModelSource, Source, open_source
from vocabmove.models.checkpoints.tables import Tables
from vocabmove.models.running.loading import LOADERS, choose_device, load_network, require_torch
from vocabmove.models.running.pooling import pooling_of
from vocabmove.models.running.windows import UNSCORED, Window, batches

if TYPE_CHECKING:
    from torch import Tensor

    Hook = Callable[[Tensor], Tensor]

LONGEST_WINDOW = 1024


def open_runner(
    model: ModelSource,
    *,
    tokenizer: VocabularySource | None = None,
    revision: str | None = None,
    device: str | None = None,
) -> Runner:
    require_torch()
    return Runner(open_source(model, tokenizer=tokenizer, revision=revision), device)


class Runner:
    """A frozen model in evaluation mode. Its `kind` is causal, masked or sentence."""

    def __init__(self, source: Source, device: str | None = None) -> None:
        if source.kind not in LOADERS:
            raise VocabMoveError(
                f"This is a {source.kind} model, and only causal, masked and sentence models can be run. "
                "Measure it on its own task."
            )
        self.source, self.vocabulary = source, source.vocabulary
        self.kind = "sentence" if source.kind == "encoder" else source.kind
        self.device = choose_device(device)
        self.network = load_network(source).to(self.device).eval().requires_grad_(False)
        self.embedding = self.network.get_input_embeddings()
        self.embedding.padding_idx = None  # it only blocks gradients, and may lie outside a new table
        self.head = None if self.kind == "sentence" else self.network.get_output_embeddings()
        self.positions = _positions(source, self.network)
        self.context = min(self.positions, LONGEST_WINDOW)
        self._pool = pooling_of(source)

    def require_kind(self, *kinds: str, job: str) -> None:
        if self.kind not in kinds:
            raise VocabMoveError(f"{job} needs a {' or '.join(kinds)} model, and this is a {self.kind} one.")

    def use(self, tables: Tables) -> None:
        """Swap in other tables."""
        from torch.nn import Parameter

        self.embedding.weight = Parameter(self.tensor(tables.input), requires_grad=False)
        if self.head is not None:
            self.head.weight = self.embedding.weight
            for name, table in (("weight", tables.output), ("bias", tables.bias)):
                if table is not None:
                    setattr(self.head, name, Parameter(self.tensor(table), requires_grad=False))

    def tensor(self, values: np.ndarray) -> Tensor:
        import torch

        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def losses(self, windows: Sequence[Window], before_head: Hook = lambda states: states) -> Tensor:
        """The loss in nats at each scored position, window after window."""
        from torch.nn.functional import cross_entropy

        logits, targets = self.logits(windows, before_head)
        return cross_entropy(logits, targets, reduction="none")

    def logits(
        self, windows: Sequence[Window], before_head: Hook = lambda states: states
    ) -> tuple[Tensor, Tensor]:
        """The logits and the targets of the scored positions. The head, which is costly, sees no others."""
        targets = self._padded([window.targets for window in windows], UNSCORED)
        scored, calls = targets != UNSCORED, []

        def select(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            calls.append(True)
            return before_head(inputs[0][scored])[None]

        assert self.head is not None
        with self.head.register_forward_pre_hook(select):
            logits = self._run([window.ids for window in windows]).logits
        return logits[0] if calls else logits[scored], targets[scored]

    def states(self, windows: Sequence[Window]) -> np.ndarray:
        """What the head reads at each scored position."""
        found = []

        def keep(states: Tensor) -> Tensor:
            found.append(states.detach().cpu().numpy())
            return states[:1]

        for batch in track(batches(windows), "Reading", unit="batch"):
            self.logits(batch, keep)
        return np.concatenate(found)

    def embed(self, readings: Sequence[Sequence[int]]) -> Tensor:
        """A unit vector for each reading, pooled as the model's own files say."""
        import torch

        states = self._run(readings).last_hidden_state
        pooled = torch.stack([self._pool(row[: len(ids)]) for row, ids in zip(states, readings, strict=True)])
        return torch.nn.functional.normalize(pooled, dim=1)

    def _run(self, readings: Sequence[Sequence[int]]) -> Any:
        ids = self._padded(readings, self.vocabulary.roles.get("pad", 0) if self.kind != "causal" else 0)
        mask = self._padded([[1] * len(reading) for reading in readings], 0)
        return self.network(input_ids=ids, attention_mask=mask)

    def _padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        import torch

        width = max(map(len, rows))
        return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.device)


def _positions(source: Source, network: Any) -> int:
    positions = getattr(network.config, "max_position_embeddings", None) or LONGEST_WINDOW
    with suppress(AttributeError, TypeError):  # RoBERTa's positions begin after its padding id
        positions -= network.base_model.embeddings.position_embeddings.padding_idx + 1
    stated = source.files.optional_json("sentence_bert_config.json") if source.kind == "sentence" else None
    return min(positions, (stated or {}).get("max_seq_length") or positions)


def open_original(runner: Runner, original: ModelSource | None) -> Runner:
    """The encoder that a moved one should agree with."""
    if original is None:
        published = record.hub_original(runner.source.files)
        if published is None:
            raise VocabMoveError(
                "A sentence encoder is judged by its agreement with the model that it was moved from. "
                "Pass that model as original=."
            )
        teacher = open_runner(published.name, revision=published.revision, device=runner.device)
    else:
        teacher = open_runner(original, device=runner.device)
    require_alike(teacher.kind, runner)
    return teacher


def require_alike(kind: str, other: Runner) -> None:
    if kind != other.kind:
        raise VocabMoveError(f"A {other.kind} model cannot be compared with a {kind} one.")
