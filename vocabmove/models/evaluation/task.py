"""Scoring a model on the user's own examples: by greedy answers, ranked choices or labels."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation.continuations import UNSPACED, Speller
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.losses import seq2seq_loss
from vocabmove.models.evaluation.predictions import label_logits
from vocabmove.models.evaluation.prompts import Prompter, text_of
from vocabmove.models.evaluation.ranking import reply_bits
from vocabmove.models.evaluation.task_table import Question, resolve_answers
from vocabmove.models.runtime.encoder_inputs import truncated_windows
from vocabmove.models.runtime.generate import greedy_ids, sample_ids, text_after
from vocabmove.models.runtime.load import can_run
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import spread
from vocabmove.models.runtime.windows import Window, batches, special_ids_around

SPARE_TOKENS = 24  # that a reply may take beyond the right answer's
PROMPT_TOKENS_AT_ONCE = 2048
LEAST_ACCURACY = 0.1
FEWEST_TO_JUDGE = 20  # examples, before the original can be said to fail a task
MOST_TEXTS = 200  # of the prompts, where they stand in for texts
# A number with its sign and decimals, a character of a script without spaces, a symbol, or a word.
TERM = regex.compile(rf"(?<!\w)-?\d+(?:[.,]\d+)*|[{UNSPACED}\p{{S}}]|(?:(?![{UNSPACED}_])\w)+")

ARTICLE = regex.compile(r"\b[Aa] (?=\p{Ll})")  # which is not the letter of a choice


class Answers(NamedTuple):
    given: list[str]
    tokens: int  # of the prompts, with any template
    cut: int  # how many prompts were too long for the model


@dataclass(frozen=True)
class TaskScore:
    """Whether each model got each example right."""

    before: np.ndarray
    after: np.ndarray
    chance: float  # the accuracy of guessing

    @property
    def lost(self) -> int:
        return int((self.before & ~self.after).sum())

    @property
    def gained(self) -> int:
        return int((self.after & ~self.before).sum())

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / len(self.before)

    @property
    def is_guesswork(self) -> bool:
        """Whether the original does not clearly beat guessing, and so has little to lose."""
        luck = 1.96 * math.sqrt(self.chance * (1 - self.chance) / len(self.before))
        return len(self.before) >= FEWEST_TO_JUDGE and bool(
            self.before.mean() <= max(self.chance + luck, LEAST_ACCURACY)
        )

    def interval(self) -> tuple[float, float]:
        """Bonett and Price's 95% interval for a paired difference, which holds when few examples change."""
        count = len(self.before) + 2
        middle, changed = (self.gained - self.lost) / count, (self.gained + self.lost + 2) / count
        reach = 1.96 * math.sqrt((changed - middle**2) / count)
        return max(middle - reach, -1), min(middle + reach, 1)


def suited(questions: list[Question], kind: str, sources: Sequence[Checkpoint]) -> list[Question]:
    """The questions as this kind of model takes them. What it cannot take is refused before it is loaded."""
    is_classifier = kind == "sequence classification"
    if not is_classifier and kind not in ("causal", "seq2seq"):
        raise VocabMoveError(
            f"task= is for causal models, encoder-decoders and sequence classifiers, and this is a {kind} "
            "model. Pass texts instead, to see how far it agrees with its original."
        )
    for question in questions:
        if isinstance(question.prompt, list) and kind != "causal":
            raise VocabMoveError(f"{question.place}: only a causal model takes a chat. Give plain text.")
        if isinstance(question.prompt, tuple) and not is_classifier:
            raise VocabMoveError(f"{question.place}: only a classifier takes a pair of texts. Join them.")
    if len({isinstance(question.prompt, tuple) for question in questions}) > 1:
        raise VocabMoveError("Some prompts are pairs of texts and some are not. Give all in one way.")
    if is_classifier:
        labels = [_labels(source) for source in sources]
        if labels[0] != labels[-1]:
            raise VocabMoveError("The models have different labels, so one was not moved from the other.")
        return resolve_answers([each._replace(choices=labels[0]) for each in questions], letters=False)
    if kind == "causal" and can_run():
        for prompter in (Prompter(source.vocabulary) for source in sources):
            for question in questions:
                if isinstance(question.prompt, list):
                    prompter.chat(question.prompt)
    return questions


def as_texts_of(questions: Sequence[Question], kind: str) -> Examples:
    """A sample of the prompts, to stand in for held-out texts."""
    positions = spread(range(len(questions)), MOST_TEXTS)
    chosen = [questions[at] for at in positions]
    if isinstance(chosen[0].prompt, tuple):
        return Examples([each.prompt[0] for each in chosen], [each.prompt[1] for each in chosen], positions)
    targets = [str(each.answer) for each in chosen] if kind == "seq2seq" else None
    return Examples([text_of(each.prompt) for each in chosen], targets, positions)


