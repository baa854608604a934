"""Running the text model inside a wrapper, on text alone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.layouts import PER_LAYER
from vocabmove.models.checkpoint.read import Checkpoint

if TYPE_CHECKING:
    from torch import Tensor


def wrapper_loader(source: Checkpoint) -> tuple[Any, dict[str, Any]]:
    """The class that loads a wrapper which writes text, and its further arguments."""
    import transformers

    if source.layout.per_layer:  # these wrappers take some ids for pictures or sound, even in plain text
        config = transformers.AutoConfig.for_model(**copy.deepcopy(source.text_config))
        names = {r"^model\.language_model": "model"}
        return transformers.AutoModelForCausalLM, {"config": config, "key_mapping": names}
    named = getattr(transformers, next(iter(source.config.get("architectures") or []), ""), None)
    is_a_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
    return named if is_a_model else transformers.AutoModelForImageTextToText, {}


def require_reads_text(network: Any, source: Checkpoint) -> None:
    import torch

    ids = torch.zeros(1, 2, dtype=torch.long, device=network.device)
    more = {"decoder_input_ids": ids} if source.kind == "seq2seq" else {}
    try:
        with torch.no_grad():
            network(input_ids=ids, attention_mask=torch.ones_like(ids), **more)
    except (TypeError, ValueError, AttributeError) as error:
        raise VocabMoveError(
            f"A {type(network).__name__} does not read text alone, so it cannot be run here ({error}). "
            'move_model can give it untrained embeddings, with method="mean".'
        ) from error


def text_stack(network: Any, kind: str) -> Any:
    """The layers that read the text: the innermost model that holds its embeddings."""
    from transformers import PreTrainedModel

    reader = network.get_encoder() if kind == "seq2seq" else network
    embedding = reader.get_input_embeddings()
    models = (module for module in reader.modules() if isinstance(module, PreTrainedModel))
    return [model for model in models if embedding in model.modules()][-1]


def by_position(states: Tensor, body: Any) -> Tensor:
    """Hidden states as texts by positions by width, where a layer passes on several streams of them."""
    if states.ndim < 4:
        return states
    return states[body.config.altup_active_idx] if hasattr(body, "altup_projections") else states.flatten(2)


class PerLayerTable:
    """Gemma's second embedding matrix, under other ids than the checkpoint's. It is too large to copy."""

    def __init__(self, network: Any, source: Checkpoint) -> None:
        self.layer = next(
            module for name, module in network.named_modules() if PER_LAYER.search(f"{name}.weight")
        )
        self.stored, self.tokens = self.layer.weight.data, len(source.vocabulary)
        del self.layer.weight
        self.layer.padding_idx = None
        self.layer.register_forward_pre_hook(self._look_up)
        network.config.get_text_config().vocab_size_per_layer_input = (
            2**62
        )  # `_look_up` does what that limit did
        self.sources: Sequence[Sequence[int]] | None = None  # each id's tokens in the checkpoint

    def _look_up(self, layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        """The layer gets a matrix of just this batch's rows, each built as it will be written."""
        import torch

        used, places = inputs[0].unique(return_inverse=True)
        rows = [self._row([id] if self.sources is None else self.sources[id]) for id in used.tolist()]
        layer.weight = torch.stack(rows)
        return places

    def _row(self, ids: Sequence[int]) -> Tensor:
        if not ids:
            return self.stored[: self.tokens].mean(0)
        return self.stored[[id if id < len(self.stored) else 0 for id in ids]].mean(0)
