"""The configs of a moved model."""

import json
from collections.abc import Collection
from typing import Any

from vocabmove.models.checkpoint.architecture import GENERATES
from vocabmove.models.checkpoint.parts import config_class, has_own_vocabulary, text_part, with_heights
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.token_ids import SINGLES, Config, Remapper, stored_ids
from vocabmove.tokenizer.hub import without_library_warnings


def model_config(source: Checkpoint, remapper: Remapper, height: int) -> Config:
    config, is_changed = remapper.remap(source.config), remapper.old.tokens != remapper.new.tokens
    if is_changed:
        _state_unsaid_ids(config, config_class(config), remapper)
    if is_changed or source.layout.height != height:
        config = with_heights(config, source.layout.height, height, len(remapper.new))
        if source.layout.per_layer:
            text_part(config)["vocab_size_per_layer_input"] = height
    for key, id in _reassigned(remapper).items():
        text_part(config)[key] = id
        config |= {key: id} if key in config else {}
    config.pop("_name_or_path", None)
    config.pop("transformers_weights", None)  # the weights are written under their usual name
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
    elif source.kind in GENERATES:
        # transformers reads these from config.json only as long as there is no generation_config.json.
        keys = _generation_keys() & {*source.config, *source.text_config}
        settings = (
            config | text_part(config) | {key: value for key, value in config.items() if value is not None}
        )
        generation = {key: value for key, value in settings.items() if key in keys}
    else:
        return None
    stops = _stops(remapper, generation)
    generation |= _reassigned(remapper)
    if len(stops) > 1:
        generation["eos_token_id"] = stops
    if suppressed := {*(generation.pop("suppress_tokens", None) or ()), *suppress}:
        generation["suppress_tokens"] = sorted(suppressed)
    return generation


def as_json(contents: Any) -> str:
    return json.dumps(contents, indent=2, ensure_ascii=False) + "\n"


def _generation_keys() -> set[str]:
    with without_library_warnings():
        from transformers import GenerationConfig

        return GenerationConfig().to_dict().keys() - {"transformers_version"}


def _state_unsaid_ids(config: Config, known: Any, remapper: Remapper) -> None:
    """A key left unsaid brings back its class's default, which is an id of the old vocabulary."""
    for key, part in config.items():
        if isinstance(part, dict) and (its_class := config_class(part, known, key)):
            if not has_own_vocabulary(
                key, part | {"vocab_size": 0} if hasattr(its_class, "vocab_size") else part
            ):
                _state_unsaid_ids(part, its_class, remapper)
            elif (offset := getattr(its_class, "vocab_offset", -1)) in remapper.ids:
                part.setdefault("vocab_offset", remapper.ids[offset])
    old, aliases = remapper.old, getattr(known, "attribute_map", {})
    defaults = {key: getattr(known, key) for key in dir(known) if SINGLES.search(key)}
    defaults = {key: id for key, id in defaults.items() if isinstance(id, int | list)}
    # A default that is no special token was meant for another vocabulary, so the tokenizer's role stands in.
    roles = [f"{role}_token_id" for role in ("bos", "eos", "pad")]
    found = {
        key: old.roles.get(key.removesuffix("_token_id")) for key in (roles if known is None else defaults)
    }
    found |= {key: id for key, id in defaults.items() if type(id) is int and id in old.fixed_ids}
    stated = {*config, *(aliases.get(key) for key in config)}
    for key, id in found.items():
        if key not in stated and (id is not None or key in roles or defaults[key] in range(len(old))):
            config[key] = None if id is None else remapper.ids.get(id)


def _reassigned(remapper: Remapper) -> Config:
    """The ids of the roles that the new tokenizer gave to other tokens."""
    found = {}
    for role in {"bos", "eos", "pad"} & remapper.new.roles.keys():
        key, old_id, new_id = f"{role}_token_id", remapper.old.roles.get(role), remapper.new.roles[role]
        # A classifier finds a text's last token by the config's padding id, so a first one counts too.
        if role == "pad" if old_id is None else remapper.ids.get(old_id) != new_id:
            found[key] = new_id
    return dict(sorted(found.items()))


def _stops(remapper: Remapper, generation: Config) -> list[int]:
    """With a new end token, the old ones still stop a generation, since they are what the model writes."""
    old_end, end = remapper.ids.get(remapper.old.roles.get("eos", -1)), remapper.new.roles.get("eos")
    if end is None or end == old_end:
        return []
    stated = [index for key, index in stored_ids(generation) if key == "eos_token_id"]
    return list(dict.fromkeys([end, *stated, *([] if old_end is None else [old_end])]))
