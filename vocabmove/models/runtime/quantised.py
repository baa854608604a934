"""Whether a checkpoint with quantised layers can be run here. transformers is asked."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.tokenizer.hub import first_line, without_library_warnings

USE_UNQUANTISED = (
    "Train and judge the unquantised model. move_model copies its embeddings to this one, with "
    'method="donor" and the trained folder as donor=.'
)


def require_quantiser(source: Checkpoint, way_on: str = USE_UNQUANTISED) -> Any:
    """The quantiser that will load it, or None for plain weights. Nothing is loaded."""
    if not source.is_quantised:
        return None
    stated = source.config.get("quantization_config") or source.text_config.get("quantization_config")
    try:
        with without_library_warnings():
            from transformers.quantizers import AutoHfQuantizer

            # It raises for a method that it does not know, where from_pretrained would run the raw values.
            quantiser = AutoHfQuantizer.from_config(dict(stated or {}), pre_quantized=True)
            quantiser.validate_environment(device_map=None)
    except Exception as error:  # each method fails in its own way
        raise VocabMoveError(
            f"This model's quantised layers cannot be run here ({first_line(error)}). {way_on}"
        ) from error
    return quantiser


@contextmanager
def loading_if_quantised(source: Checkpoint) -> Iterator[None]:
    """Refuses layers that cannot be run, whether that shows before they are loaded or only then."""
    require_quantiser(source)
    try:
        yield
    except VocabMoveError as error:
        if not source.is_quantised:
            raise
        raise VocabMoveError(
            f"This model's quantised layers cannot be run here. {error} {USE_UNQUANTISED}"
        ) from error
