"""A model to be moved: its config, its vocabulary and its tensors, read without torch."""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.memory import collector_paused
from vocabmove._support.outputs import PathLike
from vocabmove.core.vocabulary import Vocabulary, VocabularySource
from vocabmove.models.checkpoint.architecture import PREDICTS_TOKENS, Architecture, architecture_of, kind_of
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.files import ModelFiles
from vocabmove.models.checkpoint.layouts import find_layout, says_untied
from vocabmove.models.checkpoint.parts import is_wrapper, setting, text_part
from vocabmove.models.checkpoint.weights import FLOATS
from vocabmove.tokenizer import m2m
from vocabmove.tokenizer.auto import TokenizerClass
from vocabmove.tokenizer.hub import Repo
from vocabmove.tokenizer.load import read, refuse_unused
from vocabmove.tokenizer.prompts import PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE
from vocabmove.tokenizer.settings import GENERIC_CLASS, is_generic

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer
    from transformers import PreTrainedModel

# A hub name, a folder, an earlier result (which stands for its folder), or a model in memory.
ModelSource: TypeAlias = "str | os.PathLike[str] | PreTrainedModel | SentenceTransformer"


class Checkpoint:
    """An opened checkpoint. Everything that would make a move fail is refused here, before any long work."""

    def __init__(
        self,
        files: ModelFiles,
        tokenizer: VocabularySource | None = None,
        live: Any = None,
        *,
        tokenizer_is_guessed: bool = False,
    ) -> None:
        self.files = files
        self.live = live  # the model in memory, of which `files` is a temporary copy
        self.folder: Path | None = files.folder if live is None else None
        self.has_own_tokenizer = tokenizer is None
        self.tokenizer_is_guessed = tokenizer_is_guessed
        self.config: dict[str, Any] = files.optional_json("config.json")
        self.text_config = text_part(
            self.config
        )  # the config itself, unless it has that of a text model in it
        self.is_wrapper = is_wrapper(self.config)
        self.architecture = architecture_of(self.config)
        _require_movable(self.config, self.architecture)
        self.has_remote_code = "auto_map" in self.config and not self.architecture.is_tested
        self.access: dict[str, Any] = {"token": files.token, "cache_dir": files.cache_dir}
        self.shards = files.shards(self.config.get("transformers_weights"))
        self.stored = {name: tensor for shard in self.shards.values() for name, tensor in shard.items()}
        self.is_quantised = _is_quantised(self)  # its layers, that is: the embeddings must be floats
        self.tensor_names = tuple(self.stored)
        self.generation_config: dict[str, Any] | None = files.optional_json("generation_config.json")
        self.companions = files.companions(self.config)
        self.has_processor = bool(files.glob(PROCESSOR_CONFIGS))
        self.kind = kind_of(self.config, is_sentence="modules.json" in self.companions)
        self.layout = find_layout(self.stored, self.config, self.kind)

        predicts_tokens = self.kind in PREDICTS_TOKENS
        self.tied = predicts_tokens and not self.layout.outputs
        self.has_head = self.tied or bool(self.layout.outputs)
        self.can_untie = self.tied and self.layout.untied_head is not None
        if self.tied and says_untied(self.config):
            raise VocabMoveError(
                "Cannot identify this model's vocabulary tensors: its config says that the head is untied, "
                "and no tensor has a known name for a head. Load it and save it again with save_pretrained."
            )
        self.vocabulary, self.tokenizer_class = self._read_tokenizer(tokenizer)
        self._require_rows_for_tokens()

    @cached_property
    def last_ids(self) -> range:
        """The tokens that the model or its tokenizer's class knows by their places at the end."""
        where, size = self.architecture.last_ids_from, len(self.vocabulary)
        first = setting(self.config, *where) if where else None
        if self.tokenizer_class.name == m2m.CLASS:
            first = m2m.first_language_id(self.vocabulary.tokens)
        return range(first if type(first) is int else size, size)

    def tensor(self, name: str) -> np.ndarray:
        return self.stored[name].read()

    def embeddings(self) -> Embeddings:
        """The vocabulary tensors as they are stored, with one row a token."""
        layout = self.layout
        return Embeddings(
            self._one_row_a_token(self.tensor(layout.inputs[0])),
            self._one_row_a_token(self.tensor(layout.outputs[0])) if layout.outputs else None,
            self._one_row_a_token(self.tensor(layout.biases[0]).reshape(-1)) if layout.biases else None,
        )

    @collector_paused()
    def _read_tokenizer(self, tokenizer: VocabularySource | None) -> tuple[Vocabulary, TokenizerClass]:
        if isinstance(tokenizer, Vocabulary):
            stated = self.architecture.needs_tokenizer_class and self.files.optional_json(
                "tokenizer_config.json"
            )
            name = (stated or {}).get("tokenizer_class") or GENERIC_CLASS
            return tokenizer, TokenizerClass(GENERIC_CLASS if is_generic(name) else name.removesuffix("Fast"))
        spec, settings, found = read(
            self.files if tokenizer is None else tokenizer, for_a_model=True, **self.access
        )
        vocabulary = Vocabulary(spec, settings)
        vocabulary.encode("")  # a broken file should fail here
        return vocabulary, found

    def _one_row_a_token(self, matrix: np.ndarray) -> np.ndarray:
        missing = len(self.vocabulary) - len(matrix)
        if missing <= 0:
            return matrix[: len(self.vocabulary)]
        mean = matrix.mean(axis=0, dtype=np.float32, keepdims=True).astype(matrix.dtype)
        return np.concatenate([matrix, mean.repeat(missing, axis=0)])

    def _require_rows_for_tokens(self) -> None:
        # A special token is often added to a tokenizer without a row for it. Any other token needs one.
        if not self.vocabulary.fixed_ids.issuperset(range(self.layout.height, len(self.vocabulary))):
            raise VocabMoveError(
                f"The tokenizer has {len(self.vocabulary):,} tokens and the model {self.layout.height:,} "
                "rows, so they do not belong together. Pass the model's own tokenizer as tokenizer=."
            )


