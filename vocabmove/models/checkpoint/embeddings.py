"""What the embedding methods and the checkpoint writer hand to each other."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Embeddings:
    """A model's tensors with a vocabulary axis: one row a token, without padding rows."""

    input: np.ndarray
    output: np.ndarray | None = None  # None where the head is tied to the input, or there is no head
    bias: np.ndarray | None = None
