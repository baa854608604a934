"""The bits that a causal model spends on each of several replies to one prompt, which it reads once."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from vocabmove.models.evaluation.losses import bits_of
from vocabmove.models.runtime.generate import prefill
from vocabmove.models.runtime.runner import LOGITS_AT_ONCE, Runner
from vocabmove.models.runtime.windows import UNSCORED, Window, batches

CACHED_TOKENS = 4096  # each reply in a batch has its own copy of the prompt's cache


def reply_bits(
    runner: Runner, prompt: list[int], replies: Sequence[list[int]], masked: list[int]
) -> list[float]:
    first, cache = prefill(runner, prompt)
    totals = bits_of(first.expand(len(replies), -1), [ids[0] for ids in replies], masked).astype(float)
    longer = sorted((at for at, ids in enumerate(replies) if len(ids) > 1), key=lambda at: len(replies[at]))
    rests, most, found = [Window(replies[at][:-1], replies[at][1:]) for at in longer], 1, []
    if can_share := _holds_only_keys_and_values(cache):
        most = max(CACHED_TOKENS // len(prompt), 1)
    for at in range(0, len(rests), most):
        for batch in batches(rests[at : at + most], LOGITS_AT_ONCE // runner.size):
            logits = (
                _after(runner, cache, len(prompt), batch) if can_share else _again(runner, prompt, *batch)
            )
            bits = bits_of(logits, [id for window in batch for id in window.targets], masked)
            found += np.split(bits, np.cumsum([len(window.ids) for window in batch])[:-1])
    totals[longer] += [bits.sum() for bits in found]
    return totals.tolist()


def _holds_only_keys_and_values(cache: Any) -> bool:
    """A recurrent layer's state can be carried on only a token at a time."""
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    plain = (DynamicLayer, DynamicSlidingWindowLayer)
    return type(cache) is DynamicCache and all(type(layer) in plain for layer in cache.layers)


def _after(runner: Runner, cache: Any, length: int, batch: Sequence[Window]) -> Any:
    cache = copy.deepcopy(cache)
    cache.batch_repeat_interleave(len(batch))
    mask = runner.padded([[1] * (length + len(window.ids)) for window in batch], 0)
    ids = runner.padded([window.ids for window in batch], 0)
    output = runner.network(input_ids=ids, attention_mask=mask, cache=cache, use_cache=True)
    return output.logits[mask[:, length:].bool()]


def _again(runner: Runner, prompt: list[int], rest: Window) -> Any:
    return runner.logits([Window(prompt + rest.ids, [UNSCORED] * len(prompt) + rest.targets)])[0]