def open_checkpoint(
    model: ModelSource,
    *,
    revision: str | None = None,
    tokenizer: VocabularySource | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
) -> Checkpoint:
    """Open a hub name, a folder, or a transformers or sentence-transformers model in memory."""
    if isinstance(model, str | os.PathLike):
        return Checkpoint(ModelFiles(model, revision, subfolder, token, cache_dir), tokenizer)
    if not hasattr(model, "save_pretrained") or not hasattr(model, "state_dict"):
        raise VocabMoveError(
            f"The model must be a hub name, a folder or a transformers model, not {type(model).__name__}."
        )
    refuse_unused("a hub name or a folder", revision=revision, subfolder=subfolder)
    if tokenizer is None:
        tokenizer = getattr(model, "tokenizer", None)
    origin = getattr(model, "name_or_path", None) if tokenizer is None else None
    if tokenizer is None and not origin:
        raise VocabMoveError("This model does not say where its tokenizer is. Pass it as tokenizer=.")
    snapshot = tempfile.mkdtemp(prefix="vocabmove-")
    try:
        _save_live(model, snapshot)
        files = ModelFiles(snapshot, token=token, cache_dir=cache_dir)
        _copy_processor(getattr(model, "name_or_path", None), files)
        source = Checkpoint(files, origin or tokenizer, live=model, tokenizer_is_guessed=bool(origin))
        if origin and source.layout.height > len(source.vocabulary):
            _refuse_resized(source, Repo(origin, token=token, cache_dir=cache_dir))
    except BaseException:
        shutil.rmtree(snapshot, ignore_errors=True)
        raise
    weakref.finalize(source, shutil.rmtree, snapshot, ignore_errors=True)
    return source


def _copy_processor(origin: str | None, files: ModelFiles) -> None:
    """A model in memory saves no processor, so that is taken from where the model was loaded."""
    config = files.optional_json("config.json")
    if origin and (is_wrapper(config) or architecture_of(config).needs_tokenizer_class):
        repo = Repo(origin, token=files.token, cache_dir=files.cache_dir)
        others = ("chat_template.jinja", "normalizer.json", "tokenizer_config.json", m2m.MODEL)
        for name in repo.glob(PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE, *others):
            if (path := repo.find(name)) and not files.find(name):
                shutil.copyfile(path, files.folder / name)


def _refuse_resized(source: Checkpoint, origin: Repo) -> None:
    """Rows that were added in memory belong to tokens that the saved tokenizer knows nothing of."""
    height = source.layout.height
    if text_part(origin.optional_json("config.json") or {}).get("vocab_size", height) != height:
        raise VocabMoveError(
            f"The model was resized to {height:,} rows, and the tokenizer in {origin.name} has only "
            f"{len(source.vocabulary):,} tokens. So that no embedding is lost, pass yours as tokenizer=."
        )


def _save_live(model: Any, folder: str) -> None:
    """Let the model's own library name its tensors, so that there is one way to read a model."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        if hasattr(model, "encode"):
            model.save(folder, create_model_card=False)
        else:
            # Saving writes into the configs, so it is done by a twin that shares only the weights.
            twin = copy.copy(model)
            for name in ("config", "generation_config"):
                if name in vars(model):
                    setattr(twin, name, copy.deepcopy(getattr(model, name)))
            twin.save_pretrained(folder)
    except (OSError, SafetensorError, ValueError, NotImplementedError) as error:
        raise VocabMoveError(
            f"Could not save a temporary copy of the model ({error}). "
            "Save it with save_pretrained where there is room, and pass that folder."
        ) from error
    finally:
        if had_bars:
            logging.enable_progress_bar()


def _is_quantised(model: Checkpoint) -> bool:
    configs = (model.config, model.text_config)
    return any(
        config.get(key) for config in configs for key in ("quantization_config", "quantization")
    ) or any(name.endswith("weight") and tensor.dtype not in FLOATS for name, tensor in model.stored.items())


def _require_movable(config: dict[str, Any], architecture: Architecture) -> None:
    if reason := architecture.unmovable:
        raise VocabMoveError(
            f"A {config.get('model_type')} model cannot be moved safely, because {reason}. "
            "To do it by hand, build each embedding matrix with vm.move(old, new).apply(matrix)."
        )
