"""What a model costs: its size, from the checkpoint's headers alone, and its speed."""

import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vocabmove._support.progress import track
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.weights import FLOATS
from vocabmove.models.evaluation.token_diff import VocabularyDiff
from vocabmove.models.runtime.encoder_inputs import encoder_windows
from vocabmove.models.runtime.generate import prefill, prompt_ids
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import spread
from vocabmove.models.runtime.windows import Window

# Constants that some checkpoints store beside their parameters.
BUFFERS = re.compile(r"(^|\.)((attn|attention)\.(masked_bias|bias|causal_mask)|inv_freq|final_logits_bias)$")
TIMED_CHARACTERS = 800
TIMED_PASSAGE = 400
CANDIDATES = 100
PASSES = 5
SHORTEST_CPU_TIME = 0.05  # seconds; on Windows the processor's clock is too coarse for less


def parameters(source: Checkpoint) -> int:
    """A matrix that is stored under several names counts once."""
    layout = source.layout
    copies = {*layout.inputs[1:], *layout.tied_copies, *(() if layout.outputs else layout.biases[1:])}
    return sum(
        math.prod(tensor.shape)
        for name, tensor in source.stored.items()
        if tensor.dtype in FLOATS and name not in copies and not BUFFERS.search(name)
    )


def megabytes(source: Checkpoint) -> float:
    """The size of the weights files."""
    return sum(path.stat().st_size for path in {tensor.path for tensor in source.stored.values()}) / 1e6


def read_speeds(runner: Runner, texts: Sequence[str]) -> list[float]:
    """The bytes a second of several passes over one small sample, from the text to the model's output."""
    sample = passages(texts, total=TIMED_CHARACTERS, length=TIMED_PASSAGE) or texts[:1]
    speeds = []
    for _ in track(range(PASSES), "Timing", unit="pass"):
        elapsed = stopwatch(runner)
        for ids in runner.vocabulary.encode_batch(sample):
            for window in encoder_windows(runner, ids):
                if runner.head is None:
                    outputs: Iterable[Any] = [runner.body(**runner.inputs([window.ids]))[0]]
                else:
                    outputs = runner.logit_chunks([Window(window.ids, window.ids, window.ids)])
                for output in outputs:
                    output.flatten()[-1].item()  # waits for a GPU to finish
        speeds.append(len("".join(sample).encode()) / elapsed())
    return speeds


def typical_prompt(texts: Sequence[str], vocabulary: VocabularyDiff) -> str:
    """The passage whose tokens the move changes most nearly as it changes all the texts'."""
    found = passages(texts, length=TIMED_CHARACTERS)
    found = spread(found[:-1] or found, CANDIDATES) or [texts[0][:TIMED_CHARACTERS]]  # the last is short
    diffs = vocabulary.tokenize(found)
    ratio = sum(diff.after for diff in diffs) / max(sum(diff.before for diff in diffs), 1)
    misses = [abs(diff.after / max(diff.before, 1) - ratio) for diff in diffs]
    return found[misses.index(min(misses))]


def prefill_cost(runner: Runner, prompt: str) -> tuple[list[float], float | None]:
    """The bytes a second of several prefills, and the bytes that a token takes in the cache."""
    while len(runner.vocabulary.encode(prompt)) >= runner.positions:
        prompt = prompt[: len(prompt) * 3 // 4]
    speeds = []
    for _ in track(range(PASSES), "Timing", unit="pass"):
        elapsed = stopwatch(runner)
        logits, cache = prefill(runner, prompt_ids(runner, prompt, 0))
        logits[0, 0].item()  # waits for a GPU to finish
        speeds.append(len(prompt.encode()) / elapsed())
    # A recurrent layer keeps a state of one size, and no keys.
    held = [
        getattr(layer, name, None) for layer in getattr(cache, "layers", ()) for name in ("keys", "values")
    ]
    return speeds, sum(
        each.nbytes / each.shape[-2] for each in held if each is not None and each.numel()
    ) or None


def stopwatch(runner: Runner) -> Callable[[], float]:
    """A function that gives the seconds since now, less any that a CPU spent on other programs."""
    wall, cpu = time.perf_counter(), time.process_time()

    def elapsed() -> float:
        passed, worked = time.perf_counter() - wall, time.process_time() - cpu
        return min(passed, worked) if runner.device.type == "cpu" and worked > SHORTEST_CPU_TIME else passed

    return elapsed
