"""How big a checkpoint is, from its headers alone."""

import math
import re

from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.weights import FLOATS

# Constants that some checkpoints store beside their parameters.
BUFFERS = re.compile(r"(^|\.)((attn|attention)\.(masked_bias|bias|causal_mask)|inv_freq|final_logits_bias)$")


def parameters(source: Checkpoint) -> int:
    """A table that is stored under several names counts once."""
    layout = source.layout
    repeated_biases = () if layout.outputs else layout.biases[1:]
    copies = {*layout.inputs[1:], *layout.tied_copies, *repeated_biases}
    return sum(
        math.prod(tensor.shape)
        for name, tensor in source.stored.items()
        if tensor.dtype in FLOATS and name not in copies and not BUFFERS.search(name)
    )


def megabytes(source: Checkpoint) -> float:
    """The size of the weights files."""
    return sum(path.stat().st_size for path in {tensor.path for tensor in source.stored.values()}) / 1e6
