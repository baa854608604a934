from vocabmove.notebook.compare_schemes import *  # noqa: F403  # FORWARD
