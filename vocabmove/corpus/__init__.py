"""Corpora as people have them: files, folders, tables and iterables, each as a stream of texts."""

from vocabmove.corpus.corpus import Corpus, read_corpus
from vocabmove.corpus.held_out import split_corpus

__all__ = ["Corpus", "read_corpus", "split_corpus"]
