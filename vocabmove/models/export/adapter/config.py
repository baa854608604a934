"""What a move changes in an adapter's config: its base, the token ids that it stores, and weight tying."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.export.adapter.checks import IF_ADDED
from vocabmove.models.export.adapter.files import PREFIX, Adapter
from vocabmove.models.export.adapter.tensors import TensorMover
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes

Config = dict[str, Any]


def base_model(moved: MovedFolder) -> Config:
    files = moved.model.files
    name = files.folder.resolve() if files.is_local else files.name
    return {"base_model_name_or_path": str(name), "revision": files.revision}


def invocation_tokens(adapter: Adapter, moved: MovedFolder) -> Config:
    """An activated LoRA starts work at these ids, whose text the new vocabulary may tokenize otherwise."""
    ids = adapter.config.get("alora_invocation_tokens")
    return {"alora_invocation_tokens": moved.new.encode(moved.old.decode(ids))} if ids else {}


def weight_tying(adapter: Adapter, moved: MovedFolder) -> Config:
    """peft cannot tie an adapter's weights on an untied model, so name the LM head outright."""
    if not adapter.config.get("ensure_weight_tying") or not moved.model.layout.outputs:
        return {}
    changes: Config = {"ensure_weight_tying": False}
    modules = {key.part: key.module for key in adapter.keys.values() if key.matrix == "output"}
    head = modules.get("lora_B") or modules.get("weight")
    setting = "target_modules" if "lora_B" in modules else "modules_to_save"
    listed = adapter.config.get(setting)
    if head and isinstance(listed, str):
        changes[setting] = f"(?:{listed})|{re.escape(head)}"
    elif head and listed and head not in listed:
        changes[setting] = [*listed, head]
    return changes


def trainable_tokens(mover: TensorMover, notes: Notes) -> tuple[Config, dict[str, np.ndarray]]:
    """The new ids of the tokens whose embeddings were trained whole, and the tensors that go with them."""
    adapter, moved, layout = mover.adapter, mover.moved, mover.moved.model.layout
    stands_alone = adapter.config["peft_type"] == "TRAINABLE_TOKENS"
    setting = "token_indices" if stands_alone else "trainable_token_indices"
    listed, keys = adapter.config.get(setting), adapter.trainable_token_keys
    if not keys:
        return {}, {}
    new_ids: dict[str, list[int]] = {}
    tensors = {}
    for key in keys:
        (module, _, matrix), values = adapter.keys[key], adapter.tensors[key].read()
        old_ids = _listed_ids(listed, module, len(values), moved)
        kept = [at for at, id in enumerate(old_ids) if id in moved.new_ids]
        if lost := len(old_ids) - len(kept):
            notes.append(f"Dropped {lost:,} trained rows of {module}, whose tokens are gone.")
        if not kept:
            continue
        targets, ids = {module: str(matrix)}, [old_ids[at] for at in kept]
        if (
            len(keys) == 1
            and matrix == "input"
            and layout.outputs
            and not moved.used_mean
            and mover.original.tied
        ):
            targets[layout.outputs[0].removesuffix(".weight")] = "output"
            notes.append("The move untied the head, so the trained tokens now have rows in both tables.")
        for target, name in targets.items():
            tensors[PREFIX + target + key.partition(module)[2]] = mover.whole_rows(values[kept], name, ids)
            new_ids[target] = [moved.new_ids[id] for id in ids]

    if stands_alone and not new_ids:
        raise VocabMoveError(
            "None of the adapter's tokens is in the new vocabulary, so nothing is left of it."
        )
    is_one_list = stands_alone or (isinstance(listed, list) and len(new_ids) == 1)
    changes: Config = {setting: next(iter(new_ids.values())) if is_one_list else new_ids or None}
    if stands_alone and not moved.model.tied:
        changes["target_modules"] = list(new_ids)
    return changes, tensors


def _listed_ids(listed: object, module: str, count: int, moved: MovedFolder) -> list[int]:
    if isinstance(listed, dict):
        listed = next((ids for layer, ids in listed.items() if module.endswith(layer)), None)
    if not isinstance(listed, list) or len(listed) != count:
        raise VocabMoveError(f"The adapter's config does not list the {count} trained tokens of {module}.")
    if beyond := [id for id in listed if id not in range(len(moved.old))]:
        raise moved.mismatch(f"it trains the id {beyond[0]}, which was no token before the move. {IF_ADDED}")
    return listed
