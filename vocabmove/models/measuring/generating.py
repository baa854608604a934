"""What a causal model writes, and how fast."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import as_texts
from vocabmove.models.checkpoints.source import ModelSource
from vocabmove.models.running.loading import quiet
from vocabmove.models.running.runner import Runner, open_runner
from vocabmove.models.running.windows import start_id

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
    _continue(runner, "", 1, seed)  # the first call pays for setting up, which is not the model's speed
    rows = []
    for number, prompt in enumerate(listed):
        began = time.perf_counter()
        before, added = _continue(runner, prompt, int(tokens), int(seed) + number)
        seconds = time.perf_counter() - began
        # Decoded with the prompt, because some decoders drop a space at the start.
        text = runner.vocabulary.decode(before + added)[len(runner.vocabulary.decode(before)) :]
        rows.append((prompt, text, len(added), len(text.encode()), seconds))
    return pd.DataFrame(rows, columns=["prompt", "continuation", "tokens", "bytes", "seconds"])


def _continue(runner: Runner, prompt: str, tokens: int, seed: int) -> tuple[list[int], list[int]]:
    import torch

    vocabulary = runner.vocabulary
    read = vocabulary.encode(prompt)
    before = [start_id(vocabulary), *read[max(len(read) + tokens + 1 - runner.positions, 0) :]]
    ids = torch.tensor([before], device=runner.device)
    sampling = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "use_cache": True}
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(seed)
        written = runner.network.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, **sampling
        )
    added = written[0, len(before) :].tolist()
    return before, [id for id in added if id < len(vocabulary) and id != vocabulary.roles.get("eos")]
