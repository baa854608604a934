"""What the row methods and the checkpoint writer hand to each other."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tables:
    """A model's tensors with a vocabulary axis: one row a token, without padding rows."""

    input: np.ndarray
    output: np.ndarray | None = None  # None where the head is tied to the input, or there is no head
    bias: np.ndarray | None = None


@dataclass(frozen=True)
class Rows:
    """New tables, the method that built them, and its decisions in plain sentences."""

    tables: Tables
    method: str
    notes: tuple[str, ...] = ()
    training: dict[str, int] | None = None  # how much was really done, for the record
