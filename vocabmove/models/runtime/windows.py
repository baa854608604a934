"""Cutting ids into the windows that a model reads, and grouping those into batches."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary

UNSCORED = -1
TRAINING_WINDOW = 128
BATCH_TOKENS = 512


class Scored(Protocol):
    """Anything that can be run as a window."""

    @property
    def ids(self) -> list[int]: ...

    @property
    def targets(self) -> list[int]: ...

    @property
    def encoder_ids(self) -> list[int] | None: ...


S = TypeVar("S", bound=Scored)


class Window(NamedTuple):
    """What a model reads, and the id that it should predict at each position."""

    ids: list[int]
    targets: list[int]
    encoder_ids: list[int] | None = None  # in an encoder-decoder, whose decoder reads `ids`


def causal_windows(ids: Sequence[int], start: int, size: int, *, overlap: int = 0) -> list[Window]:
    """Windows that score each id once. Each opens with `start`, then up to `overlap` ids already scored."""
    windows, done = [], 0
    while done < len(ids):
        context = min(overlap, done)
        span = list(ids[done - context : done - context + size])
        windows.append(Window([start, *span[:-1]], [UNSCORED] * context + span[context:]))
        done += len(span) - context
    return windows


def training_windows(texts: Iterable[Sequence[int]], start: int, context: int) -> list[Window]:
    """The texts end to end, in windows of one size, so that batches need no padding."""
    return causal_windows(list(chain.from_iterable(texts)), start, min(TRAINING_WINDOW, context))


def batches(windows: Sequence[S], tokens: int = BATCH_TOKENS) -> list[list[S]]:
    """Neighbouring windows, as many at a time as fit in `tokens` with their padding."""
    groups: list[list[S]] = []
    width = 0
    for window in windows:
        length = max(len(window.ids), len(window.encoder_ids or ()))
        width = max(width, length)
        if not groups or width * (len(groups[-1]) + 1) > tokens:
            groups.append([])
            width = length
        groups[-1].append(window)
    return groups


def start_id(vocabulary: Vocabulary) -> int:
    """The token from which a causal model's text is scored."""
    for role in ("bos", "eos", "cls", "sep"):
        if role in vocabulary.roles:
            return vocabulary.roles[role]
    raise VocabMoveError(
        "The tokenizer names no start or end-of-text token to score from. Set its bos_token or eos_token."
    )


def special_ids_around(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    """The special tokens that go before and after a text."""
    sure_to_give_a_token = vocabulary.tokens[min(vocabulary.roles.values(), default=0)]
    return vocabulary.backend.engine.special_ids_around(sure_to_give_a_token)
