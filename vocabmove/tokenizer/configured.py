"""A tokenizer's files as AutoTokenizer reads them: with the defaults and the options of their class."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenizers import Tokenizer

from vocabmove.tokenizer import classes, settings
from vocabmove.tokenizer.classes import CLASSES, GENERIC_CLASS, Rules
from vocabmove.tokenizer.settings import Settings
from vocabmove.tokenizer.spec import Spec, ids_of, steps, tokens_of, with_steps

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class TokenizerClass:
    """How transformers reads a tokenizer. A vocabulary does not keep this, and a moved model does."""

    name: str = GENERIC_CLASS  # the class that AutoTokenizer picks
    stated: str | None = GENERIC_CLASS  # the one that the config names
    model_type: str | None = None  # of the config.json beside it
    options: Settings = field(default_factory=dict)
    unsaid: frozenset[str] = frozenset()  # the settings that the config left to the class
    pipeline: Spec | None = None  # what its files state, where it was read from files
    unmodelled: tuple[str, ...] = ()  # each class or option whose effect only transformers knows
    witness: PreTrainedTokenizerBase | None = None  # the tokenizer itself, where transformers has loaded it


class Loaded(NamedTuple):
    spec: Spec
    settings: Settings
    tokenizer_class: TokenizerClass = TokenizerClass()


def configure(
    spec: Spec, config: Settings, model_config: Mapping[str, Any], *, states_pipeline: bool
) -> Loaded:
    """`states_pipeline` is false for the older files, which list tokens and leave the rest to the class."""
    model_type = model_config.get("model_type")
    stated = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = classes.resolve(stated, model_type, spec, auto_map=bool(config.get("auto_map")))
    options, rules = settings.class_options(config), CLASSES.get(name or "")
    unmodelled = [f"the option `{key}`" for key in settings.unknown_options(config)]
    if name not in (None, GENERIC_CLASS, *CLASSES) or (config.get("auto_map") and name != GENERIC_CLASS):
        unmodelled.insert(0, f"the class `{name}`" if rules is None and name else "code of its own")
    if rules is not None and not classes.suits(rules, spec):
        name, rules = None, None  # the class could not read these tokens at all, so the file decides

    unsaid = frozenset({"model_input_names", *settings.ROLE_KEYS} - config.keys())
    if "max_len" in config:
        config = {"model_max_length": config["max_len"]} | config
    if rules is not None:
        config = _defaults(rules, spec, model_type) | config
        if states_pipeline:
            spec = _with_options(rules, options, spec)
        else:
            spec = classes.as_built(rules, options, {**spec, "added_tokens": []})
    if rules is not None or (stated and name == GENERIC_CLASS and classes.is_generic(stated)):
        config = config | {"tokenizer_class": GENERIC_CLASS}  # nothing is left to guess
    spec, kept = settings.reconcile(settings.with_config_tokens(spec, config), config)
    if name == GENERIC_CLASS and "model_input_names" in unsaid:
        kept["model_input_names"] = ["input_ids", "attention_mask"]
    if rules is not None:
        spec = _with_frame(rules, spec, kept, states_pipeline)
    found = TokenizerClass(
        name or GENERIC_CLASS,
        stated if name or model_type else GENERIC_CLASS,
        model_type,
        options,
        unsaid,
        classes.pipeline_of(spec),
        tuple(unmodelled),
    )
    return Loaded(spec, kept, found)


def frame_of(spec: Spec) -> list[list[tuple[int | None, int]]]:
    """The id and segment of each place in a framed text and in a framed pair. A text's own id is None."""
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    library = Tokenizer.from_str(json.dumps({"model": model, "post_processor": spec["post_processor"]}))
    return [
        [
            (id if is_special else None, segment)
            for id, is_special, segment in zip(
                found.ids, found.special_tokens_mask, found.type_ids, strict=True
            )
        ]
        for found in (library.encode("a"), library.encode("a", "a"))
    ]


def _defaults(rules: Rules, spec: Spec, model_type: str | None) -> Settings:
    tokens = tokens_of(spec)
    defaults: Settings = {f"{role}_token": token for role, token in rules.roles.items() if token in tokens}
    if rules is CLASSES["T5Tokenizer"]:
        defaults[settings.LISTED] = list(filter(settings.SENTINEL.fullmatch, reversed(tokens)))
    if rules.segments and model_type != "distilbert":  # which ignores them, and in version 4 refuses them
        defaults["model_input_names"] = settings.WITH_SEGMENTS
    return defaults | ({"padding_side": "left"} if rules.pads_left else {})


def _with_options(rules: Rules, options: Settings, spec: Spec) -> Spec:
    """The options that a class applies over what tokenizer.json says, in every version of transformers."""
    if rules.stages is None:
        return spec
    normalizers, splitters = steps(spec, "normalizer"), steps(spec, "pre_tokenizer")
    if [step["type"] for step in normalizers] == ["BertNormalizer"] and rules.model["type"] == "WordPiece":
        normalizers = rules.stages(options)["normalizer"]
    if [step["type"] for step in splitters] == ["ByteLevel"]:
        splitters = [splitters[0] | {"add_prefix_space": bool(options.get("add_prefix_space"))}]
    return with_steps(spec, normalizer=normalizers, pre_tokenizer=splitters)


def _with_frame(rules: Rules, spec: Spec, kept: Settings, states_pipeline: bool) -> Spec:
    """The class's own framing, or else, for the older files, the one that the config asks for."""
    if rules.frame is not None:
        single, pair = rules.frame
    elif states_pipeline:
        return spec
    else:
        start, end = ([role] * bool(kept.get(f"add_{role}_token")) for role in ("bos", "eos"))
        single = " ".join([*start, "$A", *end])
        pair = " ".join([single, *(f"{part}:1" for part in (*start, "$B", *end))])
    roles = {part.partition(":")[0] for part in pair.split() if part[0] != "$"}
    if not all(f"{role}_token" in kept for role in roles):
        return spec
    names = {role: kept[f"{role}_token"] for role in roles}
    ids = ids_of(spec, names.values())

    def template(parts: str) -> list[Spec]:
        return [
            {
                "Sequence" if part[0] == "$" else "SpecialToken": {
                    "id": names.get(part, part[1:]),
                    "type_id": int(segment or 0),
                }
            }
            for part, _, segment in (item.partition(":") for item in parts.split())
        ]

    processor = {
        "type": "TemplateProcessing",
        "single": template(single),
        "pair": template(pair),
        "special_tokens": {
            name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in sorted(names.values())
        },
    }
    framed = with_steps(spec, post_processor=[processor])
    # The file's own may do more, such as trimming offsets, so it stays if it frames alike.
    return spec if frame_of(spec) == frame_of(framed) else framed
