from vocabmove.models.evaluation.encoder_inputs import MASKED_PASSAGE, mask_words  # noqa: F401  # FORWARD
from vocabmove.models.evaluation.encoder_inputs import truncated_windows as sentence_windows  # noqa: F401  # FORWARD
from vocabmove.models.evaluation.losses import cosines  # noqa: F401  # FORWARD
