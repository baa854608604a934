"""Corpora as people have them: files, folders, tables and iterables, each as a stream of texts."""

from vocabmove.corpora.reading import Corpus, read_corpus
from vocabmove.corpora.texts import Texts, as_counts, as_texts, is_counts, split_corpus

__all__ = ["Corpus", "Texts", "as_counts", "as_texts", "is_counts", "read_corpus", "split_corpus"]
