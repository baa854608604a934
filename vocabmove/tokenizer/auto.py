"""Asking transformers' AutoTokenizer what a tokenizer is, since each class has rules of its own."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import settings
from vocabmove.tokenizer.hub import first_line, without_library_warnings
from vocabmove.tokenizer.settings import GENERIC_CLASS, Settings
from vocabmove.tokenizer.spec import Spec, post_processor_tokens, steps, tokens_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ATTRIBUTES = (
    "chat_template clean_up_tokenization_spaces model_input_names model_max_length padding_side "
    "response_template split_special_tokens truncation_side"
)


@dataclass(frozen=True)
class TokenizerClass:
    """The class that transformers reads a tokenizer with. A moved model keeps it; a vocabulary does not."""

    name: str = GENERIC_CLASS
    options: Settings = field(default_factory=dict)  # from which it builds its pipeline
    lowercased_outside: bool = False  # sentence-transformers puts that step in front of it


def auto_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    """What AutoTokenizer makes of a local folder, with no remote code."""
    with without_library_warnings():
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)
        except Exception as error:  # each class fails in its own way
            raise VocabMoveError(f"transformers could not load it ({first_line(error)})") from error


def class_of(tokenizer: PreTrainedTokenizerBase) -> TokenizerClass:
    name = type(tokenizer).__name__
    options = settings.class_options(tokenizer.init_kwargs)
    return TokenizerClass(GENERIC_CLASS if settings.is_generic(name) else name, options)


def config_of(tokenizer: PreTrainedTokenizerBase) -> Settings:
    """Its settings as they are now, since a user may have changed any of them since it was loaded."""
    config: Settings = {}
    for key in filter(settings.is_carried, tokenizer.init_kwargs):
        with suppress(TypeError, ValueError):
            config[key] = json.loads(json.dumps(tokenizer.init_kwargs[key]))
    config |= {name: getattr(tokenizer, name, None) for name in _ATTRIBUTES.split()}
    config |= tokenizer.special_tokens_map | {settings.LISTED: list(map(str, tokenizer.extra_special_tokens))}
    config["split_special_tokens"] = config["split_special_tokens"] or None
    if isinstance(config["chat_template"], dict):
        config["chat_template"] = listed_templates(config["chat_template"])
    return config | {"tokenizer_class": GENERIC_CLASS}  # nothing is left for a class to add


def spec_of(tokenizer: PreTrainedTokenizerBase, file: Spec | None = None) -> Spec:
    """Its pipeline. `file` is the tokenizer.json that it was loaded from.

    A class rebuilds the pipeline, and can lose steps that the model was trained with: GPT2Tokenizer drops
    SmolLM2's splitting of digits. So the file says which steps there are, and the class sets their options.
    """
    built = json.loads(tokenizer.backend_tokenizer.to_str())
    if (
        file is None
        or class_of(tokenizer).name == GENERIC_CLASS
        or _model_tokens(file) != _model_tokens(built)
    ):
        return built
    taken = [
        stage for stage in ("normalizer", "pre_tokenizer") if _outline(file, stage) == _outline(built, stage)
    ]
    if post_processor_tokens(built) or post_processor_tokens(file):
        taken.append("post_processor")
    return file | {key: built[key] for key in (*taken, "added_tokens")}


def listed_templates(templates: dict[str, str]) -> Any:
    """Named chat templates, in the form that tokenizer_config.json has for them."""
    if templates.keys() == {"default"}:
        return templates["default"]
    return [{"name": name, "template": template} for name, template in sorted(templates.items())]


def _model_tokens(spec: Spec) -> list[str]:
    return tokens_of({"model": spec["model"], "added_tokens": []})


def _outline(spec: Spec, stage: str) -> list[tuple[str, Any]]:
    return [(step["type"], step.get("pattern")) for step in steps(spec, stage)]
