"""The text that a vocabulary loses, by dropping it or by turning it into the unknown token."""

from collections import Counter
from collections.abc import Sequence

from vocabmove.core.vocabulary import Vocabulary


def uncovered_characters(vocabulary: Vocabulary, text: str) -> set[int]:
    """The offsets of the characters, other than white space, that no known token covers."""
    ids, offsets = vocabulary.backend.engine.locate(text)
    spans = (span for id, span in zip(ids, offsets, strict=True) if id != vocabulary.roles.get("unk"))
    covered = {at for start, end in spans for at in range(start, end)}
    return {at for at, character in enumerate(text) if at not in covered and not character.isspace()}


def uncovered_bytes(vocabulary: Vocabulary, texts: Sequence[str]) -> int:
    return len("".join(text[at] for text in texts for at in uncovered_characters(vocabulary, text)).encode())


def undecodable_bytes(vocabulary: Vocabulary, text: str, ids: Sequence[int]) -> int:
    """The bytes that decoding does not give back. For text that a model writes, normalising loses too."""
    decoded = vocabulary.decode([id for id in ids if id != vocabulary.roles.get("unk")])
    return len("".join((Counter(text) - Counter(decoded)).elements()).encode())
