"""The configs of a moved model."""

import json
from collections.abc import Collection
from typing import Any

from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.token_ids import Config, Remapper, stored_ids

# A model without generation_config.json keeps these in config.json, and stops reading them once it has one.
GENERATION_KEYS = (
    "do_sample early_stopping length_penalty max_length min_length no_repeat_ngram_size num_beams "
    "repetition_penalty temperature top_k top_p"
)


def model_config(source: Checkpoint, remapper: Remapper, height: int) -> Config:
    config: Config = remapper.remap(source.config) | {"vocab_size": height}
    if remapper.old.tokens != remapper.new.tokens:
        # A key left unsaid brings back its class's default, which is an id of the old vocabulary.
        for role in ("bos", "eos", "pad"):
            old_id = None if (role, source.kind) == ("pad", "causal") else source.vocabulary.roles.get(role)
            config.setdefault(f"{role}_token_id", None if old_id is None else remapper.ids.get(old_id))
    config |= _reassigned(remapper, config)
    config.pop("_name_or_path", None)
    if "auto_map" in config and not source.files.is_local:
        config["auto_map"] = {
            auto: f"{source.files.name}--{name}" if isinstance(name, str) and "--" not in name else name
            for auto, name in config["auto_map"].items()
        }
    return config


def generation_config(
    source: Checkpoint, remapper: Remapper, config: Config, suppress: Collection[int]
) -> Config | None:
    if source.generation_config is not None:
        generation = remapper.remap(source.generation_config)
    elif source.kind in ("causal", "seq2seq"):
        keys = {key for key, _ in stored_ids(config)} | set(GENERATION_KEYS.split())
        generation = {key: value for key, value in config.items() if key in keys}
    else:
        return None
    stops = _stops(remapper, generation)
    generation |= _reassigned(remapper, generation)
    if len(stops) > 1:
        generation["eos_token_id"] = stops
    if suppressed := {*(generation.pop("suppress_tokens", None) or ()), *suppress}:
        generation["suppress_tokens"] = sorted(suppressed)
    return generation


def as_json(contents: Any) -> str:
    return json.dumps(contents, indent=2, ensure_ascii=False) + "\n"


def _reassigned(remapper: Remapper, config: Config) -> Config:
    """The ids of the roles that the new tokenizer gave to other tokens."""
    found = {}
    for role in {"bos", "eos", "pad"} & remapper.new.roles.keys():
        key, old_id, new_id = f"{role}_token_id", remapper.old.roles.get(role), remapper.new.roles[role]
        is_first_pad = role == "pad" and config.get(key) is None
        if is_first_pad if old_id is None else remapper.ids.get(old_id) != new_id:
            found[key] = new_id
    return dict(sorted(found.items()))


def _stops(remapper: Remapper, generation: Config) -> list[int]:
    """With a new end token, the old ones still stop a generation, since they are what the model writes."""
    old_end, end = remapper.ids.get(remapper.old.roles.get("eos", -1)), remapper.new.roles.get("eos")
    if end is None or end == old_end:
        return []
    stated = [index for key, index in stored_ids(generation) if key == "eos_token_id"]
    return list(dict.fromkeys([end, *stated, *([] if old_end is None else [old_end])]))
