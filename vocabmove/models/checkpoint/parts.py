"""The parts of a config. A wrapper has one for its text model, beside those for pictures or sound."""

from collections.abc import Mapping
from typing import Any

from vocabmove.tokenizer.hub import without_library_warnings

Config = dict[str, Any]

TEXT_PARTS = ("text_config", "llm_config", "decoder")
_OTHER_PARTS = ("vision_config", "audio_config")
_HEIGHTS = ("vocab_size", "decoder_vocab_size", "vocab_size_per_layer_input")


def text_key(config: Mapping[str, Any]) -> str | None:
    """The key of the text model's config, or None where its settings are at the top."""
    return next((key for key in TEXT_PARTS if isinstance(config.get(key), dict) and config[key]), None)


def text_part(config: Config) -> Config:
    return config[key] if (key := text_key(config)) else config


def is_wrapper(config: Mapping[str, Any]) -> bool:
    return bool(text_key(config)) or any(config.get(key) for key in _OTHER_PARTS)


def has_own_vocabulary(key: str, part: Mapping[str, Any]) -> bool:
    """Whether a part numbers something other than the text's tokens, such as the codes of a codec."""
    return "vocab_size" in part and key not in (*TEXT_PARTS, "encoder")


def config_class(config: Mapping[str, Any], parent: Any = None, key: str | None = None) -> Any:
    """transformers' class for a config, which has its defaults, or None. `parent` may name a part's."""
    with without_library_warnings():
        from transformers import CONFIG_MAPPING

        named = getattr(parent, "sub_configs", {}).get(key)
        if hasattr(named, "sub_configs"):  # and not AutoConfig, which goes by the model type
            return named
        name = config.get("model_type")
        return CONFIG_MAPPING[name] if name in CONFIG_MAPPING else None  # noqa: SIM401 (lazy)


def setting(config: Config, part: str | None, name: str) -> Any:
    """A setting of a part, or of the top. A published config often leaves it to the class's default."""
    stated = config if part is None else config.get(part) or {}
    if name in stated:
        return stated[name]
    top = config_class(config)
    return getattr(top if part is None else config_class(stated, top, part), name, None)


def with_heights(config: Config, before: int, after: int, tokens: int) -> Config:
    """The config for an embedding matrix of `after` rows, wherever it states the `before` that it had."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, dict) and not has_own_vocabulary(key, value):
            return {name: changed(name, inner) for name, inner in value.items()}
        if key == "unpadded_vocab_size" and value:
            return tokens
        return after if key in _HEIGHTS and value == before else value

    found = {key: changed(key, value) for key, value in config.items()}
    text_part(found)["vocab_size"] = after
    if setting(config, None, "vocab_size") == before:
        found["vocab_size"] = after
    return found
