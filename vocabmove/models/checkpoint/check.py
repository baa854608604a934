"""Checking that a written folder is a sound model."""

from pathlib import Path

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary, load
from vocabmove.models.checkpoint.framing import framing_tokens
from vocabmove.models.checkpoint.read import Checkpoint, open_checkpoint
from vocabmove.models.checkpoint.stored_ids import stored_ids
from vocabmove.models.checkpoint.weights import CHUNK_BYTES

PROBE = "The 12 quick foxes,\n  déjà vu: Привет, 世界! 🙂"


def check_folder(folder: Path, source: Checkpoint, vocabulary: Vocabulary, rewritten: set[str]) -> None:
    """Read the folder back as a stranger would, before it takes its name."""
    written = open_checkpoint(folder, tokenizer=load(folder))
    read_back = written.vocabulary
    probe = " ".join([PROBE, *(vocabulary.tokens[index] for index in vocabulary.roles.values())])
    _require(read_back.tokens == vocabulary.tokens, "its tokenizer reads back with other tokens")
    _require(read_back.roles == vocabulary.roles, "its tokenizer reads back with other special tokens")
    _require(read_back.encode(probe) == vocabulary.encode(probe), "its tokenizer reads back with other ids")
    for token, index in framing_tokens(read_back):
        _require(
            read_back.tokens[index : index + 1] == (token,),
            f"its tokenizer frames texts with a stale {token!r}",
        )

    height = written.layout.height
    _require(height >= len(vocabulary), f"it has {height} rows for {len(vocabulary)} tokens")
    for config in (written.config, written.generation_config or {}):
        for key, index in stored_ids(config):
            limit = height if "suppress" in key or not rewritten else len(vocabulary)
            _require(0 <= index < limit, f"{key} is {index}, and there are {len(vocabulary)} tokens")

    for name, before in source.stored.items():
        after = written.stored.get(name)
        same = after is not None and (after.dtype, after.shape) == (before.dtype, before.shape)
        _require(same or name in rewritten, f"the tensor {name} was lost or changed")
    _require(set(source.layout.names) <= set(written.layout.names), "one of its tables has the wrong height")
    for name in rewritten:
        values = written.tensor(name).reshape(-1)
        chunks = (values[at : at + CHUNK_BYTES] for at in range(0, len(values), CHUNK_BYTES))
        _require(
            all(np.isfinite(chunk).all() for chunk in chunks),
            f"{name} holds values that are not finite as {values.dtype}",
            next_step="Check the source's own rows, or try method='mean'.",
        )


def _require(
    holds: bool, fault: str, next_step: str = "Please report this, with the model and the vocabulary."
) -> None:
    if not holds:
        raise VocabMoveError(f"The moved model failed its check and was not kept: {fault}. {next_step}")
