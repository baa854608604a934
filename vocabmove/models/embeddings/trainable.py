"""Models whose new embeddings cannot be trained here. They are refused before any work, with a way on."""

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.runtime.load import can_run
from vocabmove.models.runtime.quantised import require_quantiser

CARRY_OVER = (
    "Move the unquantised model onto the same vocabulary with freeze_old=True, and then this one with "
    'method="donor" and that result as donor=, which copies its embeddings. Or pass '
    'method="mean" for untrained ones.'
)


def require_trainable(checkpoint: Checkpoint) -> None:
    if checkpoint.kind == "speech":
        raise VocabMoveError(
            "A speech model can learn to write a new token only from recordings, and none is read here. "
            'Pass method="mean": the model then transcribes as before, in the old tokens, and is ready to be '
            "fine-tuned on recordings of the new ones."
        )
    quantiser = require_quantiser(checkpoint, CARRY_OVER) if can_run() else None
    if quantiser and not (
        quantiser.is_trainable or getattr(quantiser.quantization_config, "dequantize", False)
    ):
        raise VocabMoveError(f"No gradient passes through this model's quantised layers. {CARRY_OVER}")
