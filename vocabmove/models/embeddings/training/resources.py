"""What a training run will need, so that one which cannot finish is refused before it starts."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import STEP_TOKENS
from vocabmove.models.runtime.load import can_run, choose_device, choose_dtype, upcasts

if TYPE_CHECKING:
    import torch

MOST_MINUTES = 60  # that a run may take unasked
EFFICIENCY = 0.75  # of a model's layers, against one large matrix product
LAUNCH_SECONDS = 3e-5  # of Python for each weight in a pass, as timed on a CPU with layers of no size
HOST_COPIES, DEVICE_COPIES = 5, 2  # of the embedding matrix that a run holds, beside the model's own
ACTIVATIONS = 640  # for a step's backward pass: so many values for each row of each weight in the body
UNTRAINED = 'pass method="mean" for untrained embeddings, which a model often misreads'


def training_memory(checkpoint: Checkpoint, itemsize: int, *, on_cpu: bool) -> float:
    """In bytes on the device, for weights of `itemsize` bytes each."""
    height, width = checkpoint.stored[checkpoint.layout.inputs[0]].shape
    parameters = _parameters(checkpoint)
    activations = ACTIVATIONS * (parameters - height * width * (1 + bool(checkpoint.layout.outputs))) / width
    return itemsize * (parameters + activations + (HOST_COPIES if on_cpu else DEVICE_COPIES) * height * width)


def require_resources(checkpoint: Checkpoint, config: TrainingConfig) -> None:
    if not can_run():
        needed = training_memory(checkpoint, 4, on_cpu=True)
        raise VocabMoveError(
            f"Training the new embeddings needs torch, and about {needed / 1e9:.1f} GB of memory. Install "
            f'the `models` extra (pip install "vocabmove[models]"), or {UNTRAINED}.'
        )
    device = choose_device(config.device)
    itemsize = choose_dtype(checkpoint, config.dtype, device).itemsize
    needed = training_memory(checkpoint, itemsize, on_cpu=device.type == "cpu")
    if needed > (free := free_memory(device)):
        raise VocabMoveError(
            f"Training the new embeddings needs about {needed / 1e9:.1f} GB, and {device} has "
            f"{free / 1e9:.1f} GB free. Try dtype='bfloat16' or another device=, or {UNTRAINED}."
        )


def passes_a_minute(checkpoint: Checkpoint, config: TrainingConfig) -> float:
    """About how many forward passes of one token the device makes. A fast GPU mostly waits for Python."""
    import torch

    device = choose_device(config.device)
    dtype = choose_dtype(checkpoint, config.dtype, device)
    dtype = torch.float32 if upcasts(checkpoint, dtype, device) else dtype
    arithmetic = 2 * _parameters(checkpoint) / flops(device, dtype)
    launching = LAUNCH_SECONDS * len(checkpoint.stored) / STEP_TOKENS * (device.type != "cpu")
    return 60 / max(arithmetic, launching)


def require_time(minutes: float, config: TrainingConfig) -> None:
    if config.minutes is None and minutes > MOST_MINUTES:
        raise VocabMoveError(
            f"Training the new embeddings would take about {minutes:,.0f} minutes on "
            f"{choose_device(config.device)}. To go on, give the time that you can spare as minutes=, "
            f"use a GPU, or {UNTRAINED}."
        )


def _parameters(checkpoint: Checkpoint) -> int:
    return sum(math.prod(tensor.shape) for tensor in checkpoint.stored.values())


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
