"""Fit a vocabulary to your text, and move a language model's rows onto it."""

from vocabmove.corpora import read_corpus, split_corpus
from vocabmove.errors import VocabMoveError, VocabMoveWarning
from vocabmove.fitting import fit
from vocabmove.learning.extending import extend
from vocabmove.learning.trimming import trim
from vocabmove.moving import Move, load_move, move
from vocabmove.presets import from_tokens
from vocabmove.shortest import min_token
from vocabmove.vocabulary import Vocabulary, load

__all__ = [
    "Move",
    "VocabMoveError",
    "VocabMoveWarning",
    "Vocabulary",
    "extend",
    "fit",
    "from_tokens",
    "load",
    "load_move",
    "min_token",
    "move",
    "read_corpus",
    "split_corpus",
    "trim",
]
