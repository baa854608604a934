"""Scoring texts in ways that do not depend on how a vocabulary cuts them."""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window, batches, causal_windows, framing, start_id

RAW_BITS = 8.0  # the price of a byte that the model is never asked to predict
MASKED_SHARE = 0.15
MASKED_PASSAGE = 400  # characters, so that every vocabulary sees the same context


class Score(NamedTuple):
    """The loss on a stretch of one text, and its size in bytes, words or texts."""

    text: int
    loss: float
    size: float


class MaskedWord(NamedTuple):
    ids: list[int]
    lost_bytes: int


def token_bits(runner: Runner, windows: Sequence[Window]) -> list[np.ndarray]:
    """For each window, the bits spent on each of its scored tokens."""
    order = sorted(range(len(windows)), key=lambda index: len(windows[index].ids))  # for less padding
    groups = batches([windows[index] for index in order])
    nats = [runner.losses(batch).detach().cpu().numpy() for batch in track(groups, "Scoring", unit="batch")]
    bits = require_finite(np.concatenate([np.zeros(0), *nats]) / math.log(2))
    ends = np.cumsum([len(_scored(windows[index])) for index in order])
    by_window = dict(zip(order, np.split(bits, ends), strict=False))
    return [by_window[index] for index in range(len(windows))]


def require_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise VocabMoveError("The model's output is not a finite number. Check its weights for NaN.")
    return values


