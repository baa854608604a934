"""How two vocabularies differ, and how they tokenize the same texts. No model is run."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, pairwise
from typing import Literal, NamedTuple

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.notebook.markup import AlreadyVisible, token_parts

Job = Literal["same", "trim", "terms", "extend", "trim-extend", "replace"]
Key = tuple[bytes, bool]
TRIMMED_SHARE = 0.25  # of the tokens longer than a character


class TokenDiff(NamedTuple):
    """One example under both vocabularies. `lost` and `gained` are the ids that it now uses less and more."""

    before: int
    after: int
    same: bool
    lost: list[int]
    gained: list[int]


class VocabularyDiff:
    """The old vocabulary and the new. Tokens are matched by what they stand for, whatever their ids."""

    def __init__(self, old: Vocabulary, new: Vocabulary) -> None:
        self.old, self.new = old, new
        self._old_keys, self._new_keys = _keys(old), _keys(new)
        old_keys, new_keys = set(self._old_keys), set(self._new_keys)
        self.dropped = {id for id, key in enumerate(self._old_keys) if key not in new_keys}
        self.added = {id for id, key in enumerate(self._new_keys) if key not in old_keys}

    @property
    def job(self) -> Job:
        if not self.added:
            return "trim" if self.dropped else "same"
        if self.added <= self.new.fixed_ids and len(self.new) >= len(self.old):  # a slot may be renamed
            return "terms"
        if not self.dropped:
            return "extend"
        # A trim keeps the old order and an extension comes after it, while a new fit mixes the two.
        old_ids = {key: id for id, key in enumerate(self._old_keys)}
        order = [
            old_ids.get(key, -1)
            for id, key in enumerate(self._new_keys)
            if id not in self.new.fixed_ids and len(key[0].decode(errors="replace").strip()) > 1
        ]
        in_order = next((at for at, (a, b) in enumerate(pairwise([-1, *order])) if b <= a), len(order))
        return "trim-extend" if in_order > TRIMMED_SHARE * len(order) else "replace"

    def tokenize(self, examples: Sequence[str | tuple[str, ...]]) -> list[TokenDiff]:
        """Each example is a text, or a tuple of texts that count as one."""
        rows = [(example,) if isinstance(example, str) else example for example in examples]
        texts = [text for row in rows for text in row]
        old, new = iter(self.old.encode_batch(texts)), iter(self.new.encode_batch(texts))
        return [
            self._compare(list(chain(*islice(old, len(row)))), list(chain(*islice(new, len(row)))))
            for row in rows
        ]

    def _compare(self, old: list[int], new: list[int]) -> TokenDiff:
        before, after = [self._old_keys[id] for id in old], [self._new_keys[id] for id in new]
        balance = Counter(after)
        balance.subtract(before)
        lost = [id for id, key in zip(old, before, strict=True) if balance[key] < 0]
        gained = [id for id, key in zip(new, after, strict=True) if balance[key] > 0]
        return TokenDiff(len(old), len(new), before == after, lost, gained)


def readable(vocabulary: Vocabulary, ids: Sequence[int]) -> list[str]:
    """Each of the tokens once, with `␣` for a space and with byte names turned back into text."""
    return [AlreadyVisible("".join(token_parts(vocabulary, id))) for id in dict.fromkeys(ids)]


def _keys(vocabulary: Vocabulary) -> list[Key]:
    return [(piece.spaced, bool(piece.ends)) for piece in vocabulary.pieces]
