"""Move a checkpoint onto a new vocabulary, which needs no torch, and measure the result, which does."""

from vocabmove.models.moved import MovedModel, move_model

__all__ = ["MovedModel", "move_model"]
