import sys  # FORWARD

from vocabmove.trainers import schemes  # FORWARD
from vocabmove.trainers.schemes import Scheme as Scheme  # FORWARD

sys.modules[__name__] = schemes  # FORWARD
