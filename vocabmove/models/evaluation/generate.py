"""What a causal model writes, and how fast."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.progress import track
from vocabmove._support.texts import as_texts
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.runtime.generate import prompt_ids, sample_ids, text_after
from vocabmove.models.runtime.runner import open_runner

if TYPE_CHECKING:
    import pandas as pd


def generate(
    model: ModelSource,
    prompts: Iterable[str],
    *,
    tokens: int = 40,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each prompt: its `continuation`, and the `tokens`, `bytes` and `seconds` that it took.

    Tokens are drawn from the model's whole distribution, since the likeliest alone soon loop, and a loop
    of long or short tokens would distort the speed. The model's penalties, beams and other generation
    settings are not used. A continuation ends early at one of its stop tokens.

    Args:
        model: A causal model: a hub name, a folder, an earlier result, or a model in memory.
        prompts: The texts to continue. The model reads as much of the end of each as leaves room to write.
        tokens: The most tokens to write after each prompt.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.
        seed: For the sampling.

    >>> models.generate("distilbert/distilgpt2", ["The bread"], tokens=3)["tokens"].tolist()
    [3]
    """
    import pandas as pd

    listed = list(as_texts(prompts))
    require_count("tokens", tokens, minimum=1)
    require_count("seed", seed)
    runner = open_runner(model, device=device, dtype=dtype)
    runner.require_kind("causal", job="Generating")
    if tokens >= runner.positions:
        raise VocabMoveError(f"tokens={tokens} does not fit in this model's {runner.positions} positions.")
    sample_ids(runner, [prompt_ids(runner, "", 1)], 1, int(seed))  # the first call pays for setting up
    rows = []
    # Each alone, as a user would wait for it.
    for number, prompt in enumerate(track(listed, "Generating", unit="prompt")):
        began = time.perf_counter()
        ids = prompt_ids(runner, prompt, int(tokens))
        (added,) = sample_ids(runner, [ids], int(tokens), int(seed) + number)
        seconds = time.perf_counter() - began
        text = text_after(runner.vocabulary, ids, added)
        rows.append((prompt, text, len(added), len(text.encode()), seconds))
    return pd.DataFrame(rows, columns=["prompt", "continuation", "tokens", "bytes", "seconds"])
