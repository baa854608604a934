"""Learning vocabularies: counting words, merging, pruning, extending and trimming."""
