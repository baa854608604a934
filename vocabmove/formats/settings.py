"""Settings: the part of a `tokenizer_config.json` that stays true under the generic tokenizer class."""

from collections.abc import Mapping
from typing import Any

from vocabmove.formats.spec import Spec, added_token, steps, tokens_of, unknown_of, with_steps
from vocabmove.pieces import ROLES

Settings = dict[str, Any]

# Under any other class, transformers rebuilds the pipeline and ignores most of tokenizer.json.
GENERIC_CLASS = "PreTrainedTokenizerFast"
_KEPT = (
    "chat_template",
    "clean_up_tokenization_spaces",
    "model_input_names",
    "model_max_length",
    "padding_side",
    "split_special_tokens",
    "truncation_side",
    "wordpiece_merges",
)
# Many published configs name no special tokens and rely on their class's defaults.
_USUAL_NAMES = {
    "eos": ("</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
    "bos": ("<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>", "<|endoftext|>"),
    "sep": ("[SEP]", "<sep>"),
    "cls": ("[CLS]", "<cls>"),
    "mask": ("[MASK]", "<mask>"),
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>", "<|endoftext|>"),
}
USUAL_SPECIALS = frozenset(name for names in _USUAL_NAMES.values() for name in names)
_WITHOUT_SEGMENTS = {"distilbert", "mpnet", "modernbert"}


def own_settings(spec: Spec, **more: object) -> Settings:
    """Settings for a vocabulary made here, where a special token's name in a text is just text."""
    unknown = unknown_of(spec)
    named = {} if unknown is None else {"unk_token": unknown, "split_special_tokens": True}
    return (
        {"tokenizer_class": GENERIC_CLASS, "model_input_names": ["input_ids", "attention_mask"]}
        | named
        | more
    )


def reconcile(spec: Spec, config: Mapping[str, Any], model_type: str | None = None) -> tuple[Spec, Settings]:
    """Fold into the spec what transformers would take from the config, and keep the settings that remain."""
    spec = _with_config_tokens(_with_config_pipeline(spec, config), config)
    ids = {token: id for id, token in enumerate(tokens_of(spec))}
    specials = [token["content"] for token in spec["added_tokens"] if token["special"]]
    settings = own_settings(spec)
    if specials or config:
        settings.pop("split_special_tokens", None)
    if _uses_segments(spec) and model_type not in _WITHOUT_SEGMENTS:
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    if config.get("tokenizer_class") not in {GENERIC_CLASS, "TokenizersBackend"}:
        settings = usual_roles(specials) | settings
    settings |= {key: config[key] for key in _KEPT if config.get(key) is not None}

    extras = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    named = {f"{role}_token": config[f"{role}_token"] for role in ROLES if f"{role}_token" in config}
    settings = {key: value for key, value in settings.items() if key not in named}
    settings |= {key: _content(token) for key, token in named.items() if _content(token) in ids}
    if isinstance(extras, Mapping):
        settings["extra_special_tokens"] = {
            key: _content(t) for key, t in extras.items() if _content(t) in ids
        }
    elif listed := [_content(token) for token in extras if _content(token) in ids]:
        settings["additional_special_tokens"] = listed

    if not settings.get("split_special_tokens"):
        names = [settings.get(f"{role}_token") for role in ROLES] + settings.get(
            "additional_special_tokens", []
        )
        spec = _with_specials(spec, {name: ids[name] for name in names if name is not None})
    return spec, settings


def _content(token: object) -> str | None:
    token = token.get("content") if isinstance(token, Mapping) else token
    return None if token is None else str(token)


def usual_roles(specials: list[str]) -> Settings:
    found = {role: [name for name in names if name in specials] for role, names in _USUAL_NAMES.items()}
    if found["mask"] == ["<mask>"]:  # RoBERTa and its relatives frame a text with these two
        found |= {"cls": found["cls"] or found["bos"], "sep": found["sep"] or found["eos"]}
    return {f"{role}_token": names[0] for role, names in found.items() if names}


def _uses_segments(spec: Spec) -> bool:
    processors = steps(spec, "post_processor")
    parts = [part for step in processors for item in step.get("pair", []) for part in item.values()]
    framed = any(token["content"] in _USUAL_NAMES["cls"] for token in spec["added_tokens"])
    return framed and (
        any(step["type"] == "BertProcessing" for step in processors) or any(part["type_id"] for part in parts)
    )


def _with_config_pipeline(spec: Spec, config: Mapping[str, Any]) -> Spec:
    """Two settings that BERT's and GPT-2's classes apply over what tokenizer.json says."""

    def applied(stage: str, kind: str, option: str, key: str) -> list[Spec]:
        found = steps(spec, stage)
        applies = len(found) == 1 and found[0]["type"] == kind and isinstance(config.get(key), bool)
        return [found[0] | {option: config[key]}] if applies else found

    if config.get("tokenizer_class") in {GENERIC_CLASS, "TokenizersBackend"}:
        return spec
    return with_steps(
        spec,
        normalizer=applied("normalizer", "BertNormalizer", "lowercase", "do_lower_case"),
        pre_tokenizer=applied("pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space"),
    )


def _with_config_tokens(spec: Spec, config: Mapping[str, Any]) -> Spec:
    """Older folders list their added tokens only in the config."""
    listed = sorted((int(id), token) for id, token in config.get("added_tokens_decoder", {}).items())
    added = list(spec["added_tokens"])
    present = {token["content"] for token in added}
    ids = {token: id for id, token in enumerate(tokens_of(spec))}
    for _, token in listed:
        if token["content"] not in present:
            entry = added_token(token["content"], ids.setdefault(token["content"], len(ids)), special=False)
            added.append(entry | {flag: token[flag] for flag in entry.keys() - {"id"} if flag in token})
    return {**spec, "added_tokens": added}


def _with_specials(spec: Spec, ids: Mapping[str, int]) -> Spec:
    added = {token["content"]: token for token in spec["added_tokens"]}
    for name, id in ids.items():
        added[name] = added.get(name, added_token(name, id)) | {"special": True}
    return {**spec, "added_tokens": sorted(added.values(), key=lambda token: token["id"])}
