from vocabmove.notebook.size_sweep import *  # noqa: F403  # FORWARD
