"""Whether an adapter was made for the model that was moved, and where that original is."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import load
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.export.adapter.reading import Adapter
from vocabmove.models.export.history import History

MERGE = "Merge it into its base model with merge_and_unload(), and move the result."
# Layers whose names in memory are those in the checkpoint. A mixture's experts are fused as they load.
_NUMBERED_LAYER = re.compile(r"(?!.*(expert|moe|\.gate$)).*\.\d+\.")


def require_same_shapes(adapter: Adapter, history: History) -> None:
    """Each of the adapter's layers must be one of the model's, with the same width."""
    if adapter.config.get("layer_replication") or adapter.config.get("target_parameters"):
        return  # these name layers that the checkpoint does not have
    # Some checkpoints give the whole body a prefix, such as `transformer.`, and some leave it out.
    shapes = {name.partition(".")[2]: tensor.shape for name, tensor in history.model.stored.items()}
    shapes |= {name: tensor.shape for name, tensor in history.model.stored.items()}
    for key, name in adapter.names.items():
        shape = adapter.tensors[key].shape
        weight = f"{name.module}.weight"
        layer = shapes.get(weight) or shapes.get(weight.partition(".")[2])
        if name.table or len(shape) != 2:
            continue
        width = {"lora_A": 1, "lora_embedding_A": 1, "lora_B": 0, "lora_embedding_B": 0}.get(name.part)
        if layer is None and width is not None and _NUMBERED_LAYER.match(name.module):
            raise _of_another_model(f"it adapts {name.module}, which the moved model lacks", history)
        if layer is None and history.old_height in shape and not _is_a_width(history):
            raise VocabMoveError(f"The adapter's {key} may hold one entry a token, and is not known. {MERGE}")
        grouped = adapter.config.get("use_qalora") or adapter.config.get("use_bdlora")
        if layer is not None and width is not None and not grouped and shape[width] not in layer:
            raise _of_another_model(f"{key} has the shape {shape}, and that layer {layer}", history)


def require_every_layer(adapter: Adapter, history: History) -> None:
    """An adapter that names its modules without a layer's number has them in every layer."""
    config = adapter.config
    targets = config.get("target_modules")
    chosen = ("layers_to_transform", "exclude_modules", "layer_replication")
    if not isinstance(targets, list) or any(config.get(key) is not None for key in chosen):
        return
    in_layer = re.compile(r"\w+\.(\d+)\..*")
    adapted = {found[0] for name in adapter.names.values() if (found := in_layer.search(name.module))}
    # Only the layers that the model runs: a checkpoint may hold more, for predicting further tokens.
    depth = history.depth or 0
    for module in (name.removesuffix(".weight") for name in history.model.stored):
        found = in_layer.search(module)
        is_target = _NUMBERED_LAYER.match(module) and module.rpartition(".")[2] in targets
        if found and is_target and adapted and int(found[1]) < depth and found[0] not in adapted:
            raise _of_another_model(f"it has nothing for {module}", history)


def require_same_base(adapter: Adapter, history: History) -> list[str]:
    """Compare the base that the adapter names, if it is at hand. Otherwise its name can give a caution."""
    base = _open_local(adapter.base)
    if base is None:
        name, source = adapter.base.rstrip("/").rpartition("/")[2], history.source
        is_known = history.record.get("revision") and not history.was_moved_before
        if is_known and name and name.lower() != source.rpartition("/")[2].lower():
            return [f"The adapter says that it was trained on {name!r}, and {source!r} was moved."]
        return []
    if not history.shares_body_with(base):
        raise VocabMoveError(
            f"The adapter was trained on another model: {adapter.base} has other weights than the moved "
            f"model. Move that one, or pass {history.source!r} as original= to use it anyway."
        )
    if adapter.touches_tables and base.vocabulary.tokens != history.move.old.tokens:
        if base.vocabulary.tokens == history.move.new.tokens:
            raise VocabMoveError("The adapter is for the moved vocabulary already. Load it as it is.")
        raise _of_another_model(f"its base, {adapter.base}, has other tokens", history)
    return []


def require_same_tokens(adapter: Adapter, history: History) -> None:
    """A tokenizer saved beside the adapter says which tokens its rows belong to."""
    has_own = adapter.touches_tables and (adapter.folder / "tokenizer.json").is_file()
    if has_own and load(adapter.folder).tokens != history.move.old.tokens:
        raise VocabMoveError(
            "The tokenizer beside the adapter is not the one that the move starts from. If tokens were added "
            f"for its training, merge it into its base model and move the result. {history.advice}"
        )


def open_original(given: ModelSource, history: History) -> Checkpoint:
    original = open_checkpoint(given, tokenizer=history.move.old)
    if original.layout.height != history.old_height or not history.shares_body_with(original):
        raise VocabMoveError(f"original= is not the model that was moved, {history.source!r}.")
    return original


def find_original(adapter: Adapter, history: History) -> Checkpoint:
    """The model before the move: on the hub, where the adapter says, or beside the moved folder."""
    name, revision = history.source, history.record.get("revision")
    if revision:
        return open_checkpoint(name, revision=revision, tokenizer=history.move.old)
    for path in (adapter.base, history.model.files.folder.resolve().parent / name):
        found = _open_local(path)
        if found and found.vocabulary.tokens == history.move.old.tokens and history.shares_body_with(found):
            return found
    raise VocabMoveError(
        "To keep both the adapter's changes to the token tables and the move's, the model before the move "
        f"is needed, and it was not found. Its record calls it {name!r}. Pass it as original=."
    )


def _open_local(path: str | Path) -> Checkpoint | None:
    with suppress(VocabMoveError, OSError):  # such as a quantised copy, or a folder without its tokenizer
        if path and Path(path).is_dir():
            return open_checkpoint(path)
    return None


def _is_a_width(history: History) -> bool:
    model = history.model
    body = (tensor for name, tensor in model.stored.items() if name not in model.layout.names)
    return any(history.old_height in tensor.shape for tensor in body)


def _of_another_model(reason: str, history: History) -> VocabMoveError:
    return VocabMoveError(f"The adapter was made for another model: {reason}. {history.advice}")
