from vocabmove.notebook.trim_curve import *  # noqa: F403  # FORWARD
