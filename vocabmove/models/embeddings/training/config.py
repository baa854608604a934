"""The user's options for one run."""

import math
from dataclasses import dataclass
from numbers import Real

from vocabmove._support.errors import VocabMoveError, require_count, require_flag


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments that `move_model` and `calibrate` share, which their docstrings describe."""

    dtype: str | None = None
    device: str | None = None
    minutes: float | None = None
    seed: int = 0
    keep_tied: bool = False
    freeze_old: bool = False
    read_only: bool = False

    def __post_init__(self) -> None:
        require_count("seed", self.seed)
        object.__setattr__(self, "seed", int(self.seed))  # NumPy's integers cannot seed `random`
        require_flag("keep_tied", self.keep_tied)
        require_flag("freeze_old", self.freeze_old)
        require_flag("read_only", self.read_only)
        minutes = self.minutes
        if minutes is not None and (
            type(minutes) is bool or not isinstance(minutes, Real) or not 0 < minutes < math.inf
        ):
            raise VocabMoveError(f"minutes must be a number above 0, or None for no limit, not {minutes!r}.")
