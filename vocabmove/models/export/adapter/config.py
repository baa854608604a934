"""What a move changes in an adapter's config: its base, the token ids that it stores, and weight tying."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.export.adapter.checks import IF_ADDED, MERGE
from vocabmove.models.export.adapter.files import INVOCATION, PREFIX, Adapter
from vocabmove.models.export.adapter.invocation import move_invocation
from vocabmove.models.export.adapter.tensors import TensorMover
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes

Config = dict[str, Any]

BENEATH_LORA = ".base_layer"


def base_model(given: PathLike, moved: MovedFolder) -> Config:
    """The path as it was given, since an absolute one leaks a user's folders and works on one machine."""
    name = os.fspath(given)
    if isinstance(given, WrittenModel) and given.folder.is_relative_to(Path.cwd()):
        name = given.folder.relative_to(Path.cwd()).as_posix()  # a result knows only its absolute path
    return {"base_model_name_or_path": name, "revision": moved.model.files.revision}


def invocation_tokens(adapter: Adapter, moved: MovedFolder) -> Config:
    ids = adapter.config.get(INVOCATION)
    return {INVOCATION: move_invocation(ids, moved)} if ids else {}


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
    adapter, moved = mover.adapter, mover.moved
    stands_alone = adapter.config["peft_type"] == "TRAINABLE_TOKENS"
    setting = "token_indices" if stands_alone else "trainable_token_indices"
    listed, keys = adapter.config.get(setting), adapter.trainable_token_keys
    if not keys:
        return {}, {}
    if not moved.used_mean and any(
        key[1:] == ("lora_magnitude_vector", "output") for key in adapter.keys.values()
    ):
        raise VocabMoveError(
            f"Trainable tokens beneath DoRA on the LM head cannot follow new embeddings. {MERGE}"
        )
    new_ids: dict[str, list[int]] = {}
    tensors = {}
    for key in keys:
        (module, _, matrix), values = adapter.keys[key], adapter.tensors[key].read()
        layer = module + BENEATH_LORA * key.partition(module)[2].startswith(BENEATH_LORA)
        old_ids = _listed_ids(listed, layer, len(values), moved)
        if lost := sum(id not in moved.new_ids for id in old_ids):
            notes.append(
                f"{lost:,} trained tokens of {module} are gone. Any token made from one has its change."
            )
        targets = {layer: str(matrix)}
        if len(keys) == 1 and matrix == "input" and (head := _untied_head(mover)):
            targets[head] = "output"
            notes.append("The move untied the LM head, so the trained tokens now have rows there too.")
        for target, name in targets.items():
            ids, rows = mover.whole_rows(values, name, old_ids)
            if ids:
                new_ids[target], tensors[PREFIX + target + key.partition(layer)[2]] = ids, rows

    if stands_alone and not new_ids:
        raise VocabMoveError(
            "None of the adapter's tokens is in the new vocabulary, so nothing is left of it."
        )
    is_one_list = stands_alone or (isinstance(listed, list) and len(new_ids) == 1)
    changes: Config = {setting: next(iter(new_ids.values())) if is_one_list else new_ids or None}
    if stands_alone and not moved.model.tied:
        changes["target_modules"] = list(new_ids)
    return changes, tensors


def _untied_head(mover: TensorMover) -> str | None:
    """peft's name for the LM head, if the move untied it from the embeddings that the adapter trained."""
    outputs = mover.moved.model.layout.outputs
    if not outputs or mover.moved.used_mean or not mover.original.tied:
        return None
    head = outputs[0].removesuffix(".weight").replace("embed_out", "lm_head")  # GPT-NeoX's, once loaded
    parts = {key.part for key in mover.adapter.keys.values() if key.matrix == "output"}
    if "lora_B" in parts:
        return head + BENEATH_LORA
    if any(f".{name}." in f".{head}." for name in mover.adapter.config.get("modules_to_save") or ()):
        raise VocabMoveError(
            "The move untied the LM head, and peft cannot both save an untied head whole and train tokens in "
            "it. Move the model again with keep_tied=True, or merge the adapter and move the result."
        )
    return head


def _listed_ids(listed: object, module: str, count: int, moved: MovedFolder) -> list[int]:
    if isinstance(listed, dict):
        listed = next((ids for layer, ids in listed.items() if module.endswith(layer)), None)
    if not isinstance(listed, list) or len(listed) != count:
        raise VocabMoveError(f"The adapter's config does not list the {count} trained tokens of {module}.")
    if beyond := [id for id in listed if id not in range(len(moved.old))]:
        raise moved.mismatch(f"it trains the id {beyond[0]}, which was no token before the move. {IF_ADDED}")
    return listed
