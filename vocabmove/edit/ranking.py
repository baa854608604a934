from vocabmove.edit.trim import Ranking  # noqa: F401  # FORWARD
