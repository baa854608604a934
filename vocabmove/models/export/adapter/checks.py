"""Refuse an adapter that was made for another model, or whose tensors cannot be moved."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import starts_from
from vocabmove.models.checkpoint.layouts import ANY_WIDTH, PER_LAYER, text_name
from vocabmove.models.export.adapter.files import TRAINABLE_TOKENS, Adapter
from vocabmove.models.export.adapter.tensors import matrix_name
from vocabmove.models.export.moved_folder import FREEZE, MovedFolder, open_if_local
from vocabmove.models.export.notes import Notes

MERGE = "Merge it into its base model with merge_and_unload(), and move the result."
IF_ADDED = "If tokens were added for its training, merge it into its base model and move the result"
# What can be moved on each matrix: the tensor's axis of tokens and its axis of hidden size, if any.
AXES = {
    ("input", "lora_embedding_A"): (-1, None),
    ("input", "lora_embedding_B"): (None, 0),
    ("input", "lora_magnitude_vector"): (None, None),
    ("input", "weight"): (0, -1),
    ("input", TRAINABLE_TOKENS): (None, -1),
    ("output", "lora_A"): (None, -1),
    ("output", "lora_B"): (0, None),
    ("output", "lora_B.bias"): (0, None),
    ("output", "lora_magnitude_vector"): (0, None),
    ("output", "weight"): (0, -1),
    ("output", TRAINABLE_TOKENS): (None, -1),
    ("bias", "bias"): (0, None),
}
# When an adapter loads, these take a part out of the base weights, which they compute from all the rows.
_DECOMPOSITIONS = re.compile("pissa|olora|corda|loftq|lora_ga|astra")
# These add to a layer's weight, or scale or rotate it, so they act alike on one that has changed a little.
_STACKS = ("LORA", "ADALORA", "LOHA", "LOKR", "VERA", "VBLORA", "FOURIERFT", "IA3", "OFT", "BOFT", "HRA")
# Layers whose names in memory are those in the checkpoint. A mixture's experts are fused as they load.
_NUMBERED_LAYER = re.compile(r"(?!.*(expert|moe|\.gate$)).*\.\d+\.")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_IN_LAYER = re.compile(r"\w+\.(\d+)\..*")


def check_method(adapter: Adapter) -> None:
    if adapter.config.get("cpt_token_ids"):
        raise VocabMoveError("A CPT adapter's prompt is a fixed list of old tokens. Train it again.")
    init = str(adapter.config.get("init_lora_weights")).lower()
    for module, part, matrix in adapter.keys.values():
        if matrix and (matrix, part) not in AXES:
            method = adapter.config["peft_type"]
            raise VocabMoveError(f"{method} on an embedding matrix ({module}) cannot be moved. {MERGE}")
        if matrix and part.startswith("lora_") and _DECOMPOSITIONS.match(init):
            raise VocabMoveError(
                f"With init_lora_weights={init!r}, LoRA on {module} cannot be moved. {MERGE}"
            )
        if PER_LAYER.search(f"{module}.weight"):
            raise VocabMoveError(f"The adapter changes a second embedding matrix, {module}. {MERGE}")
        if not matrix and part == TRAINABLE_TOKENS:
            raise VocabMoveError(
                f"The adapter trains rows of {module}, which is no embedding matrix. {MERGE}"
            )


def check_changed_body(adapter: Adapter, moved: MovedFolder, notes: Notes) -> None:
    """The moved model holds the change that training made to its body. An adapter must not undo that."""
    if not moved.changed_body:
        return
    changed = moved.changed_body | {name.partition(".")[2] for name in moved.changed_body}
    method, init = adapter.config["peft_type"], str(adapter.config.get("init_lora_weights"))
    for module, part, _ in adapter.keys.values():
        if part == "bias" or changed.isdisjoint({f"{module}.weight", f"{module.partition('.')[2]}.weight"}):
            continue
        if part == "weight":
            fault = "the adapter's own copy would replace it"
        elif _DECOMPOSITIONS.match(init.lower()):
            fault = f"with init_lora_weights={init!r}, the adapter needs the original's"
        elif method not in _STACKS:
            fault = f"{method} may need the original's"
        else:
            continue
        raise VocabMoveError(f"The move's training changed {module}, and {fault}. {MERGE} Or: {FREEZE}")
    notes.append("The move's training changed the body. The adapter acts on top, so measure it again.")


def check_body_shapes(adapter: Adapter, moved: MovedFolder) -> None:
    """Each of the adapter's layers must be one of the model's, with the same width."""
    config, stored, height = adapter.config, moved.model.stored, moved.original_height
    if config.get("layer_replication") or config.get("target_parameters") or moved.model.is_quantised:
        return  # these name layers that the checkpoint does not have, or has packed
    # Some checkpoints give the whole body a prefix, such as `transformer.`, and some leave it out.
    shapes = {name.partition(".")[2]: tensor.shape for name, tensor in stored.items()}
    shapes |= {each: tensor.shape for name, tensor in stored.items() for each in (name, text_name(name))}
    is_a_width = any(height in stored[name].shape for name in stored.keys() - {*moved.model.layout.names})
    is_grouped = config.get("use_qalora") or config.get("use_bdlora")
    for key, (module, part, matrix) in adapter.keys.items():
        shape, weight = adapter.tensors[key].shape, f"{text_name(module)}.weight"
        if matrix or len(shape) != 2:
            continue
        layer = shapes.get(weight) or shapes.get(weight.partition(".")[2])
        axis = {"lora_A": 1, "lora_embedding_A": 1, "lora_B": 0, "lora_embedding_B": 0}.get(part)
        if layer is None and moved.model.is_wrapper and ANY_WIDTH.search(module):
            continue  # transformers renames the other parts as it loads them
        if layer is None and axis is not None and _NUMBERED_LAYER.match(module):
            raise moved.mismatch(f"it adapts {module}, which the moved model lacks")
        if layer is None and height in shape and not is_a_width:
            raise VocabMoveError(f"The adapter's {key} may hold one entry a token, and is not known. {MERGE}")
        if layer is not None and axis is not None and not is_grouped and shape[axis] not in layer:
            raise moved.mismatch(f"{key} has the shape {shape}, and that layer {layer}")


def check_layer_count(adapter: Adapter, moved: MovedFolder) -> None:
    """An adapter that names its modules without a layer's number has them in every layer."""
    targets = adapter.config.get("target_modules")
    filters = ("layers_to_transform", "exclude_modules", "layer_replication")
    if not isinstance(targets, list) or any(adapter.config.get(name) is not None for name in filters):
        return
    adapted = {found[0] for key in adapter.keys.values() if (found := _IN_LAYER.search(key.module))}
    for module in (name.removesuffix(".weight") for name in moved.model.stored):
        found = _IN_LAYER.search(module)
        is_target = _NUMBERED_LAYER.match(module) and module.rpartition(".")[2] in targets
        # Only the layers that the model runs: a checkpoint may hold more, for predicting further tokens.
        if (
            found
            and is_target
            and adapted
            and int(found[1]) < (moved.layers or 0)
            and found[0] not in adapted
        ):
            raise moved.mismatch(f"it has nothing for {module}")


