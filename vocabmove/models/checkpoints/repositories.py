"""The files of a model, in a folder or on the hub. They are only ever read."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.formats.files import read_json
from vocabmove.formats.hub import locate
from vocabmove.models.checkpoints.weights import Stored, read_header

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
# The sentence-transformers modules that know nothing of the vocabulary.
SENTENCE_MODULES = ("Pooling", "Normalize", "Dense", "LayerNorm", "Dropout", "WeightedLayerPooling")


class Repository:
    def __init__(self, name: str | os.PathLike[str], revision: str | None = None) -> None:
        self.name = name
        self.revision = revision
        self.is_local = Path(name).expanduser().is_dir()
        if self.is_local and revision is not None:
            raise VocabMoveError(f"revision= applies to a hub name, and {name} is a folder. Leave it out.")
        if Path(name).expanduser().is_file():
            raise VocabMoveError(f"{name} is a file. Pass the model's folder, which holds its config.json.")
        path = self.find("config.json")
        if path is None:
            self._refuse_adapter()
            raise VocabMoveError(
                f"{name} has no config.json, so it is not a transformers model. "
                "Pass a hub name, or a folder written by save_pretrained."
            )
        self.folder = path.parent
        if not self.is_local and re.fullmatch("[0-9a-f]{40}", self.folder.name):
            self.revision = self.folder.name  # every later file comes from the same commit

    def find(self, filename: str, *, last_try: bool = False) -> Path | None:
        parts = PurePosixPath(filename)
        if parts.is_absolute() or ".." in parts.parts or "\\" in filename:
            raise VocabMoveError(
                f"{self.name} names the file {filename!r}, which lies outside it. Save it again."
            )
        return locate(self.name, filename, revision=self.revision, last_try=last_try)

    def optional_json(self, filename: str, expected: type = dict) -> Any:
        """The contents of a JSON file, or None if there is no such file."""
        path = self.find(filename)
        return None if path is None else read_json(path, expected)

    def shards(self) -> dict[str, dict[str, Stored]]:
        """The tensors of each weights file."""
        if path := self.find(WEIGHTS):
            return {WEIGHTS: read_header(path)}
        index = self.optional_json(INDEX)
        if index is None:
            self._refuse_adapter()
            self.find(WEIGHTS, last_try=True)  # offline, this says so
            raise VocabMoveError(
                f"{self.name} has no {WEIGHTS}. If its weights are a pickle (pytorch_model.bin), they are "
                "not opened, because a pickle can run code. If you trust them, load the model with "
                "transformers and pass that object, or convert it to safetensors with save_pretrained."
            )
        places = index.get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
            raise VocabMoveError(
                f"{INDEX} of {self.name} has no valid weight_map. Download or save it again."
            )
        shards = {file: self._read_shard(file) for file in sorted(set(places.values()))}
        for name, file in places.items():
            if name not in shards[file]:
                raise VocabMoveError(
                    f"The shard {file} of {self.name} lacks {name}. Download or save it again."
                )
        return shards

    def companions(self, config: dict[str, Any]) -> dict[str, Path]:
        """The files that are copied as they are. Anything else may describe the old vocabulary."""
        names = ["LICENSE", "NOTICE", *self._sentence_files()]
        if self.is_local and "auto_map" in config:
            names += [path.name for path in self.folder.glob("*.py")]
        return {name: path for name in names if (path := self.find(name))}

    def _sentence_files(self) -> list[str]:
        modules = self.optional_json("modules.json", list)
        if modules is None:
            return []
        if not all(isinstance(module, dict) for module in modules):
            raise VocabMoveError(f"modules.json of {self.name} is damaged. Download or save it again.")
        names = ["modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"]
        for module in modules:
            kind, path = str(module.get("type")).rpartition(".")[2], module.get("path")
            if kind == "Transformer" and not path:
                continue
            if kind not in SENTENCE_MODULES:
                raise VocabMoveError(
                    f"The sentence-transformers module {kind} in {path!r} may depend on the vocabulary. "
                    "Move the transformer alone, and build the other modules round the result."
                )
            if kind != "Normalize" and not self.find(f"{path}/config.json", last_try=True):
                raise VocabMoveError(f"The module {path} has no config.json. Download or save it again.")
            if kind in ("Dense", "LayerNorm", "WeightedLayerPooling") and not self.find(f"{path}/{WEIGHTS}"):
                raise VocabMoveError(
                    f"The module {path} has no {WEIGHTS}, and a pickle is not copied. "
                    "If you trust it, load the model with sentence-transformers and pass that object."
                )
            names += [f"{path}/config.json", f"{path}/{WEIGHTS}"]
        return names

    def _read_shard(self, file: str) -> dict[str, Stored]:
        path = self.find(file, last_try=True)
        if path is None:
            raise VocabMoveError(f"{self.name} is missing its shard {file}. Download or save it again.")
        return read_header(path)

    def _refuse_adapter(self) -> None:
        if adapter := self.optional_json("adapter_config.json"):
            raise VocabMoveError(
                f"This is only an adapter for {adapter.get('base_model_name_or_path') or 'another model'}. "
                "Merge it into its base model with PEFT's merge_and_unload(), and move the result."
            )
