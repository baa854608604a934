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
from vocabmove.models.checkpoint.layouts import BIAS, INPUT, OUTPUT
from vocabmove.models.checkpoint.weights import Stored, read_header
from vocabmove.tokenizer.files import read_json
from vocabmove.tokenizer.hub import Place

if TYPE_CHECKING:
    from peft import PeftModel

AdapterSource: TypeAlias = "str | os.PathLike[str] | PeftModel"

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
_NAME = re.compile(
    rf"(?:{re.escape(PREFIX)})?(?P<module>.*?)(?:\.(?:base_layer|token_adapter|modules_to_save))*"
    r"(?:^|\.)(?P<part>lora_\w+\.(?:weight|bias)|\w+)"
)


class Name(NamedTuple):
    """`module` is the model's own layer, and `part` what the adapter stores for it."""

    module: str
    part: str

    @property
    def table(self) -> Literal["input", "output", "bias"] | None:
        """The table that this tensor belongs to, if any."""
        if self.part == "bias":
            return "bias" if BIAS.search(f"{self.module}.bias") else None
        if INPUT.search(f"{self.module}.weight"):
            return "input"
        return "output" if OUTPUT.search(f"{self.module}.weight") else None


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]
    tensors: dict[str, Stored]
    names: dict[str, Name]

    @property
    def base(self) -> str:
        """The hub name or folder of the model that it was trained on, if it says."""
        return str(self.config.get("base_model_name_or_path") or "")

    @property
    def touches_tables(self) -> bool:
        return any(name.table for name in self.names.values())

    def key(self, module: str, part: str) -> str | None:
        return next((key for key, name in self.names.items() if name == (module, part)), None)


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
    place = Place(source)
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
    return Adapter(path.parent, config, tensors, {key: _parse(key) for key in tensors})


def _parse(key: str) -> Name:
    found = _NAME.fullmatch(key)
    if found is None:
        raise VocabMoveError(f"The adapter has a tensor {key!r}, which peft would not write. Save it again.")
    return Name(found["module"], found["part"].removesuffix(".weight"))
