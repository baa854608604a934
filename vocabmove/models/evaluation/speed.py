"""How fast a model reads text."""

import time
from collections.abc import Callable, Sequence

from vocabmove._support.progress import track
from vocabmove.models.runtime.passages import passages
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import framing

TIMED_CHARACTERS = 800
TIMED_PASSAGE = 400
PASSES = 5
SHORTEST_WORK = 0.05  # seconds; on Windows the processor's clock is too coarse for less


def stopwatch(runner: Runner) -> Callable[[], float]:
    """A function that gives the seconds since now, less any that the machine plainly spent elsewhere."""
    wall, processor = time.perf_counter(), time.process_time()

    def elapsed() -> float:
        passed, worked = time.perf_counter() - wall, time.process_time() - processor
        return min(passed, worked) if runner.device.type == "cpu" and worked > SHORTEST_WORK else passed

    return elapsed


def reading_speeds(runner: Runner, texts: Sequence[str]) -> list[float]:
    """The bytes a second of several passes over one small sample, from the text to the model's output."""
    sample = passages(texts, total=TIMED_CHARACTERS, length=TIMED_PASSAGE) or texts[:1]
    size = len("".join(sample).encode())
    before, after = framing(runner.vocabulary)
    room = runner.context - len(before) - len(after)
    speeds = []
    for _ in track(range(PASSES), "Timing", unit="pass"):
        elapsed = stopwatch(runner)
        for ids in runner.vocabulary.encode_batch(sample):
            for at in range(0, len(ids), room):
                _read(runner, [*before, *ids[at : at + room], *after])
        speeds.append(size / elapsed())
    return speeds


def _read(runner: Runner, ids: list[int]) -> None:
    inputs = runner.inputs([ids])
    if runner.kind == "seq2seq":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    output = (runner.body if runner.head is None else runner.network)(**inputs)[0]
    output.flatten()[-1].item()  # waits for a GPU to finish