def text_windows(runner: Runner, ids: Sequence[int]) -> list[Window]:
    return causal_windows(ids, start_id(runner.vocabulary), runner.context, overlap=runner.context // 4)


def score_causal(runner: Runner, texts: Sequence[str]) -> tuple[list[Score], int]:
    """Bits and bytes for each window, and the number of bytes that the vocabulary lost."""
    vocabulary = runner.vocabulary
    readings = vocabulary.encode_batch(texts)
    windows = [text_windows(runner, ids) for ids in readings]
    all_bits = iter(token_bits(runner, [window for group in windows for window in group]))
    scores, all_lost = [], 0
    for index, (text, ids, group) in enumerate(zip(texts, readings, windows, strict=True)):
        bits = np.array([next(all_bits).sum() for _ in group] or [0.0])
        length, lost = len(text.encode()), _unrecoverable_bytes(vocabulary, text, ids)
        charge = _charge(lost, length, bits.sum())
        widths = [sum(len(vocabulary.pieces[id].spaced) or 1 for id in _scored(window)) for window in group]
        shares = np.array(widths or [1]) / (sum(widths) or 1)
        scores += [Score(index, *pair) for pair in zip(bits + charge * shares, length * shares, strict=True)]
        all_lost += lost
    return scores, all_lost


def score_targets(runner: Runner, texts: Sequence[str], targets: Sequence[str]) -> tuple[list[Score], int]:
    """An encoder-decoder's bits and bytes for each text's target, and the number of bytes that were lost."""
    vocabulary = runner.vocabulary
    before, after = framing(vocabulary)
    scores, all_lost = [], 0
    pairs = list(zip(sentence_windows(runner, texts), sentence_windows(runner, targets), strict=True))
    for index, (read, written) in enumerate(track(pairs, "Scoring", unit="text")):
        labels = runner.inputs([written.ids])["input_ids"]
        nats = runner.network(**runner.inputs([read.ids]), labels=labels).loss.cpu().numpy()
        bits = float(require_finite(nats)) * len(written.ids) / math.log(2)
        length = len(targets[index].encode())
        kept = written.ids[len(before) : len(written.ids) - len(after)]
        lost = _unrecoverable_bytes(vocabulary, targets[index], kept)
        scores.append(Score(index, bits + _charge(lost, length, bits), max(length, 1)))
        all_lost += lost
    return scores, all_lost


def _charge(lost: int, length: int, bits: float) -> float:
    """Never less than a kept byte costs, so that losing text cannot look like predicting it."""
    return lost * max(RAW_BITS, bits / (length - lost) if lost < length else 0)


def _unrecoverable_bytes(vocabulary: Vocabulary, text: str, ids: Sequence[int]) -> int:
    """The bytes of the characters that do not come back from the ids: dropped, unknown or normalised away."""
    unknown = vocabulary.roles.get("unk")
    decoded = vocabulary.decode([id for id in ids if id != unknown])
    missing = Counter() if decoded == text else Counter(text) - Counter(decoded)
    return sum(len(character.encode()) * count for character, count in missing.items())


def mask_words(runner: Runner, passage: str, seed: int) -> tuple[list[Window], list[MaskedWord]]:
    """The windows of a passage with some whole words masked, and those words.

    The choice of words depends only on the passage and the seed, so it is the same for every vocabulary.
    """
    vocabulary = runner.vocabulary
    if "mask" not in vocabulary.roles:
        raise VocabMoveError("The tokenizer names no mask token. Set its mask_token.")
    spans = [match.span() for match in re.finditer(r"\w+", passage)]
    chosen = sorted(random.Random(f"{seed} {passage}").sample(spans, math.ceil(MASKED_SHARE * len(spans))))
    encoding = vocabulary.backend.engine.locate(passage)
    tokens, offsets = encoding.ids, encoding.offsets
    ids, targets, words = list(tokens), [UNSCORED] * len(tokens), []
    lost = unread_characters(vocabulary, passage)
    for start, end in chosen:
        # A token that spans two masked words is charged to the first.
        places = [
            at for at, (a, b) in enumerate(offsets) if a < end and b > start and targets[at] == UNSCORED
        ]
        for at in places:
            ids[at], targets[at] = vocabulary.roles["mask"], tokens[at]
        missing = "".join(passage[at] for at in range(start, end) if at in lost)
        words.append(MaskedWord([tokens[at] for at in places], len(missing.encode())))
    before, after = framing(vocabulary)
    room = runner.context - len(before) - len(after)
    windows = [
        Window(
            [*before, *ids[at : at + room], *after],
            [UNSCORED] * len(before) + targets[at : at + room] + [UNSCORED] * len(after),
        )
        for at in range(0, len(ids), room)
    ]
    return [window for window in windows if _scored(window)], words


def masked_word_bits(runner: Runner, texts: Sequence[str], seed: int) -> list[tuple[int, MaskedWord, float]]:
    """For each masked word: the index of its text, the word, and the bits that the model spends on it."""
    windows, words = [], []
    for index, text in enumerate(texts):
        for passage in passages([text], length=MASKED_PASSAGE):
            more_windows, more_words = mask_words(runner, passage, seed)
            windows += more_windows
            words += [(index, word) for word in more_words]
    if not words:
        raise VocabMoveError("The texts hold no words to mask.")
    bits = np.concatenate([np.zeros(0), *token_bits(runner, windows)])
    parts = np.split(bits, np.cumsum([len(word.ids) for _, word in words]))
    # A lost byte costs a blind guess at a whole token, which is more than a model would spend on it.
    price = max(RAW_BITS, math.log2(len(runner.vocabulary)))
    return [
        (index, word, float(part.sum()) + price * word.lost_bytes)
        for (index, word), part in zip(words, parts, strict=False)
    ]


def unread_characters(vocabulary: Vocabulary, text: str) -> set[int]:
    """The places of characters, other than white space, that are dropped or become the unknown token."""
    encoding = vocabulary.backend.engine.locate(text)
    unknown = vocabulary.roles.get("unk")
    spans = (span for id, span in zip(encoding.ids, encoding.offsets, strict=True) if id != unknown)
    read = {at for start, end in spans for at in range(start, end)}
    return {at for at, character in enumerate(text) if at not in read and not character.isspace()}


def unread_bytes(vocabulary: Vocabulary, texts: Sequence[str]) -> int:
    return len("".join(text[at] for text in texts for at in unread_characters(vocabulary, text)).encode())


def sentence_windows(runner: Runner, texts: Sequence[str]) -> list[Window]:
    """Each text framed, and cut short where the encoder's own users would cut it."""
    before, after = framing(runner.vocabulary)
    room = runner.context - len(before) - len(after)
    readings = ([*before, *ids[:room], *after] or [0] for ids in runner.vocabulary.encode_batch(texts))
    return [Window(ids, []) for ids in readings]


def embeddings(runner: Runner, texts: Sequence[str]) -> np.ndarray:
    groups = track(batches(sentence_windows(runner, texts)), "Embedding", unit="batch")
    vectors = [runner.embed([window.ids for window in batch]).detach().cpu().numpy() for batch in groups]
    return require_finite(np.concatenate(vectors))


def cosines(vectors: Any, reference: Any) -> Any:
    """The cosine of each row with its counterpart. Both are unit vectors, in arrays or in tensors."""
    if vectors.shape != reference.shape:
        raise VocabMoveError("The embeddings differ in width, so one model was not moved from the other.")
    return (vectors * reference).sum(1)


def _scored(window: Window) -> list[int]:
    return [target for target in window.targets if target != UNSCORED]
