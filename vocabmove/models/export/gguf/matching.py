"""Whether a GGUF's weights are those of the model that was moved."""

from __future__ import annotations

import re
from collections.abc import Iterator

import gguf
import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.weights import FLOATS
from vocabmove.models.export.gguf import quantising
from vocabmove.models.export.gguf.files import ARCHITECTURE, File, Tensor
from vocabmove.models.export.history import History

EMBEDDING = "token_embd.weight"
ROWS_COMPARED = 64
LAYERS_COMPARED = 4
# The converter reorders queries and keys, and may cut the position table.
_REARRANGED = re.compile(r"attn_(q|k)|position|^token_embd|^output\.")


def of_another_model(reason: str, history: History) -> VocabMoveError:
    return VocabMoveError(f"The GGUF is of another model: {reason}. {history.advice}")


def require_same_weights(file: File, history: History) -> list[str]:
    """Refuse the GGUF if most of a sample of its weights differ, and return a caution if only some do."""
    if EMBEDDING not in file.tensors:
        raise VocabMoveError(f"The GGUF has no {EMBEDDING}. Pass the file of the whole language model.")
    model, embedding = history.model, file.tensors[EMBEDDING]
    width = model.stored[model.layout.inputs[0]].shape[1]
    if embedding.shape[1:] != (width,) or embedding.shape[0] < min(history.old_height, len(history.move.old)):
        wanted = (history.old_height, width)
        raise of_another_model(f"its embedding has the shape {embedding.shape}, not {wanted}", history)
    layers, its_layers = history.depth, file.get(f"{file.get(ARCHITECTURE)}.block_count")
    if layers and its_layers and its_layers < layers:  # a converter may count further layers of its own
        raise of_another_model(f"it has {its_layers} layers, not {layers}", history)

    same = dict(_compare_body(file, history, its_layers or 0))
    different = [name for name in same if not same[name]]
    if 2 * len(different) > len(same):
        raise of_another_model(f"it has the same tokens, but other weights, as in {different[0]}", history)
    if history.rows_are_means or (not same and history.method not in (None, "noise")):
        pairs = [pair for pair in history.survivors.items() if pair[0] < len(embedding.data)]
        old_ids, new_ids = np.array(pairs[:: max(len(pairs) // 1024, 1)], int).reshape(-1, 2).T
        rows = Tensor(embedding.type, embedding.data[old_ids])
        if pairs and not _agrees(rows, model.tensor(model.layout.inputs[0])[new_ids]):
            raise of_another_model("it has the same tokens, but other rows for them", history)
    if different:
        return [
            f"{len(different)} of the {len(same)} weights that were compared, such as {different[0]}, differ "
            "from the moved model's. The GGUF may be of a tuned copy. Its own weights were kept."
        ]
    return []


def _compare_body(file: File, history: History, layers: int) -> Iterator[tuple[str, bool]]:
    """The gguf package knows each architecture's names for the tensors of a checkpoint."""
    if file.architecture is None:
        return
    names = gguf.get_tensor_name_map(file.architecture, min(layers, LAYERS_COMPARED))
    for key, stored in history.model.stored.items():
        spellings = (key, key.partition(".")[2], f"transformer.{key}", f"model.{key}")
        name = next(filter(None, (names.get_name(each, try_suffixes=[".weight"]) for each in spellings)), "")
        if name not in file.tensors or _REARRANGED.search(name):
            continue
        tensor = file.tensors[name]
        if len(stored.shape) == len(tensor.shape) == 2 and stored.dtype in FLOATS:
            values, sample = stored.read(), Tensor(tensor.type, tensor.data[:ROWS_COMPARED])
            # GPT-2 stores its weights the other way round.
            ways = [way[:ROWS_COMPARED] for way in (values, values.T) if way.shape == tensor.shape]
            yield name, any(_agrees(sample, way) for way in ways)


def _agrees(tensor: Tensor, values: np.ndarray) -> bool:
    """Whether the tensor is these values, but for the error of its type."""
    values = values.astype(np.float32)
    error = np.linalg.norm(quantising.dequantise(tensor.data, tensor.type) - values)
    return bool(error <= min(2.5 * quantising.usual_error(tensor.type), 0.9) * np.linalg.norm(values))
