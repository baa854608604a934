"""What the embedding methods and the checkpoint writer hand to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class LowRank(NamedTuple):
    """`left @ right` is added to a stored weight."""

    left: np.ndarray
    right: np.ndarray


@dataclass(frozen=True)
class Embeddings:
    """A model's tensors with a vocabulary axis: one row a token, without padding rows."""

    input: np.ndarray
    output: np.ndarray | None = None  # None where the head is tied to the input, or there is no head
    bias: np.ndarray | None = None
    body: Mapping[str, LowRank] = field(default_factory=dict)  # what training changed besides, by tensor
    # Where the ids are not the checkpoint's: each one's tokens there, for a second matrix to follow.
    sources: Sequence[Sequence[int]] | None = None