def check_base_model(adapter: Adapter, moved: MovedFolder) -> None:
    """Compare the weights of the base that the adapter names, if they are at hand, and otherwise its name."""
    original = moved.original_name
    base = open_if_local(Path(adapter.base).expanduser()) if adapter.base else None
    if base is None:
        # The adapter serves for the body all through the folder's history, and the ids are not.
        records = [moved.record] if adapter.depends_on_ids else moved.records
        if not adapter.base or any(_names_source(adapter, record) for record in records):
            return
        base = open_if_local(_cached_folder(adapter))
    if base is None:
        if any(_names_source(adapter, record) for record in moved.records):
            raise moved.mismatch(f"its base, {adapter.base}, is an earlier one")
        version = f" at revision {revision!r}" if (revision := adapter.config.get("revision")) else ""
        raise VocabMoveError(
            f"The adapter was trained on {adapter.base!r}{version}, and {original!r} was moved. If they are "
            "the same model, say so by passing the one that was moved as original=. If not, move its base."
        )
    if not moved.shares_body_with(base):
        raise VocabMoveError(
            f"The adapter was trained on another model: {adapter.base} has other weights than the moved "
            f"model. Move that one, or pass {original!r} as original= to use it anyway."
        )
    if adapter.depends_on_ids and not starts_from(moved.move, base.vocabulary):
        if base.vocabulary.tokens == moved.new.tokens:
            raise VocabMoveError("The adapter is for the moved vocabulary already. Load it as it is.")
        raise moved.mismatch(f"its base, {adapter.base}, has other tokens")


def _names_source(adapter: Adapter, record: dict[str, Any]) -> bool:
    """A record has a hub model's whole name and its commit, but only the last part of a folder's path."""
    named, source = adapter.base.replace("\\", "/").rstrip("/").lower(), str(record.get("source")).lower()
    commit, revision = record.get("revision"), adapter.config.get("revision")
    if commit and revision not in (None, "main") and not commit.startswith(revision):
        return False
    if _HUB_NAME.fullmatch(named) and _HUB_NAME.fullmatch(source):
        return named == source
    return named.rpartition("/")[2] in (source.rpartition("/")[2], commit)  # a cache's folders are commits


def _cached_folder(adapter: Adapter) -> Path | str:
    """Where the hub's cache has the adapter's base, or nothing. It is not worth a download."""
    from huggingface_hub import errors, try_to_load_from_cache

    with suppress(errors.HFValidationError):
        found = try_to_load_from_cache(adapter.base, "config.json", revision=adapter.config.get("revision"))
        if isinstance(found, str):
            return Path(found).parent
    return ""


def check_embeddings(adapter: Adapter, moved: MovedFolder) -> None:
    """Its tensors for the embeddings and the LM head must fit the original's tokens and hidden size."""
    if adapter.depends_on_ids and adapter.tokenizer and not starts_from(moved.move, adapter.tokenizer):
        raise moved.mismatch(f"the tokenizer beside the adapter has other tokens. {IF_ADDED}")
    for key, (_, part, matrix) in adapter.keys.items():
        if matrix is None:
            continue
        model = moved.model
        if model.architecture.extra_rows or (model.last_ids and model.layout.height > len(moved.new)):
            raise VocabMoveError(f"{key} has trained rows that belong to no token. {MERGE}")
        shape, (tokens, hidden) = adapter.tensors[key].shape, AXES[matrix, part]
        if tokens is not None and shape[tokens] not in (moved.original_height, len(moved.old)):
            raise moved.mismatch(
                f"{key} has {shape[tokens]:,} rows, not {moved.original_height:,}. {IF_ADDED}"
            )
        if hidden is not None:
            size = moved.model.stored[matrix_name(moved.model, matrix)].shape[-1]
            if shape[hidden] != size:
                raise moved.mismatch(f"{key} is for a hidden size of {shape[hidden]}, not {size}")
