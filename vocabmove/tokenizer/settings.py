"""Settings: all of a `tokenizer_config.json` that stays true under the generic tokenizer class."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import count
from typing import Any

from vocabmove.tokenizer.spec import Spec, added_token, ids_of, steps, tokens_of, unknown_of

Settings = dict[str, Any]

GENERIC_CLASS = "PreTrainedTokenizerFast"  # reads tokenizer.json as it is
ROLE_KEYS = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
LISTED, NAMED = "additional_special_tokens", "extra_special_tokens"  # a list, and a dict by name
GUESSED = "vocabmove_guessed"  # the roles that nothing stated, and that were told from their spellings
SENTINEL = re.compile(r"<extra_id_\d+>")
WITH_SEGMENTS = ["input_ids", "token_type_ids", "attention_mask"]

# How the tokens were learned, so they never pass from one vocabulary to another.
_OF_THE_TOKENS = re.compile("wordpiece_merges|token_rules|learned_by|vocabmove_.*")
# A class builds its pipeline from these, and the generic one has the result in tokenizer.json.
_CLASS_OPTIONS = re.compile(
    "add_prefix_space|do_basic_tokenize|do_lower_case|errors|extra_ids|keep_accents|legacy|never_split|"
    "remove_space|sp_model_kwargs|spaces_between_special_tokens|split_by_punct|strip_accents|"
    "tokenize_chinese_chars|trim_offsets|unk_id|use_default_system_prompt|vocab_type|fix_mistral_regex"
)
# These describe the files that were read, or the call that read them.
_OF_THE_FILES = re.compile(
    r".*_files?|_.*|added_tokens_decoder|auto_map|backend|cache_dir|device_map|files_loaded|from_slow|is_local|"
    "local_files_only|max_len|merges|mistral_format|name_or_path|revision|subfolder|(slow_)?tokenizer_class|token|"
    "post_processor|tokenizer_padding|tokenizer_truncation|trust_remote_code|"
    "use_auth_token|use_fast|vocab|vocab_size|.*_token_ids?"
)
_SPECIALS = re.compile(r".*_token|(additional|extra|model_specific)_special_tokens")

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


def is_generic(name: str) -> bool:
    return name.removesuffix("Fast") in ("PreTrainedTokenizer", "TokenizersBackend")


def own_settings(spec: Spec, **more: object) -> Settings:
    """Settings for a vocabulary made here, where a special token's name in a text is just text."""
    unknown = unknown_of(spec)
    named = {} if unknown is None else {"unk_token": unknown, "split_special_tokens": True}
    return (
        {"tokenizer_class": GENERIC_CLASS, "model_input_names": ["input_ids", "attention_mask"]}
        | named
        | more
    )


def reconcile(spec: Spec, config: Mapping[str, Any]) -> tuple[Spec, Settings]:
    """Fold the config's special tokens into the spec, and keep every setting that is not about the files."""
    specials = [token["content"] for token in spec["added_tokens"] if token["special"]]
    settings = own_settings(spec)
    if specials or config:
        settings.pop("split_special_tokens", None)
    if not is_generic(config.get("tokenizer_class") or ""):
        guessed = {
            key: name for key, name in usual_roles(specials).items() if key not in {*settings, *config}
        }
        settings |= guessed | ({GUESSED: guessed} if guessed else {})
        if _uses_segments(spec):
            settings["model_input_names"] = WITH_SEGMENTS
    settings |= {key: value for key, value in config.items() if value is not None and is_carried(key)}

    settings = {key: value for key, value in settings.items() if key not in ROLE_KEYS or key not in config}
    settings |= _specials_of(config)
    ids = ids_of(spec, map(content_of, named_tokens(settings)))
    settings = with_specials_spelled(settings, lambda token: _present(token, ids))
    if not settings.get("split_special_tokens"):
        spec = _with_specials(spec, {name: ids[name] for name in named_tokens(settings)})
    return spec, settings


def named_tokens(settings: Mapping[str, Any]) -> list[Any]:
    """The special tokens of settings or of a config, in the order in which transformers adds them."""
    found = _specials_of(settings)
    roles = [found[key] for key in ROLE_KEYS if key in found]
    return [*roles, *found.get(NAMED, {}).values(), *found.get(LISTED, ())]


