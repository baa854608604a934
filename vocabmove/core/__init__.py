"""Fit, encode, decode and move: all that a newcomer needs to read.

Start with `pieces` (what a token stands for), then `vocabulary`, `fit` and `move`. A move builds its
embeddings in `combine`, and reports on them in `flaws`.
"""
