"""Tokenizers that transformers has loaded, and the texts on which two of them are compared."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.imports import AUTO_TOKENIZER, import_whole
from vocabmove.tokenizer import settings
from vocabmove.tokenizer.classes import GENERIC_CLASS, is_generic
from vocabmove.tokenizer.configured import TokenizerClass
from vocabmove.tokenizer.hub import Place
from vocabmove.tokenizer.settings import Settings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PROBES = (
    "The quick fox didn't jump; it's (self): [x]_y!",
    " 12 or 3456,  7.89\n\n    if x:\n\treturn  y ",
    "Déjà vu: Привет, مرحبا, नमस्ते, 世界, これはペンです 🙂",
)
_ATTRIBUTES = (
    "chat_template clean_up_tokenization_spaces model_input_names model_max_length padding_side "
    "response_template split_special_tokens truncation_side"
)


def has_transformers() -> bool:
    try:
        return importlib.util.find_spec("transformers") is not None
    except (ImportError, ValueError):
        return False


def auto_tokenizer(place: Place, reason: str, way_out: str) -> PreTrainedTokenizerBase:
    """What AutoTokenizer makes of a folder, with no remote code. `reason` says why it has to be asked."""
    if not has_transformers():
        raise VocabMoveError(f"{reason} Install the `models` extra, or {way_out}.")
    import_whole(AUTO_TOKENIZER)
    from transformers import AutoTokenizer

    name = place.folder if place.is_local else place.name
    options = {} if place.is_local else place.options | {"subfolder": place.subfolder or ""}
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # each class fails in its own way
        cause = str(error).strip().partition("\n")[0]
        raise VocabMoveError(
            f"{reason} transformers could not load it ({cause}). Instead, {way_out}."
        ) from error


def config_of(live: PreTrainedTokenizerBase) -> Settings:
    """Its settings as they are now, since a user may have changed any of them since it was loaded."""
    config: Settings = {}
    for key, value in live.init_kwargs.items():
        if not key.endswith("special_tokens") and not key.endswith("_token"):
            with suppress(TypeError, ValueError):
                config[key] = json.loads(json.dumps(value))
    config |= {name: getattr(live, name, None) for name in _ATTRIBUTES.split()}
    config |= {key: token for key, token in live.special_tokens_map.items() if isinstance(token, str)}
    named = set(live.special_tokens_map) - {settings.LISTED}
    config[settings.LISTED] = [
        token for token in live.all_special_tokens if all(config[key] != token for key in named)
    ]
    config["split_special_tokens"] = config["split_special_tokens"] or None
    if isinstance(config["chat_template"], dict):
        config["chat_template"] = listed_templates(config["chat_template"])
    config.pop("added_tokens_decoder", None)
    return config | {"tokenizer_class": GENERIC_CLASS}  # its pipeline is already the final one


def class_of(live: PreTrainedTokenizerBase) -> TokenizerClass:
    name = type(live).__name__.removesuffix("Fast")
    name = GENERIC_CLASS if is_generic(name) else name
    return TokenizerClass(name, name, options=settings.class_options(config_of(live)), witness=live)


def listed_templates(templates: dict[str, str]) -> Any:
    """Named chat templates, in the form that tokenizer_config.json has for them."""
    if templates.keys() == {"default"}:
        return templates["default"]
    return [{"name": name, "template": template} for name, template in sorted(templates.items())]


def probes_for(tokens: Sequence[str]) -> list[str]:
    """The usual probes and two made of the vocabulary's own words, which may be in any script."""
    words = [token for token in tokens if token.isalpha()]
    sample = words[:: max(len(words) // 40, 1)]
    return [*PROBES, " ".join(sample), "".join(sample[:12])]
