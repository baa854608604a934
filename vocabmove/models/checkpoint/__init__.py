"""Reading, rewriting and checking a model's files, without torch."""
