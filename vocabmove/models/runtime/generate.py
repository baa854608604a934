"""What a model writes, by its own distribution alone: `load_network` has dropped its penalties and beams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import spread
from vocabmove.models.runtime.windows import start_id

PROMPT_LENGTH = 60  # characters
PROMPTS_AT_ONCE = 32


def prompts_from(texts: Sequence[str], count: int) -> list[str]:
    """Short stretches from evenly spaced places in the texts, repeated if there are too few."""
    found = spread(passages(texts, length=PROMPT_LENGTH), count) or [""]
    return [found[place % len(found)] for place in range(count)]


def continuations(runner: Runner, prompts: Sequence[str], tokens: int, seed: int) -> list[str]:
    """What the model writes after each prompt, in up to `tokens` tokens."""
    written = []
    for at in track(range(0, len(prompts), PROMPTS_AT_ONCE), "Sampling", unit="batch"):
        encoded = [prompt_ids(runner, prompt, tokens) for prompt in prompts[at : at + PROMPTS_AT_ONCE]]
        added = sample_ids(runner, encoded, tokens, seed + at)
        written += [text_after(runner.vocabulary, *pair) for pair in zip(encoded, added, strict=True)]
    return written


def prompt_ids(runner: Runner, prompt: str, tokens: int) -> list[int]:
    """The start token, and as much of the prompt's end as leaves room for `tokens` more."""
    read = runner.vocabulary.encode(prompt)
    return [start_id(runner.vocabulary), *read[max(len(read) + tokens + 1 - runner.positions, 0) :]]


def sample_ids(
    runner: Runner, encoded: Sequence[list[int]], tokens: int, seed: int | None
) -> list[list[int]]:
    """The ids drawn after each prompt, in one batch. With no seed, the likeliest are taken."""
    backwards = runner.inputs([ids[::-1] for ids in encoded])
    inputs = {name: values.flip(1) for name, values in backwards.items()}  # so that padding comes first
    if seed is None:
        return _generate(runner, inputs, max_new_tokens=tokens)
    with _seeded(runner, seed):
        return _generate(runner, inputs, max_new_tokens=tokens, do_sample=True, top_k=0)


def greedy_ids(runner: Runner, texts: Sequence[list[int]], tokens: int) -> list[list[int]]:
    """What an encoder-decoder writes for each text, without its start and padding tokens."""
    skipped = {runner.vocabulary.roles.get(role) for role in ("pad", "bos", "cls", "sep")}
    skipped.add(runner.network.generation_config.forced_bos_token_id)
    rows = _generate(runner, runner.inputs(texts), max_new_tokens=min(tokens, runner.context // 2))
    return [[id for id in row if id not in skipped] for row in rows]


def prefill(runner: Runner, ids: list[int]) -> tuple[Any, Any]:
    """The logits after a prompt, and its cache: what `generate` computes before it writes a token."""
    assert runner.head is not None
    with runner.head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:]):
        output = runner.network(**runner.inputs([ids]), use_cache=True)
    return output.logits[:, -1], output.get("cache")


def _generate(runner: Runner, inputs: dict[str, Any], **settings: Any) -> list[list[int]]:
    """The new ids of each row, before its first stop token. Padding rows are never chosen."""
    from transformers import GenerationConfig

    assert runner.head is not None
    own, vocabulary = runner.network.generation_config, runner.vocabulary
    stated = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
    stops = [id for id in [*stated, vocabulary.roles.get("eos")] if id is not None]
    # After `use`, the ids of the checkpoint's padding rows may be those of real tokens.
    suppressed = [id for id in own.suppress_tokens or () if id < len(vocabulary)]
    suppressed += range(runner.size, len(runner.head.weight))
    # Given a slice of each text's states, torch would copy a frozen bfloat16 head once for each text.
    with quiet(), runner.head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous()):
        config = GenerationConfig(
            eos_token_id=stops or None,
            pad_token_id=next(iter(stops), None),
            suppress_tokens=suppressed,
            use_cache=True,
            **settings,
        )
        written = runner.network.generate(**inputs, generation_config=config)
    start = 1 if runner.kind == "seq2seq" else inputs["input_ids"].shape[1]
    return [list(takewhile(lambda id: id not in stops, row)) for row in written[:, start:].tolist()]


@contextmanager
def _seeded(runner: Runner, seed: int) -> Iterator[None]:
    """The user's random state is left alone, and no GPU is touched but the runner's."""
    import torch

    device = runner.device
    state = torch.Generator(device).manual_seed(seed).get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def text_after(vocabulary: Vocabulary, before: list[int], added: list[int]) -> str:
    """Decoded with the prompt, because some decoders drop a space at the start."""
    return vocabulary.decode(before + added)[len(vocabulary.decode(before)) :]
