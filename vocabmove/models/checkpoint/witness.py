"""transformers as the witness: whether AutoTokenizer reads new tokenizer files as it should."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.tokenizer.classes import pipeline_of
from vocabmove.tokenizer.hub import Place
from vocabmove.tokenizer.live import auto_tokenizer, probes_for
from vocabmove.tokenizer.settings import ROLE_KEYS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CHAT = [{"role": "user", "content": "Is it late?"}, {"role": "assistant", "content": "It is 9."}]


def first_that_holds(
    folders: Sequence[Mapping[str, str]], source: Checkpoint, vocabulary: Vocabulary, ids: Mapping[int, int]
) -> int:
    """Which of these sets of files gives the vocabulary's ids, framed as the source frames them."""
    for number, files in enumerate(folders):
        with tempfile.TemporaryDirectory(prefix="vocabmove-") as folder:
            for name, text in files.items():
                Path(folder, name).write_bytes(text.encode())
            try:
                written = auto_tokenizer(Place(folder), "", "")
                fault = _fault(written, source, vocabulary, ids)
            except Exception as error:  # a class fails in its own way on tokens that it was not made for
                fault = f"loading ({error.__cause__ or error})"
        if fault is None:
            return number
    raise VocabMoveError(
        f"Read by transformers, the new tokenizer would be wrong in its {fault}, because of what "
        f"`{source.tokenizer_class.name}` does beyond its files. To do without that, "
        "pass tokenizer=vm.load(source)."
    )


def _fault(
    written: PreTrainedTokenizerBase, source: Checkpoint, vocabulary: Vocabulary, ids: Mapping[int, int]
) -> str | None:
    original = copy.deepcopy(source.tokenizer_class.witness)  # a call sets its padding and truncation
    probes = probes_for(vocabulary.tokens)
    if _is_unchanged(source, vocabulary):
        got, expected = _behaviour(written, probes), _behaviour(original, probes)
    else:
        got = {"size": len(written), "ids": written(probes, add_special_tokens=False).input_ids}
        expected = {"size": len(vocabulary), "ids": vocabulary.encode_batch(probes)}
        got["framing"] = _framing(written)
        expected["framing"] = [[ids.get(id) for id in framing] for framing in _framing(original)]
    return next((aspect for aspect in expected if got.get(aspect) != expected[aspect]), None)


def _is_unchanged(source: Checkpoint, new: Vocabulary) -> bool:
    old = source.vocabulary
    chosen = (*ROLE_KEYS, "chat_template", "padding_side", "truncation_side")
    return (
        (old.tokens, old.merges, old.fixed_ids) == (new.tokens, new.merges, new.fixed_ids)
        and pipeline_of(new.backend.spec) in (pipeline_of(old.backend.spec), source.tokenizer_class.pipeline)
        and all(old.backend.settings.get(key) == new.backend.settings.get(key) for key in chosen)
    )


def _framing(tokenizer: PreTrainedTokenizerBase) -> list[list[int]]:
    """The special ids round one text, and round a pair."""
    batches = [tokenizer(*texts, return_special_tokens_mask=True) for texts in (["a"], ["a", "a"])]
    return [
        [id for id, is_special in zip(batch.input_ids, batch.special_tokens_mask, strict=True) if is_special]
        for batch in batches
    ]


def _behaviour(tokenizer: PreTrainedTokenizerBase, probes: list[str]) -> dict[str, object]:
    templates = tokenizer.chat_template or {}
    calls = {
        "size": lambda: len(tokenizer),
        "ids": lambda: dict(tokenizer(probes)),
        "pairs": lambda: dict(tokenizer(probes, probes[::-1])),
        "padding": lambda: dict(tokenizer(probes, padding=True)),
        "truncation": lambda: dict(tokenizer(probes, truncation=True, max_length=8)),
        "split words": lambda: dict(tokenizer(probes[0].split(), is_split_into_words=True)),
        "chats": lambda: [
            tokenizer.apply_chat_template(CHAT, chat_template=template, tokenize=False)
            for template in (sorted(templates) if isinstance(templates, dict) else [templates])
        ],
    }
    found: dict[str, object] = {}
    for aspect, call in calls.items():
        try:
            found[aspect] = call()
        except Exception:  # such as padding with no padding token: the source cannot do it either
            continue
    return found
