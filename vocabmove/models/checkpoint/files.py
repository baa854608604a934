"""The files of a model, in a folder or on the hub. They are only ever read."""

from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.weights import Stored, read_header
from vocabmove.tokenizer.hub import Repo
from vocabmove.tokenizer.load import SENTENCEPIECE_FILES, files_of, sentence_config
from vocabmove.tokenizer.prompts import PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
# The sentence-transformers modules that know nothing of the vocabulary.
SENTENCE_MODULES = ("Pooling", "Normalize", "Dense", "LayerNorm", "Dropout", "WeightedLayerPooling")


class ModelFiles(Repo):
    def __post_init__(self) -> None:
        if Path(self.name).expanduser().is_file():
            raise VocabMoveError(
                f"{self.name} is a file. Pass the model's folder, which holds its config.json."
            )
        super().__post_init__()
        if self.find("config.json") is None:
            self._refuse_adapter()
            raise VocabMoveError(
                f"{self.name} has no config.json, so it is not a transformers model. "
                "Pass a hub name, or a folder written by save_pretrained."
            )

    def refuse_applied_adapter(self) -> None:
        """from_pretrained applies an adapter that lies beside the weights, and a move would lose it."""
        if self.find("adapter_config.json"):
            raise VocabMoveError(
                f"{self.name} holds an adapter beside its weights, which from_pretrained applies. Merge it "
                "with PEFT's merge_and_unload() and move the result. Or move a copy without the adapter's "
                "files, and then the adapter with models.move_adapter."
            )

    def shards(self, named: str | None = None) -> dict[str, dict[str, Stored]]:
        """The tensors of each weights file, by the name to write it under.

        `named` is the config's `transformers_weights`: the file or index that from_pretrained loads instead.
        """
        if named is not None and not (
            str(named).endswith((".safetensors", ".index.json")) and self.find(named)
        ):
            raise VocabMoveError(
                f"config.json of {self.name} says that its weights are in {named!r}, and there is no such "
                "safetensors file. Correct or remove its transformers_weights."
            )
        if (named or WEIGHTS).endswith(".safetensors") and (path := self.find(named or WEIGHTS)):
            return {WEIGHTS: read_header(path)}
        index = self.optional_json(named or INDEX)
        if index is None:
            self._refuse_adapter()
            raise VocabMoveError(
                f"{self.name} has no {WEIGHTS}. If its weights are a pickle (pytorch_model.bin), they are "
                "not opened, because a pickle can run code. If you trust them, load the model with "
                "transformers and pass that object, or convert it to safetensors with save_pretrained."
            )
        places = index.get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
            raise VocabMoveError(
                f"{named or INDEX} of {self.name} has no valid weight_map. Download or save it again."
            )
        shards = {file: self._read_shard(file) for file in sorted(set(places.values()))}
        for name, file in places.items():
            if name not in shards[file]:
                raise VocabMoveError(
                    f"The shard {file} of {self.name} lacks {name}. Download or save it again."
                )
        return shards

    def companions(self, config: dict[str, Any]) -> dict[str, Path]:
        """The other files that the model runs with. Anything else may describe the old vocabulary."""
        has_code = self.is_local and "auto_map" in config
        others = self.glob(PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE, "normalizer.json", *["*.py"] * has_code)
        return self._found([*self._sentence_files(), *others])

    def sentencepiece_model(self) -> dict[str, Path]:
        """At most one file."""
        return self._found(self.glob(*SENTENCEPIECE_FILES)[:1])

    def tokenizer_files(self) -> dict[str, Path]:
        return files_of(self) | self.sentencepiece_model() | self._found(self.glob("tokenization*.py"))

    def _found(self, names: list[str]) -> dict[str, Path]:
        return {name: path for name in names if (path := self.find(name))}

    def _sentence_files(self) -> list[str]:
        modules = self.optional_json("modules.json", list)
        if modules is None:
            return []
        if not all(isinstance(module, dict) for module in modules):
            raise VocabMoveError(f"modules.json of {self.name} is damaged. Download or save it again.")
        if sentence_config(self).get("tokenizer_name_or_path"):
            raise VocabMoveError(
                f"{self.name} tells sentence-transformers to load its tokenizer from elsewhere, so a new one "
                "would be ignored. Save that tokenizer into a copy, and remove its tokenizer_name_or_path."
            )
        names = ["modules.json", "config_sentence_transformers.json", *self.glob("sentence_*_config.json")]
        for module in modules:
            kind, path = str(module.get("type")).rpartition(".")[2], module.get("path")
            if kind == "Transformer" and not path:
                continue
            if kind == "StaticEmbedding":
                raise VocabMoveError(
                    f'{self.name} is a static model. "Static models" in docs/move-a-model.md has the few '
                    "lines that move one."
                )
            if kind not in SENTENCE_MODULES:
                raise VocabMoveError(
                    f"The sentence-transformers module {kind} in {path!r} may depend on the vocabulary. "
                    "Move the transformer alone, and build the other modules round the result."
                )
            if kind != "Normalize" and not self.find(f"{path}/config.json"):
                raise VocabMoveError(f"The module {path} has no config.json. Download or save it again.")
            has_weights = kind in ("Dense", "LayerNorm", "WeightedLayerPooling")
            if has_weights and not self.find(f"{path}/{WEIGHTS}"):
                raise VocabMoveError(
                    f"The module {path} has no {WEIGHTS}, and a pickle is not copied. "
                    "If you trust it, load the model with sentence-transformers and pass that object."
                )
            names += [f"{path}/config.json", *[f"{path}/{WEIGHTS}"] * has_weights]
        return names

    def _read_shard(self, file: str) -> dict[str, Stored]:
        path = self.find(file)
        if path is None:
            raise VocabMoveError(f"{self.name} is missing its shard {file}. Download or save it again.")
        return read_header(path)

    def _refuse_adapter(self) -> None:
        if adapter := self.optional_json("adapter_config.json"):
            raise VocabMoveError(
                f"This is only an adapter for {adapter.get('base_model_name_or_path') or 'another model'}. "
                "Merge it into its base model with PEFT's merge_and_unload(), and move the result."
            )
