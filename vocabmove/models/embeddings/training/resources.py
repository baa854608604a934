"""What a training run will need, so that one which cannot finish is refused before it starts."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.runtime.load import can_run, choose_device, choose_dtype

if TYPE_CHECKING:
    import torch

MOST_MINUTES = 60  # that a run may take unasked
EFFICIENCY = 0.5  # of a model's layers, against one large matrix product
MATRIX_COPIES = 6  # of the embedding matrix that a run holds at once
UNTRAINED = 'pass method="mean" for untrained embeddings, which a model often misreads'


def require_resources(checkpoint: Checkpoint, passes: float, config: TrainingConfig) -> None:
    """`passes` is the length of the run, in forward passes of one token."""
    parameters = sum(math.prod(tensor.shape) for tensor in checkpoint.stored.values())
    matrix = math.prod(checkpoint.stored[checkpoint.layout.inputs[0]].shape)
    needed = 4 * (1.1 * parameters + MATRIX_COPIES * matrix)
    if not can_run():
        raise VocabMoveError(
            f"Training the new embeddings needs torch, and about {needed / 1e9:.1f} GB of memory. Install "
            f'the `models` extra (pip install "vocabmove[models]"), or {UNTRAINED}.'
        )
    chosen = choose_device(config.device)
    dtype = choose_dtype(checkpoint, config.dtype, chosen)
    needed *= dtype.itemsize / 4
    if needed > (free := free_memory(chosen)):
        raise VocabMoveError(
            f"Training the new embeddings needs about {needed / 1e9:.1f} GB, and {chosen} has "
            f"{free / 1e9:.1f} GB free. Try dtype='bfloat16' or another device=, or {UNTRAINED}."
        )
    if (
        config.minutes is None
        and (expected := 2 * parameters * passes / flops(chosen, dtype) / 60) > MOST_MINUTES
    ):
        raise VocabMoveError(
            f"Training the new embeddings would take about {expected:,.0f} minutes on {chosen}. To go on, "
            f"give the time that you can spare as minutes=, use a GPU, or {UNTRAINED}."
        )


def free_memory(device: torch.device) -> int:
    import psutil
    import torch

    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def flops(device: torch.device, dtype: torch.dtype) -> float:
    """About how many operations a second a model gets from the device."""
    import torch

    size = 512 if device.type == "cpu" else 4096
    square, seconds = torch.ones(size, size, dtype=dtype, device=device), []
    for _ in range(5):
        began = time.perf_counter()
        (square @ square)[0, 0].item()  # waits for a GPU to finish
        seconds.append(time.perf_counter() - began)
    return EFFICIENCY * 2 * size**3 / min(seconds)
