"""The token ids that config.json and generation_config.json store, and their new values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary

Config = dict[str, Any]

SINGLES = re.compile(r"(^|_)token_(ids?|index)$|^(bos|eos|pad|unk|mask)_index$|^padding_idx$")
SETS = ("suppress_tokens", "begin_suppress_tokens")
PHRASES = ("bad_words_ids", "force_words_ids")
FORCED, BIASED = "forced_decoder_ids", "sequence_bias"


def stored_ids(config: Config) -> Iterator[tuple[str, int]]:
    """Each id in a config, with its key."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from stored_ids(value)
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


def _flattened(value: object) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _flattened(item)


class Remapper:
    """Rewrites configs for a new vocabulary. `ids` has the new id of each old token that survives."""

    def __init__(self, old: Vocabulary, new: Vocabulary, ids: Mapping[int, int]) -> None:
        self.old, self.new, self.ids = old, new, ids
        self.notes: list[str] = []

    def remap(self, config: Config) -> Config:
        return {key: self._value(key, value) for key, value in config.items()}

    def _value(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return self.remap(value)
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
