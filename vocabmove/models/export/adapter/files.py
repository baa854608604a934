"""An adapter's config and tensors, and what each tensor's name says about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary, load
from vocabmove.models.checkpoint.layouts import BIAS, INPUT, OUTPUT
from vocabmove.models.checkpoint.weights import Stored, read_header
from vocabmove.tokenizer.files import read_json
from vocabmove.tokenizer.hub import Repo

if TYPE_CHECKING:
    from peft import PeftModel

AdapterSource: TypeAlias = "str | os.PathLike[str] | PeftModel"

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
INVOCATION = "alora_invocation_tokens"
TRAINABLE_TOKENS = "trainable_tokens_delta"
_KEY = re.compile(
    rf"(?:{re.escape(PREFIX)})?(?P<module>.*?)(?:\.(?:base_layer|token_adapter|modules_to_save))*"
    r"(?:^|\.)(?P<part>lora_\w+\.(?:weight|bias)|\w+)"
)


class Key(NamedTuple):
    """What a tensor's name says about it."""

    module: str  # the model's own layer
    part: str  # what the adapter stores for that layer, such as `lora_A`
    matrix: Literal["input", "output", "bias"] | None  # the embeddings, the LM head, or its bias


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]
    tensors: dict[str, Stored]
    keys: dict[str, Key]
    tokenizer: Vocabulary | None  # the one that was saved beside it

    @property
    def base(self) -> str:
        """The hub name or folder of the model that it was trained on, if it says."""
        return str(self.config.get("base_model_name_or_path") or "")

    @property
    def depends_on_ids(self) -> bool:
        return any(key.matrix for key in self.keys.values()) or bool(self.config.get(INVOCATION))

    @property
    def trainable_token_keys(self) -> list[str]:
        return [name for name, key in self.keys.items() if key.part == TRAINABLE_TOKENS]

    def find(self, module: str, part: str) -> str | None:
        return next((name for name, key in self.keys.items() if key[:2] == (module, part)), None)


@contextmanager
def open_adapter(adapter: AdapterSource) -> Iterator[Adapter]:
    """A folder, a hub name, or the active adapter of a model in memory."""
    if isinstance(adapter, str | os.PathLike):
        yield _read(adapter)
        return
    active = getattr(adapter, "active_adapter", None)
    if not hasattr(adapter, "peft_config") or not isinstance(active, str):
        raise VocabMoveError(
            "The adapter must be a folder, a hub name, or a PeftModel with one active adapter, "
            f"not {type(adapter).__name__}."
        )
    with TemporaryDirectory(prefix="vocabmove-") as folder:
        adapter.save_pretrained(folder, selected_adapters=[active])
        yield _read(Path(folder, "" if active == "default" else active))


def _read(source: str | os.PathLike[str]) -> Adapter:
    if Path(source).expanduser().is_file():
        raise VocabMoveError(f"{source} is a file. Pass the adapter's folder, which holds its {CONFIG}.")
    place = Repo(source)
    path = place.find(CONFIG)
    if path is None:
        raise VocabMoveError(
            f"{source} has no {CONFIG}, so it is not a PEFT adapter. "
            "Pass the folder that its save_pretrained wrote. To move a whole model, use move_model."
        )
    config = read_json(path)
    if not isinstance(config.get("peft_type"), str):
        raise VocabMoveError(f"{path} names no peft_type. Save the adapter again with peft.")
    weights = place.find(WEIGHTS)
    if weights is None:
        raise VocabMoveError(
            f"{source} has no {WEIGHTS}. If its weights are a pickle (adapter_model.bin), they are not "
            "opened, because a pickle can run code. If you trust them, load the adapter with peft and pass "
            "that object, or save it again with save_pretrained."
        )
    tensors = read_header(weights)
    tokenizer = load(source) if place.glob("tokenizer.json", "*.model", "vocab.json", "vocab.txt") else None
    return Adapter(path.parent, config, tensors, {key: _parse(key) for key in tensors}, tokenizer)


def _parse(key: str) -> Key:
    found = _KEY.fullmatch(key)
    if found is None:
        raise VocabMoveError(f"The adapter has a tensor {key!r}, which peft would not write. Save it again.")
    module, part = found["module"], found["part"].removesuffix(".weight")
    if part == "bias":
        return Key(module, part, "bias" if BIAS.search(f"{module}.bias") else None)
    weight = f"{module}.weight"
    return Key(module, part, "input" if INPUT.search(weight) else "output" if OUTPUT.search(weight) else None)
