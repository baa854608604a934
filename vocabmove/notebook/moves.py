from vocabmove.notebook.move_stats import *  # noqa: F403  # FORWARD
