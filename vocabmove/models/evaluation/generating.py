"""What a causal model writes, and how fast."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.progress import track
from vocabmove._support.texts import as_texts
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.runtime.generate import prompt_ids, sample_ids, text_after
from vocabmove.models.runtime.runner import Runner, open_runner

if TYPE_CHECKING:
    import pandas as pd


def generate(
    model: ModelSource, prompts: Iterable[str], *, tokens: int = 40, device: str | None = None, seed: int = 0
) -> pd.DataFrame:
    """A row for each prompt: its `continuation`, and the `tokens`, `bytes` and `seconds` that it took.

    Tokens are drawn from the model's whole distribution, since the likeliest alone soon loop, and a loop
    of long or short tokens would distort the speed. A continuation may end early at the end of text.

    Args:
        model: A causal model: a hub name, a folder, an earlier result, or a model in memory.
        prompts: The texts to continue.
        tokens: The most tokens to write after each prompt.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        seed: For the sampling.

    >>> models.generate("distilbert/distilgpt2", ["The bread"], tokens=3)["tokens"].tolist()
    [3]
    """
    import pandas as pd

    listed = list(as_texts(prompts))
    require_count("tokens", tokens, minimum=1)
    require_count("seed", seed)
    runner = open_runner(model, device=device)
    runner.require_kind("causal", job="Generating")
    if tokens >= runner.positions:
        raise VocabMoveError(f"tokens={tokens} does not fit in this model's {runner.positions} positions.")
    rows = timed_samples(runner, listed, int(tokens), int(seed))
    return pd.DataFrame(rows, columns=Sample._fields)


class Sample(NamedTuple):
    prompt: str
    continuation: str
    tokens: int
    bytes: int
    seconds: float


def timed_samples(runner: Runner, prompts: Sequence[str], tokens: int, seed: int) -> list[Sample]:
    """One prompt at a time, as a single user would see it."""
    sample_ids(runner, [prompt_ids(runner, "", 1)], 1, seed)  # the first call pays for setting up
    samples = []
    for number, prompt in enumerate(track(prompts, "Writing", unit="prompt")):
        began = time.perf_counter()
        before = prompt_ids(runner, prompt, tokens)
        (added,) = sample_ids(runner, [before], tokens, seed + number)
        seconds = time.perf_counter() - began
        text = text_after(runner.vocabulary, before, added)
        samples.append(Sample(prompt, text, len(added), len(text.encode()), seconds))
    return samples