def with_specials_spelled(settings: Settings, spell: Callable[[Any], str | None]) -> Settings:
    """The settings with each special token passed through `spell`, which gives None to drop one."""
    spelled = {key: spell(settings[key]) for key in ROLE_KEYS if key in settings}
    named = {name: spell(token) for name, token in settings.get(NAMED, {}).items()}
    changed: Settings = {
        **spelled,
        NAMED: {name: token for name, token in named.items() if token},
        LISTED: list(dict.fromkeys(filter(None, map(spell, settings.get(LISTED, ()))))),
    }
    return {key: value for key, value in (settings | changed).items() if value or key not in changed}


def with_config_tokens(spec: Spec, config: Mapping[str, Any]) -> Spec:
    """The spec with the added tokens that transformers takes from the config, even ones that it lacked."""
    listed = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0]))
    ids = ids_of(spec, map(content_of, [*(token for _, token in listed), *named_tokens(config)]))
    new_ids = count(len(tokens_of(spec)))
    added = {token["content"]: token for token in spec["added_tokens"]}

    def add(token: Any, *, special: bool) -> None:
        content = content_of(token)
        if content not in ids:
            ids[content] = next(new_ids)
        entry = added.get(content) or added_token(content, ids[content], special=special)
        flags = entry.keys() & token.keys() - {"id"} if isinstance(token, Mapping) else ()
        added[content] = entry | {flag: token[flag] for flag in flags}

    for _, token in listed:
        add(token, special=False)
    stays_text = ids if config.get("split_special_tokens") else {}
    for token in named_tokens(config):
        if content_of(token) not in added and content_of(token) not in stays_text:
            add(token, special=True)
    return {**spec, "added_tokens": list(added.values())}


def content_of(token: Any) -> str:
    return str(token["content"] if isinstance(token, Mapping) else token)


def class_options(config: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in config.items() if _CLASS_OPTIONS.fullmatch(key)}


def is_of_the_tokens(key: str) -> bool:
    return bool(_OF_THE_TOKENS.fullmatch(key))


def usual_roles(specials: list[str]) -> Settings:
    found = {role: [name for name in names if name in specials] for role, names in _USUAL_NAMES.items()}
    if found["mask"] == ["<mask>"]:  # RoBERTa and its relatives put these two round a text
        found |= {"cls": found["cls"] or found["bos"], "sep": found["sep"] or found["eos"]}
    return {f"{role}_token": names[0] for role, names in found.items() if names}


def is_carried(key: str) -> bool:
    """Whether a key of a config is a setting. One that is not known here is kept."""
    is_other = any(kind.fullmatch(key) for kind in (_CLASS_OPTIONS, _OF_THE_FILES, _SPECIALS))
    return not is_other or key in ("add_bos_token", "add_eos_token") or is_of_the_tokens(key)


def _specials_of(config: Mapping[str, Any]) -> Settings:
    """The special tokens, which each version of transformers writes in its own way, in one form."""
    singles = {
        key: token
        for key, token in config.items()
        if key.endswith("_token")
        and token
        and isinstance(token, str | Mapping)
        and not _OF_THE_FILES.fullmatch(key)
    }
    groups = [config.get(key) or () for key in ("model_specific_special_tokens", NAMED, LISTED)]
    named = {key: token for group in groups if isinstance(group, Mapping) for key, token in group.items()}
    return {key: token for key, token in singles.items() if key in ROLE_KEYS} | {
        NAMED: {key: token for key, token in (named | singles).items() if key not in ROLE_KEYS},
        LISTED: [token for group in groups if not isinstance(group, Mapping) for token in group],
    }


def _present(token: Any, tokens: Collection[str]) -> str | None:
    return content_of(token) if content_of(token) in tokens else None


def _uses_segments(spec: Spec) -> bool:
    processors = steps(spec, "post_processor")
    parts = [part for step in processors for item in step.get("pair", []) for part in item.values()]
    has_cls = any(token["content"] in _USUAL_NAMES["cls"] for token in spec["added_tokens"])
    return has_cls and (
        any(step["type"] == "BertProcessing" for step in processors) or any(part["type_id"] for part in parts)
    )


def _with_specials(spec: Spec, ids: Mapping[str, int]) -> Spec:
    added = {token["content"]: token for token in spec["added_tokens"]}
    for name, id in ids.items():
        added[name] = added.get(name, added_token(name, id)) | {"special": True}
    return {**spec, "added_tokens": sorted(added.values(), key=lambda token: token["id"])}
