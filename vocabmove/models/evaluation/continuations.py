"""Scoring text that follows a prompt, which is all that a read-only model can be scored on.

The prompt is read in the model's own tokens. What follows it is spelled in tokens that the model can write.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.losses import Loss, Score, Word, lost_bits, token_bits
from vocabmove.models.runtime.coverage import undecodable_bytes
from vocabmove.models.runtime.encoder_inputs import scored_ids
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, Window, causal_windows, start_id
from vocabmove.tokenizer.hub import Repo

PROMPT_WORDS = 80
SCORED_WORDS = 30
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# Two characters of a script without spaces count as a word, and so do 24 of a long run such as DNA.
WORD = regex.compile(rf"\s*(?:(?:[{UNSPACED}][\p{{M}}\p{{P}}]*){{1,2}}|[^\s{UNSPACED}]{{1,24}}\p{{M}}*)")


class Split(NamedTuple):
    prompt: str
    continuation: str


class Scored(NamedTuple):
    prompt_ids: list[int]
    ids: list[int]  # of the continuation
    bits: np.ndarray  # for each of those


class Speller:
    """Spells text in the tokens that a model can write."""

    def __init__(self, source: Checkpoint) -> None:
        self.vocabulary: Vocabulary = source.vocabulary
        # A model in memory is run from a copy, and its record is where it was loaded from.
        files = Repo(source.live.name_or_path, **source.access) if source.tokenizer_is_guessed else None
        self.read_only = record.read_only_tokens(files or source.files)
        special = {token["id"] for token in self.vocabulary.backend.added_tokens if token["special"]}
        self._suppressed = set((source.generation_config or {}).get("suppress_tokens") or ()) - special

    def spell(self, text: str) -> list[int]:
        return [part for id in self.vocabulary.encode(text) for part in self.read_only.get(id, [id])]

    def require_record(self, texts: Sequence[str]) -> None:
        """`save_pretrained` keeps a model read-only, but leaves its record behind."""
        unknown = self._suppressed - self.read_only.keys()
        if unwritable := unknown and unknown.intersection(chain(*self.vocabulary.encode_batch(texts))):
            raise VocabMoveError(
                f"The model never writes {self.vocabulary.decode([min(unwritable)])!r}, which is among its "
                f"suppress_tokens, and no {record.RECORD} says what it writes instead. Pass the folder that "
                f"move_model wrote, or copy its {record.RECORD} beside these weights."
            )

    def after(self, prompt: str, text: str) -> list[int]:
        """The ids of a text that follows a prompt. None of them reaches back into the prompt."""
        # Alone, a text may gain a space. Where a token would straddle the join, another opening stands in.
        for opening in (prompt, "0", "\n"):
            before, whole = self.spell(opening), self.spell(opening + text)
            if whole[: len(before)] == before:
                return whole[len(before) :]
        return self.spell(text)


def splits(text: str) -> list[Split]:
    """Prompts of 80 words, each with the next 30. A shorter text is split once, in that proportion."""
    bounds = [0, *(word.end() for word in WORD.finditer(text))]
    count, size = len(bounds) - 1, PROMPT_WORDS + SCORED_WORDS
    if count < size:
        cut = bounds[count * PROMPT_WORDS // size]
        return [Split(text[:cut], text[cut : bounds[-1]])] if cut else []
    # A remainder is scored too, after a prompt that reaches back into the split before it.
    ends = [*range(size, count + 1, size), *[count] * (count % size >= SCORED_WORDS)]
    places = [(bounds[end - size], bounds[end - SCORED_WORDS], bounds[end]) for end in ends]
    return [Split(text[start:cut], text[cut:end]) for start, cut, end in places]


def score(runner: Runner, pairs: Sequence[Split]) -> list[Scored]:
    """The bits that the model spends on each token of each continuation."""
    speller = Speller(runner.source)
    prompts = runner.vocabulary.encode_batch([pair.prompt for pair in pairs])
    spelled = [speller.after(*pair) for pair in pairs]
    groups = [_windows(runner, *ids) for ids in zip(prompts, spelled, strict=True)]
    all_bits = iter(token_bits(runner, list(chain(*groups)), list(speller.read_only)))
    bits = [np.concatenate([np.zeros(0), *(next(all_bits) for _ in group)]) for group in groups]
    return list(map(Scored, prompts, spelled, bits))


def continuation_loss(runner: Runner, examples: Examples, seed: int, baseline: Loss | None) -> Loss:
    """Bits and bytes for each continuation. The splits are the same for every vocabulary."""
    found = [(index, split) for index, text in enumerate(examples.texts) for split in splits(text)]

    def lost_in(text: str) -> int:
        return undecodable_bytes(runner.vocabulary, text, runner.vocabulary.encode(text))

    scores, words = [Score(len(examples.texts) - 1, 0, 0)], []  # so that the last text has a place
    for (index, split), scored in zip(found, score(runner, [split for _, split in found]), strict=True):
        size, bits = len(split.continuation.encode()), float(scored.bits.sum())
        lost = max(lost_in("".join(split)) - lost_in(split.prompt), 0)
        scores.append(Score(index, bits + lost_bits(lost, size, bits), size))
        count = len(WORD.findall(split.continuation))
        words += [Word(scored.prompt_ids[-1:], bits / count)] * count
    metrics = {"scored": "continuations", "scored_bytes": sum(each.size for each in scores)}
    return Loss(scores, sum(map(lost_in, examples.texts)), metrics, words, is_aligned=True)


def _windows(runner: Runner, prompt: list[int], ids: list[int]) -> list[Window]:
    """One window, unless the model's context is short. Then the prompt loses its start."""
    size, start = runner.context, start_id(runner.vocabulary)
    kept = prompt[-max(size - len(ids), size // 2) :]
    windows = causal_windows(kept + ids, start, size, overlap=size // 4)
    for window in windows[:1]:
        window.targets[: len(kept)] = [UNSCORED] * len(kept)
    return [window for window in windows if scored_ids(window)]
