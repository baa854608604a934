from vocabmove.errors import VocabMoveError, VocabMoveWarning

__all__ = ["VocabMoveError", "VocabMoveWarning"]
