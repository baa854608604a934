"""A donor that is the same model, already moved: say the unquantised one, on which training can run."""

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import Move
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.embeddings.change import head_of

ROWS_COMPARED = 4_096
ROUNDING = 0.01  # of a row's length. One copy may be in bfloat16 and the other in float16.


def same_models_embeddings(
    model: Checkpoint, move: Move, mean: Embeddings, donor: Checkpoint
) -> tuple[Embeddings, tuple[str, ...]] | None:
    """Its embeddings and notes, if it has these tokens, and for the old ones the model's embeddings."""
    theirs = donor.embeddings()
    if donor.vocabulary.tokens != move.new.tokens or theirs.input.shape != mean.input.shape:
        return None
    copied = np.flatnonzero(np.array(move.routes) == "copied")
    ours, its = (
        found.input[copied[:: len(copied) // ROWS_COMPARED + 1]].astype(np.float32)
        for found in (mean, theirs)
    )
    if not len(copied) or np.linalg.norm(ours - its) > ROUNDING * np.linalg.norm(ours):
        return None
    if (theirs.bias is None) != (mean.bias is None) or (
        theirs.output is not None and model.tied and not model.can_untie
    ):
        return None
    notes = [
        "The donor has this model's embeddings for the old tokens, so all of its embeddings were copied."
    ]
    if record.changed_body(donor.files) - record.changed_body(model.files):
        raise VocabMoveError(
            "The donor's embeddings were trained together with a change to its layers, which this model "
            "lacks. Move the donor again with freeze_old=True."
        )
    output = theirs.output if mean.output is None else head_of(theirs).copy()
    return Embeddings(theirs.input, output, theirs.bias), tuple(notes)
