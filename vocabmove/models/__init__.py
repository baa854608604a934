"""Move a checkpoint onto a new vocabulary, which needs no torch, and measure the result, which does."""

from vocabmove.models import plots
from vocabmove.models.exports.adapters.carrying import MovedAdapter, move_adapter
from vocabmove.models.exports.ggufs.carrying import MovedGGUF, move_gguf
from vocabmove.models.measuring.comparing import Verdict, compare, verdict
from vocabmove.models.measuring.damage import damage
from vocabmove.models.measuring.evaluation import evaluate
from vocabmove.models.measuring.generating import generate
from vocabmove.models.moved import MovedModel, move_model
from vocabmove.models.running.loading import can_run
from vocabmove.models.running.passages import passages
from vocabmove.models.tuning.calibration import CalibratedModel, calibrate

__all__ = [
    "CalibratedModel",
    "MovedAdapter",
    "MovedGGUF",
    "MovedModel",
    "Verdict",
    "calibrate",
    "can_run",
    "compare",
    "damage",
    "evaluate",
    "generate",
    "move_adapter",
    "move_gguf",
    "move_model",
    "passages",
    "plots",
    "verdict",
]
