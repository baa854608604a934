"""Corpora as people have them: files, folders, tables and iterables, each as a stream of texts."""

from vocabmove.corpus.holding_out import split_corpus
from vocabmove.corpus.reading import Corpus, read_corpus

__all__ = ["Corpus", "read_corpus", "split_corpus"]
