"""What classifiers, encoders and encoder-decoders predict. `agreement.py` compares two models' results."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.losses import embed, to_numpy
from vocabmove.models.runtime.encoder_inputs import encoder_windows, truncated_windows
from vocabmove.models.runtime.generate import greedy_ids
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import UNSCORED, batches

WORD = re.compile(r"\w+|[^\w\s]")
NO_TAG = -1  # for a word that the vocabulary drops
OUTPUT_TOKENS = 48


def label_logits(runner: Runner, examples: Examples) -> np.ndarray:
    """A row of logits for each text or pair."""
    rows = examples.classifier_inputs
    if runner.sentence_transformer:
        logits = [_cross_encode(runner, row) for row in track(rows, "Predicting", unit="text")]
    else:
        logits = [output.logits for _, output in _classify(runner, rows)]
    return np.array([to_numpy(row).reshape(-1) for row in logits], float)


def answer_spans(runner: Runner, examples: Examples) -> list[str] | None:
    """For each question and passage, the likeliest span of the passage. None if there are no questions."""
    pairs, answers = examples.classifier_inputs, []
    if len(pairs[0]) == 1:
        return None
    for (_, passage), (encoding, output) in zip(pairs, _classify(runner, pairs), strict=True):
        inside = [at for at, part in enumerate(encoding.sequence_ids()) if part == 1]
        if not inside:
            answers.append("")
            continue
        starts, ends = to_numpy(output.start_logits[0, inside]), to_numpy(output.end_logits[0, inside])
        last = int((np.maximum.accumulate(starts, dtype=float) + ends).argmax())
        first = int(starts[: last + 1].argmax())
        offsets = encoding["offset_mapping"][0].tolist()
        answers.append(passage[offsets[inside[first]][0] : offsets[inside[last]][1]].strip())
    return answers


def word_tags(runner: Runner, examples: Examples) -> list[np.ndarray]:
    """For each text, the label of each word's first token. The words are the same for every vocabulary."""
    tags = []
    for text in track(examples.texts, "Tagging", unit="text"):
        ids, offsets = runner.vocabulary.backend.engine.locate(text)
        labels: list[int] = []
        for window in encoder_windows(runner, ids):
            logits = to_numpy(runner.network(**runner.inputs([window.ids])).logits[0])
            labels += logits[np.array(window.targets) != UNSCORED].argmax(1).tolist()
        by_character = np.full(len(text), NO_TAG)
        for (start, end), label in zip(offsets[::-1], labels[::-1], strict=True):  # so that the first wins
            by_character[start:end] = label
        words = (by_character[word.start() : word.end()] for word in WORD.finditer(text))
        tags.append(np.array([next(iter(word[word != NO_TAG]), NO_TAG) for word in words], int))
    return tags


def query_cosines(runner: Runner, examples: Examples) -> np.ndarray | None:
    """Each query's cosine with every text, under the model's prompts for queries and for documents."""
    if not examples.queries:
        return None
    return (
        embed(runner, examples.queries, "encode_query") @ embed(runner, examples.texts, "encode_document").T
    )


def greedy_outputs(runner: Runner, examples: Examples) -> list[str]:
    """The start of what an encoder-decoder writes for each text."""
    groups = track(batches(truncated_windows(runner, examples.texts)), "Generating", unit="batch")
    written = (greedy_ids(runner, [window.ids for window in batch], OUTPUT_TOKENS) for batch in groups)
    return [runner.vocabulary.decode(ids).strip() for rows in written for ids in rows]


def _cross_encode(runner: Runner, row: Sequence[str]) -> Any:
    from sentence_transformers.util import batch_to_device

    features = runner.preprocess(row if len(row) == 2 else row[0])
    return runner.sentence_transformer(batch_to_device(features, runner.device))["scores"]


def _classify(runner: Runner, rows: Sequence[Sequence[str]]) -> Iterator[tuple[Any, Any]]:
    """Each row's encoding and output. It runs alone, since not every classifier can be padded."""
    with quiet():
        tokenizer = runner.vocabulary.to_transformers()
    accepted = inspect.signature(runner.network.forward).parameters
    options = {"truncation": True, "max_length": runner.max_length, "return_offsets_mapping": True}
    for row in track(rows, "Predicting", unit="text"):
        encoding = tokenizer(*row, return_tensors="pt", **options)
        if not encoding["input_ids"].numel():
            raise VocabMoveError(f"The tokenizer makes no tokens of {row[0]!r:.60}. Leave that text out.")
        inputs = {name: values.to(runner.device) for name, values in encoding.items() if name in accepted}
        yield encoding, runner.network(**inputs)
