"""Keeping a model's weights in 16 bits on a CPU that has no 16-bit arithmetic.

There a bfloat16 matrix product is 10 to 40 times slower than a float32 one. So each block of a weight is
upcast just before it is used, which is about as fast as float32 and gives the same numbers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

BLOCK_VALUES = 2**20  # of a weight at a time, so that the upcast copy stays in the cache
LEAST_PACKED = 2**16  # smaller tensors, such as attention's row sums, need their precision


def compute_in_float32(model: Any) -> None:
    """Only the weights of linear and embedding layers stay as they are."""
    from torch import nn

    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = MethodType(_linear, module)
        elif isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _, inputs, rows: rows.float())
        else:
            for values in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                values.data = values.data.float() if values.is_floating_point() else values.data


@contextmanager
def saving_activations_in_bfloat16() -> Iterator[None]:
    """For the backward pass, as a model that computes in 16 bits would."""
    import torch

    def pack(values: Any) -> tuple[Any, Any]:
        is_large = values.dtype == torch.float32 and values.numel() >= LEAST_PACKED
        return values.detach().bfloat16() if is_large else values.detach(), values.dtype

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed[0].to(packed[1])):
        yield


def _linear(module: Any, inputs: Any) -> Any:
    outputs = _product().apply(inputs.float(), module.weight)
    return outputs if module.bias is None else outputs + module.bias.float()


@cache
def _product() -> Any:
    import torch

    class Product(torch.autograd.Function):
        """Autograd by itself would keep every upcast block for the backward pass."""

        @staticmethod
        def forward(context: Any, inputs: Any, weight: Any) -> Any:
            context.blocks = weight.split(max(BLOCK_VALUES // weight.shape[1], 1))
            return torch.cat([inputs @ block.float().T for block in context.blocks], dim=-1)

        @staticmethod
        def backward(context: Any, gradient: Any) -> tuple[Any, None]:
            parts = gradient.flatten(0, -2).split(len(context.blocks[0]), dim=1)
            total = gradient.new_zeros(len(parts[0]), context.blocks[0].shape[1])
            for part, block in zip(parts, context.blocks, strict=True):
                total.addmm_(part, block.float())
            return total.view(*gradient.shape[:-1], total.shape[1]), None

    return Product