def causal_answers(runner: Runner, questions: Sequence[Question]) -> Answers:
    prompter, speller = Prompter(runner.vocabulary), Speller(runner.source)
    prompts = [prompter.question(question.prompt) for question in questions]
    given, cut, masked = [""] * len(questions), 0, list(speller.read_only)
    to_write: list[tuple[list[int], int, int]] = []
    for at, question in enumerate(track(questions, "Answering", unit="example")):
        prompt = prompts[at]
        replies = [
            speller.after(prompt.text, prompt.gap + each) for each in question.choices or [question.answer]
        ]
        length = max(map(len, replies))
        if length >= runner.positions or not all(replies):
            raise VocabMoveError(
                f"{question.place}: an answer must make 1 to {runner.positions - 1} tokens for this model."
            )
        if not question.choices:
            length = max(min(length + SPARE_TOKENS, runner.positions // 2), length)
        ids = prompt.within(runner.positions - length)
        cut += len(ids) < len(prompt.ids)
        if question.choices:
            given[at] = _likeliest(question.choices, reply_bits(runner, ids, replies, masked))
        else:
            to_write.append((ids, length, at))
    for batch in track(_writing_batches(to_write), "Generating", unit="batch"):
        written = sample_ids(runner, [ids for ids, _, _ in batch], batch[0][1], None)
        for (ids, _, at), added in zip(batch, written, strict=True):
            given[at] = _first_lines(text_after(runner.vocabulary, ids, added), questions[at].answer)
    return Answers(given, sum(len(prompt.ids) for prompt in prompts), cut)


def seq2seq_answers(runner: Runner, questions: Sequence[Question]) -> Answers:
    given, vocabulary = [""] * len(questions), runner.vocabulary
    ranked = [(each.prompt, choice) for each in questions for choice in each.choices]
    pairs = Examples([prompt for prompt, _ in ranked], [choice for _, choice in ranked])
    bits = (score.loss for score in seq2seq_loss(runner, pairs, 0, None).scores)
    windows, to_write = truncated_windows(runner, [each.prompt for each in questions]), []
    for at, question in enumerate(questions):
        if question.choices:
            given[at] = _likeliest(question.choices, [next(bits) for _ in question.choices])
        else:
            to_write.append((windows[at].ids, len(vocabulary.encode(question.answer)) + SPARE_TOKENS, at))
    for batch in track(_writing_batches(to_write), "Generating", unit="batch"):
        written = greedy_ids(runner, [ids for ids, _, _ in batch], batch[0][1])
        for (_, _, at), ids in zip(batch, written, strict=True):
            given[at] = _first_lines(vocabulary.decode(ids), questions[at].answer)
    return _truncated(runner, questions, given)


def classifier_answers(runner: Runner, questions: Sequence[Question]) -> Answers:
    rows = [each.prompt if isinstance(each.prompt, tuple) else (each.prompt,) for each in questions]
    logits = label_logits(runner, Examples(*map(list, zip(*rows, strict=True))))
    return _truncated(runner, questions, [questions[0].choices[label] for label in logits.argmax(1)])


def mark(questions: Sequence[Question], before: Answers, after: Answers) -> TaskScore:
    expected = [_normalised(each.answer) for each in questions if not each.choices]
    known = set(expected)
    are_labels = 2 * len(known) <= len(expected)

    def is_right(question: Question, reply: str) -> bool:
        if question.choices:
            return reply == question.answer
        answer = _normalised(question.answer)
        said = _normalised(ARTICLE.sub("", reply) if answer == " a " else reply)
        if not answer.strip():  # it is all punctuation
            return reply == question.answer
        # The first label that is named counts, and "not spam" does not count as "spam".
        named = [each for each in known if each in said and (are_labels or answer in each)]
        return answer == min(named, key=lambda each: (said.index(each), -len(each)), default=None)

    marks = (np.array(list(map(is_right, questions, answers.given))) for answers in (before, after))
    chances = [1 / len(each.choices) if each.choices else 0 for each in questions]
    return TaskScore(next(marks), next(marks), float(np.mean(chances)))


def _normalised(text: str) -> str:
    """Its words between spaces, without case or punctuation."""
    return f" {' '.join(TERM.findall(unicodedata.normalize('NFKC', text).casefold()))} "


def _first_lines(reply: str, answer: str) -> str:
    return "\n".join(reply.strip().split("\n")[: answer.count("\n") + 1]).strip()


def _likeliest(choices: Sequence[str], bits: Sequence[float]) -> str:
    """By bits per character, which does not depend on the vocabulary."""
    return choices[int(np.argmin(np.divide(bits, list(map(len, choices)))))]


def _writing_batches(rows: list[tuple[list[int], int, int]]) -> list[list[tuple[list[int], int, int]]]:
    """Of (prompt, most tokens to write, position). The rows of a batch may all write as many."""
    found = []
    for length in sorted({row[1] for row in rows}):
        alike = sorted((row for row in rows if row[1] == length), key=lambda row: len(row[0]))
        for batch in batches([Window(ids, [at]) for ids, _, at in alike], PROMPT_TOKENS_AT_ONCE):
            found.append([(window.ids, length, window.targets[0]) for window in batch])
    return found


def _truncated(runner: Runner, questions: Sequence[Question], given: list[str]) -> Answers:
    special = sum(map(len, special_ids_around(runner.vocabulary)))
    lengths = [len(runner.vocabulary.encode(text_of(each.prompt))) + special for each in questions]
    return Answers(given, sum(lengths), sum(length > runner.max_length for length in lengths))


def _labels(source: Checkpoint) -> list[str]:
    config = source.config
    names = config.get("id2label") or {str(at): f"LABEL_{at}" for at in range(config.get("num_labels", 2))}
    if len(names) < 2 or config.get("problem_type") in ("regression", "multi_label_classification"):
        raise VocabMoveError(
            "task= needs a classifier that picks one label, and this one gives scores or several labels. "
            "Pass texts instead, to see how far it agrees with its original."
        )
    return [str(names[key]) for key in sorted(names, key=int)]
