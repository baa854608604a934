"""Fit a vocabulary to your text, and move a language model's rows onto it."""

from vocabmove import display as display  # gives vocabularies and moves their HTML
from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.analysis.moves import census, lengths, shared_pieces, table_accounting
from vocabmove.analysis.schemes import compare_schemes
from vocabmove.analysis.sizes import sweep
from vocabmove.analysis.trims import trim_curve
from vocabmove.core.fitting import fit
from vocabmove.core.moving import Move, load_move, move
from vocabmove.core.vocabulary import Vocabulary, load
from vocabmove.corpora import read_corpus, split_corpus
from vocabmove.editing.extending import extend
from vocabmove.editing.min_token import min_token
from vocabmove.editing.presets import from_tokens
from vocabmove.editing.trimming import trim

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
    "shared_pieces",
    "split_corpus",
    "sweep",
    "table_accounting",
    "trim",
    "trim_curve",
]
