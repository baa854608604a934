"""Move a checkpoint onto a new vocabulary, which needs no torch, and measure the result, which does."""

from vocabmove.models import plots
from vocabmove.models.calibration import CalibratedModel, calibrate
from vocabmove.models.estimation import Estimate, estimate
from vocabmove.models.evaluation.evaluate import compare, damage, evaluate
from vocabmove.models.evaluation.generate import generate
from vocabmove.models.evaluation.task_table import read_task
from vocabmove.models.evaluation.verdict import Verdict, verdict
from vocabmove.models.export.adapter.move import MovedAdapter, move_adapter
from vocabmove.models.export.gguf.move import MovedGGUF, move_gguf
from vocabmove.models.move import MovedModel, move_model
from vocabmove.models.runtime.load import can_run
from vocabmove.models.runtime.passages import passages

__all__ = [
    "CalibratedModel",
    "Estimate",
    "MovedAdapter",
    "MovedGGUF",
    "MovedModel",
    "Verdict",
    "calibrate",
    "can_run",
    "compare",
    "damage",
    "estimate",
    "evaluate",
    "generate",
    "move_adapter",
    "move_gguf",
    "move_model",
    "passages",
    "plots",
    "read_task",
    "verdict",
]
