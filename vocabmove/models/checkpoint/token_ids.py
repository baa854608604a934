"""The token ids that config.json and generation_config.json store, and their new values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.parts import Config as Config
from vocabmove.models.checkpoint.parts import has_own_vocabulary

SINGLES = re.compile(
    r"(^|_)token_(ids?|index)$|^(bos|eos|pad|unk|mask)_index$|^padding_idx$|^vocab_offset$"
    r"|(^|_)(start|end|newline|patch|subpatch|loc|low_res|mask)_id$"
)
# The only ids of the text's vocabulary in a part that has one of its own.
_PLACEHOLDERS = re.compile(r"(image|video|audio)_token_(id|index)|vocab_offset")
BY_NAME = ("lang_to_id", "task_to_id")
SETS = ("suppress_tokens", "begin_suppress_tokens")
PHRASES = ("bad_words_ids", "force_words_ids")
FORCED, BIASED = "forced_decoder_ids", "sequence_bias"


def stored_ids(config: Config) -> Iterator[tuple[str, int]]:
    """Each id in a config, with its key."""
    for key, value in config.items():
        if key in BY_NAME and value:
            yield from ((key, index) for index in value.values())
        elif isinstance(value, dict):
            yield from stored_ids(_of_the_text(key, value))
        elif SINGLES.search(key) or key in SETS or key in PHRASES:
            yield from ((key, index) for index in _flattened(value))
        elif key in (FORCED, BIASED) and value:
            side = int(key == FORCED)  # [position, id] and [ids, bias]
            yield from ((key, index) for pair in value for index in _flattened(pair[side]))


def ids_by_key(config: Config) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for key, index in stored_ids(config):
        found.setdefault(key, []).append(index)
    return found


def _of_the_text(key: str, part: Config) -> Config:
    if not has_own_vocabulary(key, part):
        return part
    return {name: value for name, value in part.items() if _PLACEHOLDERS.fullmatch(name)}


def _flattened(value: object) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _flattened(item)


class Remapper:
    """Rewrites configs for a new vocabulary. `ids` has the new id of each old token that survives.

    `heights` are those of the embedding matrix, before and after.
    """

    def __init__(
        self, old: Vocabulary, new: Vocabulary, ids: Mapping[int, int], heights: tuple[int, int]
    ) -> None:
        self.old, self.new, self.ids, self.heights = old, new, ids, heights
        self.rowless: set[tuple[str, int]] = (
            set()
        )  # placeholders that lie outside the matrix, before and after
        self.notes: list[str] = []

    def remap(self, config: Config) -> Config:
        return {key: self._value(key, value) for key, value in config.items()}

    def _value(self, key: str, value: Any) -> Any:
        if key in BY_NAME and value:
            return {name: self._single(key, index) for name, index in value.items()}
        if isinstance(value, dict):
            return value | self.remap(_of_the_text(key, value))
        if value is None:
            return None
        if SINGLES.search(key):
            return self._single(key, value)
        if key in SETS:
            return [self.ids[index] for index in value if self._survives(key, index)] or None
        if key in PHRASES:
            return [phrase for ids in value if (phrase := self._phrase(key, ids))] or None
        if key == BIASED:
            return [[phrase, bias] for ids, bias in value if (phrase := self._phrase(key, ids))] or None
        if key == FORCED:
            return [[position, self._single(key, index)] for position, index in value]
        return value

    def _single(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            remapped = (self._single(key, index) for index in value)
            return list(dict.fromkeys(index for index in remapped if index is not None))
        if type(value) is not int:
            return value
        if value in self.ids:
            return self.ids[value]
        in_range = 0 <= value < len(self.old)
        role = next((role for role in self.new.roles if key.startswith(f"{role}_")), None)
        before, after = self.heights
        if not (in_range or 0 <= value < before or key.startswith(("bos_", "eos_", "pad_")) or role):
            value += after - before if 0 <= value < after else 0
            self.rowless.add((key, value))
            return value
        if in_range and role is None and not key.startswith(("bos_", "pad_")):
            raise VocabMoveError(
                f"The model's {key} is the ordinary token {self.old.tokens[value]!r}, which the new "
                "vocabulary lacks. Use one that has this token, or remove the key from a copy of the model."
            )
        replacement = None if role is None else self.new.roles[role]
        self._note(f"`{key}` was {value}, which names no token that survives. It is now {replacement}.")
        return replacement

    def _phrase(self, key: str, ids: list[Any]) -> list[Any] | None:
        if ids and isinstance(ids[0], list):  # alternatives, in force_words_ids
            return [phrase for option in ids if (phrase := self._phrase(key, option))]
        # The new vocabulary may cut the same words otherwise, even if all the old tokens survive.
        if self.old.tokens != self.new.tokens and all(0 <= index < len(self.old) for index in ids):
            text = self.old.decode(ids)
            respelled = self.new.encode(text)
            if self.old.encode(text) == ids and respelled and self.new.roles.get("unk") not in respelled:
                return respelled
        return (
            [self.ids[index] for index in ids] if all(self._survives(key, index) for index in ids) else None
        )

    def _survives(self, key: str, index: int) -> bool:
        if index not in self.ids and index < len(self.old):  # a padding row is no token
            self._note(f"Dropped the entries of `{key}` whose tokens do not survive.")
        return index in self.ids

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
