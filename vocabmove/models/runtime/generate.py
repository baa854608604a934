"""Sampling continuations from a causal model's whole distribution."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import spread
from vocabmove.models.runtime.windows import start_id

PROMPT_LENGTH = 60  # characters
PROMPTS_AT_ONCE = 16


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


def sample_ids(runner: Runner, encoded: Sequence[list[int]], tokens: int, seed: int) -> list[list[int]]:
    """The ids drawn after each prompt, in one batch, up to the end of text. Spare rows are left out."""
    vocabulary = runner.vocabulary
    backwards = runner.inputs([ids[::-1] for ids in encoded])
    inputs = {name: values.flip(1) for name, values in backwards.items()}  # so that padding comes first
    sampling = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "use_cache": True}
    filler = vocabulary.roles.get("eos", start_id(vocabulary))  # for a row that ends before the others
    with quiet(), _seeded(runner, seed):
        written = runner.network.generate(**inputs, max_new_tokens=tokens, pad_token_id=filler, **sampling)
    rows = written[:, inputs["input_ids"].shape[1] :].tolist()
    return [[id for id in row if id < len(vocabulary) and id != filler] for row in rows]


def greedy_ids(runner: Runner, texts: Sequence[list[int]], tokens: int) -> list[list[int]]:
    """What an encoder-decoder writes for each text, without its start, end and padding tokens."""
    skipped = {runner.vocabulary.roles.get(role) for role in ("pad", "bos", "eos", "cls", "sep")}
    greedy = {"do_sample": False, "num_beams": 1, "min_length": 0, "use_cache": True}
    with quiet():
        most = min(tokens, runner.context // 2)
        rows = runner.network.generate(**runner.inputs(texts), max_new_tokens=most, **greedy).tolist()
    return [[id for id in row[1:] if id < runner.size and id not in skipped] for row in rows]


@contextmanager
def _seeded(runner: Runner, seed: int) -> Iterator[None]:
    """The user's random state is left alone, and no GPU is started but the runner's."""
    import torch

    device = runner.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(
            seed
        )
        yield


def text_after(vocabulary: Vocabulary, before: list[int], added: list[int]) -> str:
    """Decoded with the prompt, because some decoders drop a space at the start."""
    return vocabulary.decode(before + added)[len(vocabulary.decode(before)) :]
