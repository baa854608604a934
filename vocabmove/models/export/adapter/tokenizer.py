"""The tokenizer that was saved beside an adapter, whose chat template or padding may be its own."""

from __future__ import annotations

import json

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.export.adapter.files import Adapter
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.tokenizer import m2m
from vocabmove.tokenizer.files import read_text
from vocabmove.tokenizer.settings import ROLE_KEYS, Settings

SETTINGS = ("chat_template", "padding_side", "truncation_side", "model_max_length", *ROLE_KEYS)


def tokenizer_files(adapter: Adapter, moved: MovedFolder) -> dict[str, str]:
    """The moved model's tokenizer, with each setting in which the adapter's differed from the original's."""
    if adapter.tokenizer is None:
        return {}
    own, before = adapter.tokenizer.backend.settings, moved.old.backend.settings
    changes = {key: own[key] for key in SETTINGS if key in own and own[key] != before.get(key)}
    for key in changes.keys() & ROLE_KEYS:
        id = moved.new_ids.get(moved.old.ids.get(changes[key], -1))
        if id is None:
            raise _lacks(key, changes[key])
        changes[key] = moved.new.tokens[id]
    template = json.dumps(changes.get("chat_template", ""), ensure_ascii=False)
    if gone := [token for token in moved.lost_special_tokens if token in template]:
        raise _lacks("chat template", gone[0])
    if moved.model.architecture.needs_tokenizer_class:
        return _with_its_class(moved.model, changes)
    return Vocabulary(moved.new.backend.spec, moved.new.backend.settings | changes).backend.files()


def _with_its_class(model: Checkpoint, changes: Settings) -> dict[str, str]:
    """The moved folder's own files, since the generic class knows no languages."""
    path = model.files.find("tokenizer.json")
    if path is None or model.tokenizer_class.name == m2m.CLASS:
        raise VocabMoveError(
            f"A {model.tokenizer_class.name} cannot be written beside an adapter. Remove the tokenizer's "
            "files from a copy of the adapter, and use the moved model's."
        )
    settings = model.files.optional_json("tokenizer_config.json") | changes
    return {"tokenizer.json": read_text(path), "tokenizer_config.json": as_json(settings)}


def _lacks(setting: str, token: str) -> VocabMoveError:
    return VocabMoveError(
        f"The tokenizer beside the adapter has {token!r} in its {setting}, and the moved model lacks that "
        "token. Move to a vocabulary that has it, or change that setting in a copy of the adapter."
    )
