"""What a causal model writes, and how fast."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError, require_count, require_flag
from vocabmove._support.progress import track
from vocabmove._support.texts import as_texts
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.evaluation.prompts import Prompter, as_chat
from vocabmove.models.runtime.generate import prompt_ids, sample_ids, text_after
from vocabmove.models.runtime.load import require_torch
from vocabmove.models.runtime.runner import Runner

if TYPE_CHECKING:
    import pandas as pd


def generate(
    model: ModelSource,
    prompts: Iterable[str | Sequence[Mapping[str, object]]],
    *,
    tokens: int = 40,
    greedy: bool = False,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each prompt: its `continuation`, and the `tokens`, `bytes` and `seconds` that it took.

    By default tokens are drawn from the model's whole distribution, since the likeliest alone soon loop,
    and a loop would distort the speed. The model's penalties, beams and other generation
    settings are not used. A continuation ends early at one of its stop tokens.

    Args:
        model: A causal model: a hub name, a folder, an earlier result, or a model in memory.
        prompts: Texts to continue, or chats to answer under the model's template: each a list of messages
            with a `role` and a `content`. The model reads as much of the end as leaves room to write.
        tokens: The most tokens to write after each prompt.
        greedy: Always take the likeliest token.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.
        seed: For the sampling.

    >>> models.generate("distilbert/distilgpt2", ["The bread"], tokens=3)["tokens"].tolist()
    [3]
    """
    import pandas as pd

    listed = _texts_or_chats(prompts)
    require_flag("greedy", greedy)
    require_count("tokens", tokens, minimum=1)
    require_count("seed", seed)
    require_torch()
    source = open_checkpoint(model)
    prompter = Prompter(source.vocabulary)
    encoded = [prompter.plain(each) if isinstance(each, str) else prompter.chat(each) for each in listed]
    runner = Runner(source, device, dtype)
    runner.require_kind("causal", job="Generating")
    if tokens >= runner.positions:
        raise VocabMoveError(f"tokens={tokens} does not fit in this model's {runner.positions} positions.")
    sample_ids(runner, [prompt_ids(runner, "", 1)], 1, int(seed))  # the first call pays for setting up
    rows = []
    # Each alone, as a user would wait for it.
    for number, prompt in enumerate(track(listed, "Generating", unit="prompt")):
        began = time.perf_counter()
        ids = encoded[number].within(runner.positions - int(tokens))
        (added,) = sample_ids(runner, [ids], int(tokens), None if greedy else int(seed) + number)
        seconds = time.perf_counter() - began
        text = text_after(runner.vocabulary, ids, added)
        rows.append((prompt, text, len(added), len(text.encode()), seconds))
    return pd.DataFrame(rows, columns=["prompt", "continuation", "tokens", "bytes", "seconds"])


def _texts_or_chats(prompts: Any) -> list[Any]:
    checked = as_texts(prompts)  # refuses a bare string or a table, and reads nothing
    items = list(checked if isinstance(prompts, Mapping) else prompts)
    if any(isinstance(item, Mapping) for item in items):
        raise VocabMoveError("prompts is a list of prompts, so put a single chat in a list: [messages].")
    is_chat = [isinstance(item, Iterable) and not isinstance(item, str | bytes) for item in items]
    texts = as_texts(["" if chat else item for item, chat in zip(items, is_chat, strict=True)])
    return [as_chat(items[at], f"Prompt {at}") if is_chat[at] else text for at, text in enumerate(texts)]
