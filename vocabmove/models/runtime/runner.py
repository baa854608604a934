"""Running a checkpoint with torch. Every run has a copy of its own, so no user's model changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import VocabularySource
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.architecture import PREDICTS_TOKENS
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.runtime.load import choose_device, choose_dtype, load_network, require_torch, task_of
from vocabmove.models.runtime.pooling import pooling_of
from vocabmove.models.runtime.windows import UNSCORED, Scored, batches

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
    dtype: str | None = None,
) -> Runner:
    require_torch()
    return Runner(open_checkpoint(model, tokenizer=tokenizer, revision=revision), device, dtype)


class Runner:
    """A frozen model in evaluation mode.

    Its `kind` is causal, masked, sentence, classification or seq2seq, and a classifier has a `task` too.
    `body` is the stack of layers that reads the text, which in an encoder-decoder is the encoder.
    `embedding` is the body's embedding layer, and `head` the LM head of a model that predicts tokens.
    Whatever its `dtype`, it returns float32.
    """

    def __init__(self, source: Checkpoint, device: str | None = None, dtype: str | None = None) -> None:
        self.source, self.vocabulary = source, source.vocabulary
        self.kind = runtime_kind(source)
        self.task = task_of(source)
        self.device = choose_device(device)
        self.dtype = choose_dtype(source, dtype, self.device)
        self.network = load_network(source, self.device, self.dtype)
        self.body = _body(self.network)
        self.embedding = self.body.get_input_embeddings()
        self.head = self.network.get_output_embeddings() if self.kind in PREDICTS_TOKENS else None
        self.size = len(self.vocabulary)  # of the embeddings in use, without padding rows
        self.positions = _positions(source, self.network)
        self.context = min(self.positions, LONGEST_WINDOW)
        self.pool = pooling_of(source)

    @property
    def decoder_start(self) -> int:
        return int(self.network.generation_config.decoder_start_token_id)

    @cached_property
    def distillation_layer(self) -> Any:
        """The layer whose hidden states training matches: a third of the way up.

        That does as well as the top. A sentence encoder's product is its top layer, so there it is the body.
        """
        from torch.nn import ModuleList

        stacks = (module for module in self.body.modules() if isinstance(module, ModuleList))
        layers: Sequence[Any] = max(stacks, key=len, default=())
        depth = max(len(layers) // 3, 2)
        return layers[depth - 1] if depth <= len(layers) and self.kind != "sentence" else self.body

    def require_kind(self, *kinds: str, job: str) -> None:
        if self.kind not in kinds:
            raise VocabMoveError(f"{job} needs a {' or '.join(kinds)} model, and this is a {self.kind} one.")

    def embedding_layers(self) -> list[Any]:
        """A decoder has a layer of its own for the same matrix."""
        modules = (module for module in self.network.modules() if module is not self.head)
        return [module for module in modules if getattr(module, "weight", None) is self.embedding.weight]

    def use(self, embeddings: Embeddings) -> None:
        """Swap in other embeddings."""
        import torch

        def frozen(values: np.ndarray) -> Tensor:
            found = torch.empty(values.shape, dtype=self.dtype, device=self.device)
            for at in range(0, len(values), 4096):  # in parts, since NumPy's bfloat16 must pass as float32
                found[at : at + 4096] = self.tensor(values[at : at + 4096])
            return torch.nn.Parameter(found, requires_grad=False)

        self.size, weight = len(embeddings.input), frozen(embeddings.input)
        for layer in self.embedding_layers():
            layer.weight, layer.padding_idx = weight, None  # it may lie outside the new matrix
        if self.head is None:
            return
        self.head.weight = weight if embeddings.output is None else frozen(embeddings.output)
        if hasattr(self.network, "final_logits_bias"):
            bias = np.zeros(self.size) if embeddings.bias is None else embeddings.bias
            self.network.final_logits_bias = frozen(bias).data[None]
        elif embeddings.bias is not None:
            self.head.bias = frozen(embeddings.bias)

    def tensor(self, values: np.ndarray) -> Tensor:
        import torch

        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def losses(self, windows: Sequence[Scored]) -> Tensor:
        """The loss in nats at each scored position, window after window."""
        from torch.nn.functional import cross_entropy

        return cross_entropy(*self.logits(windows), reduction="none")

    def logits(
        self, windows: Sequence[Scored], before_head: Hook = lambda states: states
    ) -> tuple[Tensor, Tensor]:
        """The logits and the targets of the scored positions. The head, which is costly, sees no others."""
        targets = self.padded([window.targets for window in windows], UNSCORED)
        scored, calls = targets != UNSCORED, []

        def select(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            calls.append(True)
            return before_head(inputs[0][scored])[None]

        inputs = self.inputs([window.ids for window in windows])
        if self.kind == "seq2seq":
            sources = [window.encoder_ids or [] for window in windows]
            inputs = self.inputs(sources) | {"decoder_input_ids": inputs["input_ids"]}
        assert self.head is not None
        with self.head.register_forward_pre_hook(select):
            logits = self.network(**inputs).logits
        return (logits[0] if calls else logits[scored]).float(), targets[scored]

    def states(self, windows: Sequence[Scored]) -> np.ndarray:
        """What the head reads at each scored position."""
        found = []

        def keep(states: Tensor) -> Tensor:
            found.append(states.detach().float().cpu().numpy())
            return states[:1]

        for batch in batches(windows):
            self.logits(batch, keep)
        return np.concatenate(found)

    def hidden_states(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """Those of the distillation layer, as texts by positions by width. No layer above it is run."""
        seen: list[Tensor] = []
        with self.watching(seen, stop=True), suppress(_Stop):
            self.body(**self.inputs(texts))
        return seen[0]

    @contextmanager
    def watching(self, seen: list[Tensor], *, stop: bool = False) -> Iterator[None]:
        """`seen` gets the distillation layer's hidden states whenever the network runs."""

        def keep(_: Any, inputs: Any, output: Any) -> None:
            seen.append((output if hasattr(output, "shape") else output[0]).float())
            if stop:
                raise _Stop

        with self.distillation_layer.register_forward_hook(keep):
            yield

    def embed(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """A unit vector for each text, pooled as the model's own files say."""
        import torch

        states = self.body(**self.inputs(texts)).last_hidden_state.float()
        pooled = torch.stack([self.pool(row[: len(ids)]) for row, ids in zip(states, texts, strict=True)])
        return torch.nn.functional.normalize(pooled, dim=1)

    def inputs(self, texts: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        """The ids, padded on the right, and their mask: the arguments of `network` or of `body`."""
        ids = self.padded(texts, self.vocabulary.roles.get("pad", 0) if self.kind != "causal" else 0)
        mask = self.padded([[1] * len(ids) for ids in texts], 0)
        return {"input_ids": ids, "attention_mask": mask}

    def padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        import torch

        width = max(map(len, rows))
        return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.device)


class _Stop(Exception):
    pass


def runtime_kind(source: Checkpoint) -> str:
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
    where = {"device": runner.device, "dtype": runner.dtype}
    if original is None:
        published = record.hub_original(runner.source.files)
        if published is None:
            raise VocabMoveError(
                "A sentence encoder is judged by its agreement with the model that it was moved from. "
                "Pass that model as original=."
            )
        teacher = open_runner(published.name, revision=published.revision, **where)
    else:
        teacher = open_runner(original, **where)
    require_alike(teacher.kind, runner)
    return teacher


def require_alike(kind: str, other: Runner) -> None:
    if kind != other.kind:
        raise VocabMoveError(f"A {other.kind} model cannot be compared with a {kind} one.")
