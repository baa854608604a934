"""Corpora as people have them: files, folders, tables and iterables, each as a stream of texts."""

from vocabmove.corpora.reading import Corpus, read_corpus
from vocabmove.corpora.texts import as_texts, split_corpus

__all__ = ["Corpus", "as_texts", "read_corpus", "split_corpus"]
