"""Training embeddings with the model's body frozen.

`loop.py` runs stages, each of which lowers some of the named `losses.py`. `distillation.py` makes the stages
in which the original model is the teacher, and `finetuning.py` those that learn from the corpus itself.
"""
