"""Fit a vocabulary to your text, and move a language model's rows onto it."""

from vocabmove.analysis import census, lengths, shared_pieces, table_accounting
from vocabmove.compression import compare_schemes
from vocabmove.corpora import read_corpus, split_corpus
from vocabmove.errors import VocabMoveError, VocabMoveWarning
from vocabmove.fitting import fit
from vocabmove.learning.extending import extend
from vocabmove.learning.trimming import trim
from vocabmove.moving import Move, load_move, move
from vocabmove.presets import from_tokens
from vocabmove.shortest import min_token
from vocabmove.sweeping import sweep
from vocabmove.vocabulary import Vocabulary, load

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
]
