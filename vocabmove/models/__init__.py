"""Move a checkpoint onto a new vocabulary, which needs no torch, and measure the result, which does."""

from vocabmove.models import plots
from vocabmove.models.blaming import damage
from vocabmove.models.calibration import CalibratedModel, calibrate
from vocabmove.models.comparing import Verdict, compare, verdict
from vocabmove.models.evaluation import evaluate
from vocabmove.models.generating import generate
from vocabmove.models.moved import MovedModel, move_model
from vocabmove.models.running import can_run
from vocabmove.models.windows import passages

__all__ = [
    "CalibratedModel",
    "MovedModel",
    "Verdict",
    "calibrate",
    "can_run",
    "compare",
    "damage",
    "evaluate",
    "generate",
    "move_model",
    "passages",
    "plots",
    "verdict",
]
