"""Running a checkpoint with torch. Every run has a copy of its own, so no user's model changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.architecture import PREDICTS_TOKENS
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.runtime.load import (
    choose_device,
    choose_dtype,
    is_large,
    load_network,
    load_sentence_transformer,
    require_torch,
    task_of,
    upcasts,
    within_memory,
)
from vocabmove.models.runtime.precision import compute_in_float32
from vocabmove.models.runtime.windows import UNSCORED, Scored, Window, batches
from vocabmove.models.runtime.wrappers import PerLayerTable, by_position, text_stack

if TYPE_CHECKING:
    from torch import Tensor

    Hook = Callable[[Tensor], Tensor]

LONGEST_WINDOW = 1024
LOGITS_AT_ONCE = 2**25  # 134 MB in float32
NO_LIMIT = 10**9  # a tokenizer with no limit on length states a huge one


def open_runner(model: ModelSource, *, device: str | None = None, dtype: str | None = None) -> Runner:
    require_torch()
    return Runner(open_checkpoint(model), device, dtype)


class Runner:
    """A frozen model in evaluation mode.

    Its `kind` is causal, masked, sentence, classification or seq2seq, and a classifier has a `task` too.
    `body` is the stack of layers that reads the text, which in an encoder-decoder is the encoder.
    `embedding` is the body's embedding layer, and `head` the LM head of a model that predicts tokens.
    An encoder or cross-encoder of sentence-transformers is run by that library, as `sentence_transformer`.
    Whatever its `dtype`, it returns float32. If it `saves_memory`, training gives it smaller batches.

    Of its lengths in tokens, `positions` is the most that it can read, `max_length` is where its users
    truncate a text, and `context` is the size of the windows that a longer text is cut into.
    """

    def __init__(self, source: Checkpoint, device: str | None = None, dtype: str | None = None) -> None:
        self.source, self.vocabulary = source, source.vocabulary
        self.kind = runtime_kind(source)
        self.task = task_of(source)
        self.device = choose_device(device)
        self.dtype = choose_dtype(source, dtype, self.device)
        has_modules = "modules.json" in source.companions and self.task in (None, "sequence")
        model = (load_sentence_transformer if has_modules else load_network)(source, self.dtype, self.device)
        with within_memory():
            model.to(self.device).eval().requires_grad_(False)
        self.upcasts = upcasts(source, self.dtype, self.device)
        self.saves_memory = self.device.type == "cpu" and is_large(source)
        if self.upcasts:
            compute_in_float32(model)
        self.sentence_transformer: Any = model if has_modules else None
        self.network = model.transformers_model if has_modules else model
        self.body = text_stack(self.network, self.kind) if source.is_wrapper else _body(self.network)
        self.per_layer = PerLayerTable(self.network, source) if source.layout.per_layer else None
        self.embedding = self.body.get_input_embeddings()
        self.head = self.network.get_output_embeddings() if self.kind in PREDICTS_TOKENS else None
        self.size = len(self.vocabulary)  # of the embeddings in use, without padding rows
        stated = self.vocabulary.backend.settings.get("model_max_length")
        limits = [_positions(self.network), model.max_seq_length if has_modules else stated]
        known = [int(limit) for limit in limits if limit and limit < NO_LIMIT]
        self.positions = limits[0] or LONGEST_WINDOW
        self.max_length = min(known, default=LONGEST_WINDOW)
        self.context = min(self.max_length if has_modules else self.positions, LONGEST_WINDOW)
        if has_modules and known:
            model.max_seq_length = self.max_length

    def set_window(self, window: int) -> None:
        """Read at most so many tokens at once."""
        if window > self.positions:
            raise VocabMoveError(f"window={window} is more than this model's {self.positions} positions.")
        self.context = self.max_length = window
        if self.sentence_transformer:
            self.sentence_transformer.max_seq_length = window

    @property
    def decoder_start(self) -> int:
        stated = self.network.generation_config
        return int(
            stated.bos_token_id if stated.decoder_start_token_id is None else stated.decoder_start_token_id
        )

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
        """Swap in other embeddings. They are not copied if they have the runner's dtype and device."""
        import torch

        def frozen(values: np.ndarray) -> Tensor:
            # As bytes, since torch does not take NumPy's bfloat16.
            raw = torch.from_numpy(np.ascontiguousarray(values).view(np.uint8))
            found = raw.view(getattr(torch, values.dtype.name)).to(self.device, self.dtype)
            return torch.nn.Parameter(found, requires_grad=False)

        self.embedding.weight.data = self.embedding.weight.new_empty(0)  # so that both are never held
        self.size, weight = len(embeddings.input), frozen(embeddings.input)
        for layer in self.embedding_layers():
            layer.weight, layer.padding_idx = weight, None  # it may lie outside the new matrix
        if self.per_layer:
            self.per_layer.sources = embeddings.sources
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
        import torch

        targets = self.padded([[id for window in windows for id in window.targets if id != UNSCORED]], 0)[0]
        found = []
        for logits in self.logit_chunks(windows):
            found.append(torch.nn.functional.cross_entropy(logits, targets[: len(logits)], reduction="none"))
            targets = targets[len(logits) :]
        return torch.cat(found)

    def logit_chunks(self, windows: Sequence[Scored]) -> Iterator[Tensor]:
        """The logits of the scored positions, a few positions at a time."""
        waiting: list[Tensor] = []

        def next_chunk(states: Tensor) -> Tensor:
            if not waiting:
                waiting.extend(states.split(max(LOGITS_AT_ONCE // self.size, 1)))
            return waiting.pop(0)

        yield self.logits(windows, next_chunk)[0]
        # A network may scale or cap what its head returns, so each later chunk goes through it too,
        # in place of the states of a one-token text.
        token = windows[0].ids[:1]
        while waiting:
            yield self.logits([Window(token, token, token)], next_chunk)[0]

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

    def logits_by(self, windows: Sequence[Scored], head: Hook) -> Tensor:
        """The logits with `head` in place of the LM head. Any scaling or capping by the network applies."""
        read: list[Tensor] = []

        def keep(states: Tensor) -> Tensor:
            read.append(states.float())
            return states[:0]

        def replace(*_: Any) -> Tensor:
            logits = head(read[0])[None]
            if (bias := getattr(self.network, "final_logits_bias", None)) is not None:
                undo.callback(setattr, self.network, "final_logits_bias", bias)
                self.network.final_logits_bias = bias.new_zeros(1)  # `head_rows` includes it
            return logits

        assert self.head is not None
        with ExitStack() as undo, self.head.register_forward_hook(replace):
            return self.logits(windows, keep)[0]

    def head_rows(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The LM head's weights and biases for these tokens."""
        assert self.head is not None
        weight = self.head.weight[ids].float()
        bias = getattr(self.network, "final_logits_bias", self.head.bias)
        return weight, weight.new_zeros(len(ids)) if bias is None else bias.flatten()[ids].float()

    def raw_logit_chunks(self, states: Tensor) -> Iterator[Tensor]:
        """What the LM head returns for these states, a few at a time. No hook on it is run."""
        assert self.head is not None
        for block in states.detach().split(max(LOGITS_AT_ONCE // 4 // self.size, 1)):
            yield self.head.forward(block if self.upcasts else block.to(self.dtype)).float()

    def states(self, windows: Sequence[Scored]) -> Tensor:
        """What the head reads at each scored position."""
        import torch

        found = []

        def keep(states: Tensor) -> Tensor:
            found.append(states.float())
            return states[:0]

        with torch.no_grad():
            for batch in batches(windows):
                self.logits(batch, keep)
        return torch.cat(found)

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
            seen.append(by_position(output if hasattr(output, "shape") else output[0], self.body).float())
            if stop:
                raise _Stop

        with self.distillation_layer.register_forward_hook(keep):
            yield

    def embed(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """A unit vector for each text. Unlike sentence-transformers' `encode`, it passes gradients."""
        import torch

        inputs: dict[str, Any] = self.inputs(texts)
        if self.sentence_transformer:
            # Some poolings leave the prompt out. Its last token may have joined the text's first.
            if (prompt := self._prompt_ids) and all(ids[: len(prompt) - 1] == prompt[:-1] for ids in texts):
                inputs["prompt_length"] = len(prompt)
            vectors = self.sentence_transformer(inputs)["sentence_embedding"]
            vectors = vectors[:, : self.sentence_transformer.truncate_dim].float()
        else:
            states = self.body(**inputs).last_hidden_state.float()
            vectors = torch.stack(
                [self.pool(row[: len(ids)]) for row, ids in zip(states, texts, strict=True)]
            )
        return torch.nn.functional.normalize(vectors, dim=1)

    def pool(self, states: Tensor) -> Tensor:
        """One text's vector from its top hidden states, by the model's own modules or else by the mean."""
        if not (model := self.sentence_transformer):
            return states.mean(0)
        features = {"token_embeddings": states[None].to(self.dtype)}
        for module in list(model)[1:]:
            features = module(features)
        return features["sentence_embedding"][0, : model.truncate_dim].float()

    def preprocess(self, text: str | Sequence[str]) -> dict[str, Any]:
        """What sentence-transformers makes of a text or a pair, after the model's default prompt."""
        model = self.sentence_transformer
        return model.preprocess([text], prompt=model.prompts.get(model.default_prompt_name))

    @cached_property
    def _prompt_ids(self) -> list[int]:
        features = self.preprocess("")
        return features["input_ids"][0, : features.get("prompt_length", 0)].tolist()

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


def _positions(network: Any) -> int | None:
    """None for a model whose positions are relative, and have no limit."""
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 0
    with suppress(AttributeError, TypeError):  # RoBERTa's positions begin after its padding id
        positions -= network.base_model.embeddings.position_embeddings.padding_idx + 1
    return positions if positions > 0 else None


def original_of(source: Checkpoint, original: ModelSource | None) -> Checkpoint:
    """The encoder that a moved one should agree with: `original`, or else the one in its record."""
    if original is not None:
        return open_checkpoint(original)
    published = record.hub_original(source.files)
    if published is None:
        raise VocabMoveError(
            "A sentence encoder is judged by its agreement with the model that it was moved from. "
            "Pass that model as original=."
        )
    return open_checkpoint(published.name, revision=published.revision)


def open_original(runner: Runner, original: ModelSource | None) -> Runner:
    source = original_of(runner.source, original)
    if (kind := runtime_kind(source)) != runner.kind:
        raise VocabMoveError(f"A {runner.kind} model cannot be compared with a {kind} one.")
    return Runner(source, runner.device, runner.dtype)
