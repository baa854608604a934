"""What an adapter's config says about tokens: the ids that it stores, and the tie between the tables."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.weights import Stored
from vocabmove.models.export.adapter.matching import MERGE
from vocabmove.models.export.adapter.reading import PREFIX, Adapter
from vocabmove.models.export.adapter.rows import Rebuilder
from vocabmove.models.export.history import History

Config = dict[str, Any]
Tensors = dict[str, Stored | np.ndarray]

TRAINED_ROWS = "trainable_tokens_delta"
# When an adapter loads, these take a part out of the base weights, which they compute from all the rows.
_DECOMPOSING = re.compile("pissa|olora|corda|loftq|lora_ga|astra")


def require_movable(adapter: Adapter) -> None:
    if adapter.config.get("cpt_token_ids"):
        raise VocabMoveError("A CPT adapter's prompt is a fixed list of old tokens. Train it again.")
    start = str(adapter.config.get("init_lora_weights")).lower()
    on_tables = any(name.table and name.part.startswith("lora_") for name in adapter.names.values())
    if on_tables and _DECOMPOSING.match(start):
        raise VocabMoveError(f"With init_lora_weights={start!r}, LoRA on a token table cannot move. {MERGE}")


def respell_invocation(config: Config, history: History) -> None:
    """An activated LoRA starts work at these ids, and the new vocabulary may cut their text otherwise."""
    if ids := config.get("alora_invocation_tokens"):
        config["alora_invocation_tokens"] = history.move.new.encode(history.move.old.decode(ids))


def move_trained_tokens(config: Config, tensors: Tensors, rebuilder: Rebuilder, notes: list[str]) -> None:
    """Renumber the tokens whose rows were trained whole. A head that was untied gets rows of its own."""
    adapter, history = rebuilder.adapter, rebuilder.history
    stands_alone = config["peft_type"] == "TRAINABLE_TOKENS"
    setting = "token_indices" if stands_alone else "trainable_token_indices"
    listed = config.get(setting)
    keys = [key for key, name in adapter.names.items() if name.part == TRAINED_ROWS]
    if not keys:
        return
    indices: dict[str, list[int]] = {}
    for key in keys:
        name, values = adapter.names[key], adapter.tensors[key].read()
        if name.table is None:
            raise VocabMoveError(
                f"The adapter trains rows of {name.module}, which is no token table. {MERGE}"
            )
        rebuilder.require_width(key, values.shape[-1], name.table)
        old_ids = _trained_ids(listed, name.module, len(values), history)
        kept = [at for at, index in enumerate(old_ids) if index in history.survivors]
        if len(kept) < len(old_ids):
            notes.append(
                f"Dropped {len(old_ids) - len(kept):,} trained rows of {name.module}, whose tokens are gone."
            )
        del tensors[key]
        targets = {name.module: name.table}
        if kept and len(keys) == 1 and name.table == "input" and _was_untied(rebuilder):
            targets[history.model.layout.outputs[0].removesuffix(".weight")] = "output"
            notes.append("The move untied the head, so the trained tokens now have rows in both tables.")
        for module, table in targets.items() if kept else ():
            ids = [old_ids[at] for at in kept]
            tensors[PREFIX + module + key.partition(name.module)[2]] = rebuilder.trained_rows(
                values[kept], table, ids
            )
            indices[module] = [history.survivors[index] for index in ids]

    if stands_alone and not indices:
        raise VocabMoveError(
            "None of the adapter's tokens is in the new vocabulary, so nothing is left of it."
        )
    if stands_alone:
        config[setting] = next(iter(indices.values()))
        if not history.model.tied:
            config["target_modules"] = list(indices)
    elif isinstance(listed, list) and len(indices) == 1:
        config[setting] = next(iter(indices.values()))
    else:
        config[setting] = indices or None


def untie(config: Config, adapter: Adapter, history: History) -> None:
    """peft cannot tie an adapter's two tables on a model whose own are apart, so name the head's outright."""
    if not config.get("ensure_weight_tying") or not history.model.layout.outputs:
        return
    config["ensure_weight_tying"] = False
    parts = {name.part: name.module for name in adapter.names.values() if name.table == "output"}
    head = parts.get("lora_B") or parts.get("weight")
    setting = "target_modules" if "lora_B" in parts else "modules_to_save"
    listed = config.get(setting)
    if head and isinstance(listed, str):
        config[setting] = f"(?:{listed})|{re.escape(head)}"
    elif head and listed and head not in listed:
        config[setting] = [*listed, head]


def _trained_ids(listed: object, module: str, count: int, history: History) -> list[int]:
    if isinstance(listed, dict):
        listed = next((ids for layer, ids in listed.items() if module.endswith(layer)), None)
    if not isinstance(listed, list) or len(listed) != count:
        raise VocabMoveError(f"The adapter's config does not list the {count} trained tokens of {module}.")
    if beyond := [index for index in listed if index not in range(len(history.move.old))]:
        raise VocabMoveError(
            f"The adapter trains the id {beyond[0]}, which was no token before the move. If tokens were "
            f"added for its training, merge it into its base model and move the result. {history.advice}"
        )
    return listed


def _was_untied(rebuilder: Rebuilder) -> bool:
    history = rebuilder.history
    return bool(history.model.layout.outputs) and not history.rows_are_means and rebuilder.original.tied
