"""A low-rank change (LoRA) to each linear layer of the body. It is merged when the folder is written."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from vocabmove.models.checkpoint.embeddings import LowRank
from vocabmove.models.checkpoint.weights import FLOATS
from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor

Factors = Mapping[str, tuple["Tensor", "Tensor"]]  # as in `LowRank`, by the name of the stored weight

RANK = 32
# Adam's steps: for the factor that reads a layer's input, and for the one that writes its output.
# While the first is still random, whatever the second learns disturbs every token. So the first is quick.
READ_RATE, WRITE_RATE = 0.08, 3.3e-5
SAMPLE = np.s_[::7, ::61]  # of a weight: enough to recognise it, and to measure its spread

_layers: WeakKeyDictionary[Runner, dict[str, Any]] = WeakKeyDictionary()


class BodyChange:
    """The factors are scaled by each weight's own spread, so that one step size suits every model."""

    def __init__(self, runner: Runner, seed: int) -> None:
        random, self.runner = np.random.default_rng(seed), runner
        self._reads, self._writes, self._gains = {}, {}, {}
        for name, layer in linear_layers(runner).items():
            outputs, inputs = layer.weight.shape[:: -1 if _is_transposed(layer) else 1]
            self._reads[name] = runner.tensor(random.standard_normal((RANK, inputs))).requires_grad_()
            self._writes[name] = runner.tensor(np.zeros((outputs, RANK))).requires_grad_()
            self._gains[name] = float(layer.weight[SAMPLE].float().square().mean().sqrt())

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self._reads.values()), "lr": rate * READ_RATE},
            {"params": list(self._writes.values()), "lr": rate * WRITE_RATE},
        ]

    def factors(self) -> Factors:
        found = {}
        for name, layer in linear_layers(self.runner).items():
            write, read = self._gains[name] * self._writes[name], self._reads[name]
            found[name] = (read.T, write.T) if _is_transposed(layer) else (write, read)
        return found

    def stored(self) -> dict[str, LowRank]:
        return {
            name: LowRank(*(factor.detach().cpu().numpy().copy() for factor in pair))
            for name, pair in self.factors().items()
        }


@contextmanager
def applied(runner: Runner, factors: Factors) -> Iterator[None]:
    """The weights themselves never change, so outside this the network is still the teacher."""

    def add(left: Tensor, right: Tensor, layer: Any, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        read, write = (left, right) if _is_transposed(layer) else (right.T, left.T)
        hidden = inputs[0].flatten(0, -2).to(outputs.dtype) @ read.to(outputs.dtype)
        return outputs.flatten(0, -2).addmm(hidden, write.to(outputs.dtype)).view(outputs.shape)

    with ExitStack() as undo:
        for name, pair in factors.items():
            undo.enter_context(linear_layers(runner)[name].register_forward_hook(partial(add, *pair)))
        yield


def linear_layers(runner: Runner) -> dict[str, Any]:
    """Those of the body's blocks, by the name of the stored weight. Quantised ones are left out.

    transformers renames and rearranges tensors as it loads them, so each is recognised by its values too.
    """
    import torch

    if runner not in _layers:
        _layers[runner] = found = {}
        for path, layer in runner.body.named_modules():
            in_a_block = re.search(r"\.\d+\..+", f".{path}")
            if not in_a_block or not (isinstance(layer, torch.nn.Linear) or _is_transposed(layer)):
                continue
            names = [
                name
                for name, stored in runner.source.stored.items()
                if name.endswith(f"{in_a_block[0]}.weight") and stored.dtype in FLOATS
                if stored.shape == layer.weight.shape
                if runner.tensor(stored.read()[SAMPLE]).to(layer.weight.dtype).equal(layer.weight[SAMPLE])
            ]
            if len(names) == 1:
                found[names[0]] = layer
    return _layers[runner]


def _is_transposed(layer: Any) -> bool:
    """GPT-2 stores its weights with the input first."""
    return type(layer).__name__ == "Conv1D"
