"""The JSON files of a moved model: its configs, and a tokenizer that AutoTokenizer reads as it is written."""

import json
from collections.abc import Collection
from typing import Any

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoints import families
from vocabmove.models.checkpoints.source import Source
from vocabmove.models.checkpoints.stored_ids import Config, Remapper, stored_ids

# A model without generation_config.json keeps these in config.json, and stops reading them once it has one.
GENERATION_KEYS = (
    "do_sample early_stopping length_penalty max_length min_length no_repeat_ngram_size num_beams "
    "repetition_penalty temperature top_k top_p"
)
QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PLAIN_TOKENIZER = '''\
"""Reads tokenizer.json as it is. Used only with trust_remote_code=True, which this folder does not need."""

from transformers import PreTrainedTokenizerFast


class PlainTokenizer(PreTrainedTokenizerFast):
    pass
'''


def model_config(source: Source, remapper: Remapper, *, height: int, untie: bool) -> Config:
    config: Config = remapper.remap(source.config) | {"vocab_size": height}
    # A key left unsaid brings back its class's default, which is an id of the old vocabulary.
    for role in ("bos", "eos", "pad"):
        old_id = None if (role, source.kind) == ("pad", "causal") else source.vocabulary.roles.get(role)
        config.setdefault(f"{role}_token_id", None if old_id is None else remapper.ids.get(old_id))
    for key in ("tokenizer_class", "_name_or_path"):
        config.pop(key, None)
    if untie:
        config["tie_word_embeddings"] = False
    if "auto_map" in config and not source.files.is_local:
        config["auto_map"] = {
            auto: f"{source.files.name}--{name}" if isinstance(name, str) and "--" not in name else name
            for auto, name in config["auto_map"].items()
        }
    return config


def generation_config(
    source: Source, remapper: Remapper, config: Config, suppress: Collection[int]
) -> Config | None:
    if source.generation_config is not None:
        generation = remapper.remap(source.generation_config)
    elif source.kind in ("causal", "seq2seq"):
        keys = {key for key, _ in stored_ids(config)} | set(GENERATION_KEYS.split())
        generation = {key: value for key, value in config.items() if key in keys}
    else:
        return None
    if suppressed := {*(generation.pop("suppress_tokens", None) or ()), *suppress}:
        generation["suppress_tokens"] = sorted(suppressed)
    return generation


def tokenizer_files(source: Source, vocabulary: Vocabulary, notes: list[str]) -> dict[str, str]:
    files = dict(vocabulary.backend.files())
    settings = json.loads(files["tokenizer_config.json"])
    model_type = source.config.get("model_type")
    if model_type in families.OWN_TOKENIZER_CLASS:
        for role in ("unk", "eos", "pad"):  # that class would add a token of its own for a role left unsaid
            settings.setdefault(f"{role}_token", None)
        if model_type != "qwen2" or not _is_qwen2_pipeline(vocabulary.backend.spec):
            # With an auto_map, AutoTokenizer goes back to `tokenizer_class`, without running the file.
            settings["auto_map"] = {"AutoTokenizer": [None, "tokenization_plain.PlainTokenizer"]}
            files["tokenization_plain.py"] = PLAIN_TOKENIZER
            notes.append(
                f"AutoTokenizer would cut this vocabulary's texts by {model_type}'s own rules, so "
                "tokenizer_config.json has an `auto_map` that stops it. Loading needs no `trust_remote_code`."
            )
    return files | {"tokenizer_config.json": as_json(settings)}


def as_json(contents: Any) -> str:
    return json.dumps(contents, indent=2, ensure_ascii=False) + "\n"


def _is_qwen2_pipeline(spec: Config) -> bool:
    model = spec["model"]
    options = (
        "unk_token",
        "continuing_subword_prefix",
        "end_of_word_suffix",
        "byte_fallback",
        "ignore_merges",
    )
    match spec.get("normalizer"), spec.get("pre_tokenizer"):
        case {"type": "NFC"}, {
            "pretokenizers": [
                {"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
                {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            ]
        }:
            return pattern == QWEN2_PATTERN and "merges" in model and not any(map(model.get, options))
    return False
