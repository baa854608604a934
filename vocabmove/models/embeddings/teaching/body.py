"""The part of a network that reads tokens, run only as far up as a lesson needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    from torch import Tensor

LEAST_DEPTH = 2


class _HighEnough(Exception):
    pass


class Body:
    """A model without its head, or the encoder of an encoder-decoder.

    `layer` is the one whose hidden states are matched: a third of the way up, which teaches as well as the
    top does. A sentence encoder's product is its top layer, so there it is None.
    """

    def __init__(self, runner: Runner) -> None:
        from torch.nn import ModuleList

        self.runner, self.network = runner, runner.body
        stacks = (module for module in self.network.modules() if isinstance(module, ModuleList))
        layers: Sequence[Any] = max(stacks, key=len, default=())
        depth = max(len(layers) // 3, LEAST_DEPTH)
        self.layer = layers[depth - 1] if depth <= len(layers) and runner.kind != "sentence" else None
        self.share = 1 if self.layer is None else depth / len(layers)

    def states(self, readings: Sequence[Sequence[int]]) -> Tensor:
        """The hidden states of that layer: readings by positions by width."""
        with self.watching(stop=True) as seen, suppress(_HighEnough):
            self.network(**self.runner.inputs(readings))
        return seen[0]

    @contextmanager
    def watching(self, *, stop: bool = False) -> Iterator[list[Tensor]]:
        """A list that gets the layer's hidden states whenever the network runs."""
        import torch

        seen: list[Tensor] = []

        def keep(module: Any, inputs: Any, output: Any) -> None:
            seen.append(output if isinstance(output, torch.Tensor) else output[0])
            if stop:
                raise _HighEnough

        with (self.network if self.layer is None else self.layer).register_forward_hook(keep):
            yield seen
