"""The tensors that a move rewrites, in the shapes and dtypes in which they are stored."""

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import Move
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.parts import text_part
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.token_ids import Config

# Far below any logit, and finite in float16.
PADDING_BIAS = -1e4


def vocabulary_tensors(
    source: Checkpoint, embeddings: Embeddings, *, tokens: int, height: int, keeps_padding: bool
) -> dict[str, np.ndarray]:
    """Each by its stored name. With `keeps_padding`, the rows after the last token are the source's own."""
    layout = source.layout
    if embeddings.output is not None and not layout.outputs and not source.can_untie:
        raise VocabMoveError("This model's head cannot be untied. Pass keep_tied=True.")
    if (embeddings.output is None and layout.outputs) or (embeddings.bias is None) != (not layout.biases):
        raise VocabMoveError(
            "The new embeddings must include an LM head and a bias wherever the model has one."
        )

    def stored(matrix: np.ndarray, like: str, padding: float | None = None) -> np.ndarray:
        old = source.stored[like]
        is_bias = like in layout.biases
        shape = (tokens,) if is_bias else (tokens, old.shape[1])
        if matrix.shape != shape:
            raise VocabMoveError(f"The new {like} has the shape {matrix.shape}, and the model needs {shape}.")
        with np.errstate(over="ignore"):  # the folder's check names any value that overflows
            matrix = matrix.astype(old.float_type, copy=False)
        rows = height + source.architecture.extra_rows * (like in layout.inputs)
        if rows > tokens and keeps_padding:
            matrix = np.concatenate([matrix, old.read().reshape(-1, *shape[1:])[len(source.vocabulary) :]])
        elif rows > tokens:
            # Not zeros, which can take nearly all the probability. The mean row's logit is the mean logit.
            fill = matrix.mean(axis=0, dtype=np.float32) if padding is None else padding
            matrix = np.concatenate([matrix, np.full((rows - tokens, *shape[1:]), fill, matrix.dtype)])
        return matrix.reshape(*old.shape[:-1], height) if is_bias else matrix

    tensors = dict.fromkeys(layout.inputs + layout.tied_copies, stored(embeddings.input, layout.inputs[0]))
    if embeddings.bias is not None:
        tensors |= {name: stored(embeddings.bias, name, PADDING_BIAS) for name in layout.biases}
    if embeddings.output is not None:
        names = layout.outputs or layout.tied_copies or (f"{layout.untied_head}.weight",)
        tensors |= dict.fromkeys(names, stored(embeddings.output, (layout.outputs or layout.inputs)[0]))
        if source.tied and layout.biases:  # an untied head stops sharing its bias as well
            tensors[f"{layout.untied_head}.bias"] = tensors[layout.biases[0]]
    return tensors


def per_layer_tensor(source: Checkpoint, move: Move | None, height: int) -> dict[str, np.ndarray]:
    """The second embedding matrix, which follows from the move alone. Gemma 3n reads row 0 beyond its end."""
    name = source.layout.per_layer
    if name is None or (
        height == source.layout.height and (move is None or move.old.tokens == move.new.tokens)
    ):
        return {}

    def with_rows(matrix: np.ndarray, rows: int) -> np.ndarray:
        return (
            matrix[:rows]
            if rows <= len(matrix)
            else np.concatenate([matrix, matrix[[0] * (rows - len(matrix))]])
        )

    matrix = with_rows(source.tensor(name), len(source.vocabulary))
    return {name: with_rows(matrix if move is None else move.apply(matrix), height)}


def shift_positions(source: Checkpoint, config: Config, notes: list[str]) -> dict[str, np.ndarray]:
    """RoBERTa's first position is the row after its padding id, so the rows follow. Updates `config`."""
    if source.architecture.padding_id != "shifts positions":
        return {}
    config = text_part(config)
    before, after = source.text_config.get("pad_token_id", 1), config["pad_token_id"]
    if after is None:
        raise VocabMoveError(
            "This model counts positions from its padding id. Use a vocabulary with a padding token."
        )
    shifted = {}
    for name in source.tensor_names:
        if before != after and name.endswith("embeddings.position_embeddings.weight"):
            rows = source.tensor(name)[before:]
            shifted[name] = np.concatenate([np.zeros((after, rows.shape[1]), rows.dtype), rows])
            config["max_position_embeddings"] = len(shifted[name])
            notes.append(
                f"The model counts positions from its padding id, which went from {before} to {after}. "
                f"Its position rows moved too ({(after - before) * rows.shape[1]:+,} parameters), "
                "so each position reads as before."
            )
    return shifted
