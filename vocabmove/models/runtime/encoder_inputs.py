"""Texts as an encoder takes them: between its special tokens, and split, truncated or masked."""

import math
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.runtime.coverage import uncovered_characters
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window, special_ids_around

MASKED_SHARE = 0.15
MASKED_PASSAGE = 400  # characters, so that every vocabulary sees the same context


class MaskedWord(NamedTuple):
    ids: list[int]
    lost_bytes: int


def encoder_windows(runner: Runner, ids: list[int], targets: list[int] | None = None) -> list[Window]:
    """The ids in windows that fit the model. Its special tokens go round each, and are not scored."""
    before, after = special_ids_around(runner.vocabulary)
    room, targets = runner.context - len(before) - len(after), targets or ids
    return [
        Window(
            before + ids[at : at + room] + after,
            [UNSCORED] * len(before) + targets[at : at + room] + [UNSCORED] * len(after),
        )
        for at in range(0, len(ids), room)
    ]


def truncated_windows(runner: Runner, texts: Sequence[str]) -> list[Window]:
    """Each text as the model's users give it: between its special tokens, and cut at its `max_length`."""
    if runner.sentence_transformer:
        rows = [runner.preprocess(text)["input_ids"][0].tolist() for text in texts]
    else:
        before, after = special_ids_around(runner.vocabulary)
        room = runner.max_length - len(before) - len(after)
        rows = [before + ids[:room] + after for ids in runner.vocabulary.encode_batch(texts)]
    return [Window(ids or [0], []) for ids in rows]


def mask_words(runner: Runner, passage: str, seed: int) -> tuple[list[Window], list[MaskedWord]]:
    """The windows of a passage with some whole words masked, and those words.

    The choice of words depends only on the passage and the seed, so it is the same for every vocabulary.
    """
    vocabulary = runner.vocabulary
    if "mask" not in vocabulary.roles:
        raise VocabMoveError("The tokenizer names no mask token. Set its mask_token.")
    spans = [match.span() for match in re.finditer(r"\w+", passage)]
    chosen = sorted(random.Random(f"{seed} {passage}").sample(spans, math.ceil(MASKED_SHARE * len(spans))))
    ids, offsets = vocabulary.backend.engine.locate(passage)
    masked, targets, words = list(ids), [UNSCORED] * len(ids), []
    uncovered = uncovered_characters(vocabulary, passage)
    for start, end in chosen:
        # A token that spans two masked words is charged to the first.
        hit = [at for at, (a, b) in enumerate(offsets) if a < end and b > start and targets[at] == UNSCORED]
        for at in hit:
            masked[at], targets[at] = vocabulary.roles["mask"], ids[at]
        lost = "".join(passage[at] for at in range(start, end) if at in uncovered)
        words.append(MaskedWord([ids[at] for at in hit], len(lost.encode())))
    return [window for window in encoder_windows(runner, masked, targets) if scored_ids(window)], words


def scored_ids(window: Window) -> list[int]:
    return [target for target in window.targets if target != UNSCORED]
