"""Fit a vocabulary to your text, and move a language model's embeddings onto it."""

from vocabmove import display as display  # gives vocabularies and moves their HTML
from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.core.fit import fit
from vocabmove.core.move import Move, load_move, move
from vocabmove.core.vocabulary import Vocabulary, load
from vocabmove.corpus import read_corpus, split_corpus
from vocabmove.edit.extend import extend
from vocabmove.edit.min_token import min_token
from vocabmove.edit.presets import from_tokens
from vocabmove.edit.trim import trim
from vocabmove.notebook.compare_schemes import compare_schemes
from vocabmove.notebook.move_stats import census, lengths, shared_pieces, table_accounting
from vocabmove.notebook.saving_curve import saving_curve
from vocabmove.notebook.size_sweep import sweep
from vocabmove.notebook.trim_curve import trim_curve

__all__ = [
    "Move",
    "VocabMoveError",
    "VocabMoveWarning",
    "Vocabulary",
    "census",
    "compare_schemes",
    "extend",
    "fit",
    "from_tokens",
    "lengths",
    "load",
    "load_move",
    "min_token",
    "move",
    "read_corpus",
    "saving_curve",
    "shared_pieces",
    "split_corpus",
    "sweep",
    "table_accounting",
    "trim",
    "trim_curve",
]
