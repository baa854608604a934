"""What classifiers and encoder-decoders make of their texts."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.models.evaluation.scores import require_finite, sentence_windows
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import batches, framing

WORD = re.compile(r"\w+|[^\w\s]")
UNREAD = -1  # the tag of a word that the vocabulary drops
OUTPUT_TOKENS = 48


def label_logits(runner: Runner, examples: Sequence[Sequence[str]]) -> np.ndarray:
    """A row of logits for each text or pair."""
    return np.array([_array(output.logits) for _, output in _outputs(runner, examples)])


def answers(runner: Runner, pairs: Sequence[Sequence[str]]) -> list[str]:
    """For each question and passage, the likeliest span of the passage."""
    found = []
    for (_, passage), (encoding, output) in zip(pairs, _outputs(runner, pairs), strict=True):
        inside = [at for at, part in enumerate(encoding.sequence_ids()) if part == 1]
        if not inside:
            found.append("")
            continue
        starts, ends = _array(output.start_logits)[inside], _array(output.end_logits)[inside]
        last = int((np.maximum.accumulate(starts) + ends).argmax())
        first = int(starts[: last + 1].argmax())
        offsets = encoding["offset_mapping"][0].tolist()
        found.append(passage[offsets[inside[first]][0] : offsets[inside[last]][1]].strip())
    return found


def word_tags(runner: Runner, texts: Sequence[str]) -> list[np.ndarray]:
    """For each text, the label of each word's first token. The words are the same for every vocabulary."""
    before, after = framing(runner.vocabulary)
    room = runner.context - len(before) - len(after)
    found = []
    for text in track(texts, "Tagging", unit="text"):
        ids, offsets = runner.vocabulary.backend.engine.locate(text)
        labels: list[int] = []
        for at in range(0, len(ids), room):
            logits = runner.network(**runner.inputs([[*before, *ids[at : at + room], *after]])).logits
            labels += _array(logits)[len(before) : logits.shape[1] - len(after)].argmax(1).tolist()
        by_character = np.full(len(text), UNREAD)
        for (start, end), label in zip(offsets[::-1], labels[::-1], strict=True):  # so that the first wins
            by_character[start:end] = label
        words = (by_character[word.start() : word.end()] for word in WORD.finditer(text))
        found.append(np.array([next(iter(tags[tags != UNREAD]), UNREAD) for tags in words], int))
    return found


def greedy_outputs(runner: Runner, texts: Sequence[str]) -> list[str]:
    """The start of what an encoder-decoder writes for each text."""
    vocabulary = runner.vocabulary
    skipped = {vocabulary.roles.get(role) for role in ("pad", "bos", "eos", "cls", "sep")}
    greedy = {"do_sample": False, "num_beams": 1, "min_length": 0, "use_cache": True}
    rows = []
    for batch in track(batches(sentence_windows(runner, texts)), "Writing", unit="batch"):
        inputs = runner.inputs([window.ids for window in batch])
        with quiet():
            most = min(OUTPUT_TOKENS, runner.context // 2)
            rows += runner.network.generate(**inputs, max_new_tokens=most, **greedy).tolist()
    kept = ([id for id in row if id < len(vocabulary) and id not in skipped] for row in rows)
    return [vocabulary.decode(ids).strip() for ids in kept]


def _outputs(runner: Runner, examples: Sequence[Sequence[str]]) -> Iterator[tuple[Any, Any]]:
    """Each example's encoding and output. It runs alone, since not every classifier can be padded."""
    with quiet():
        tokenizer = runner.vocabulary.to_transformers()
    wanted = inspect.signature(runner.network.forward).parameters
    options = {"truncation": True, "max_length": runner.context, "return_offsets_mapping": True}
    for example in track(examples, "Predicting", unit="text"):
        encoding = tokenizer(*example, return_tensors="pt", **options)
        if not encoding["input_ids"].numel():
            raise VocabMoveError(f"The tokenizer makes no tokens of {example[0]!r:.60}. Leave that text out.")
        inputs = {name: values.to(runner.device) for name, values in encoding.items() if name in wanted}
        yield encoding, runner.network(**inputs)


def _array(batch_of_one: Any) -> np.ndarray:
    return require_finite(batch_of_one[0].cpu().numpy().astype(float))
