"""Running a checkpoint with torch. Every run has a float32 copy of its own, so no user's model changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.runtime.load import choose_device, load_network, require_torch, task_of
from vocabmove.models.runtime.pooling import pooling_of
from vocabmove.models.runtime.windows import UNSCORED, Window, batches

if TYPE_CHECKING:
    from torch import Tensor

    Hook = Callable[[Tensor], Tensor]

LONGEST_WINDOW = 1024
PREDICT_TOKENS = ("causal", "masked", "seq2seq")


def open_runner(
    model: ModelSource,
    *,
    tokenizer: VocabularySource | None = None,
    revision: str | None = None,
    device: str | None = None,
) -> Runner:
    require_torch()
    return Runner(open_checkpoint(model, tokenizer=tokenizer, revision=revision), device)


class Runner:
    """A frozen model in evaluation mode.

    Its `kind` is causal, masked, sentence, classification or seq2seq, and a classifier has a `task` too.
    `body` is the stack of layers that reads the text, which in an encoder-decoder is the encoder.
    `embedding` is the body's input table, and `head` the output table of a model that predicts tokens.
    """

    def __init__(self, source: Checkpoint, device: str | None = None) -> None:
        self.source, self.vocabulary = source, source.vocabulary
        self.kind = kind_of(source)
        self.task = task_of(source)
        self.device = choose_device(device)
        self.network = load_network(source).to(self.device).eval().requires_grad_(False)
        self.body = _body(self.network)
        self.embedding = self.body.get_input_embeddings()
        self.embedding.padding_idx = None  # it only blocks gradients, and may lie outside a new table
        self.head = self.network.get_output_embeddings() if self.kind in PREDICT_TOKENS else None
        self.positions = _positions(source, self.network)
        self.context = min(self.positions, LONGEST_WINDOW)
        self._pool = pooling_of(source)

    def require_kind(self, *kinds: str, job: str) -> None:
        if self.kind not in kinds:
            raise VocabMoveError(f"{job} needs a {' or '.join(kinds)} model, and this is a {self.kind} one.")

    def use(self, tables: Embeddings) -> None:
        """Swap in other tables."""
        from torch.nn import Parameter

        def frozen(table: np.ndarray) -> Parameter:
            return Parameter(self.tensor(table), requires_grad=False)

        old, new = self.embedding.weight, frozen(tables.input)
        for module in self.network.modules():  # a decoder has a module of its own for the same table
            if module is self.embedding or getattr(module, "weight", None) is old:
                module.weight, module.padding_idx = new, None
        if self.head is None:
            return
        self.head.weight = new if tables.output is None else frozen(tables.output)
        if hasattr(self.network, "final_logits_bias"):
            bias = np.zeros(len(new)) if tables.bias is None else tables.bias
            self.network.final_logits_bias = self.tensor(bias)[None]
        elif tables.bias is not None:
            self.head.bias = frozen(tables.bias)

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
        targets = self.padded([window.targets for window in windows], UNSCORED)
        scored, calls = targets != UNSCORED, []

        def select(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            calls.append(True)
            return before_head(inputs[0][scored])[None]

        assert self.head is not None
        with self.head.register_forward_pre_hook(select):
            logits = self.network(**self.inputs([window.ids for window in windows])).logits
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

        states = self.body(**self.inputs(readings)).last_hidden_state
        pooled = torch.stack([self._pool(row[: len(ids)]) for row, ids in zip(states, readings, strict=True)])
        return torch.nn.functional.normalize(pooled, dim=1)

    def inputs(self, readings: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        """The ids, padded on the right, and their mask: the arguments of `network` or of `body`."""
        ids = self.padded(readings, self.vocabulary.roles.get("pad", 0) if self.kind != "causal" else 0)
        mask = self.padded([[1] * len(reading) for reading in readings], 0)
        return {"input_ids": ids, "attention_mask": mask}

    def padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        import torch

        width = max(map(len, rows))
        return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.device)


def kind_of(source: Checkpoint) -> str:
    """An encoder with no head is run as a sentence encoder."""
    return "sentence" if source.kind == "encoder" else source.kind


def _body(network: Any) -> Any:
    base = network.base_model
    return base.encoder if hasattr(base, "encoder") and not hasattr(base, "embeddings") else base


def _positions(source: Checkpoint, network: Any) -> int:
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
