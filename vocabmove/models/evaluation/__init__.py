"""Measure a model, and compare a moved model with its original.

`evaluate.py` and `verdict.py` hold the public calls. Each builds one `Evaluation` (`run.py`) and runs the
models through it, one at a time. `kinds.py` says which loss and which predictions each kind of model gets.
`conclusion.py`, `summary.py` and `advice.py` write a verdict's first, middle and last sentences.
"""
