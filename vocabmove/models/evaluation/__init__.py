"""Reports on a model: its scores, what it writes, and how it compares with its original."""
