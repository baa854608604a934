"""How each kind of model is evaluated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.evaluation import agreement, losses, predictions, task
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.task_table import Question
from vocabmove.models.runtime.load import task_of
from vocabmove.models.runtime.runner import Runner, runtime_kind

if TYPE_CHECKING:
    from vocabmove.models.evaluation.run import Run


class ModelKind(NamedTuple):
    name: str
    metric: str = ""  # the name of its loss
    loss: Callable[[Runner, Examples, int, losses.Loss | None], losses.Loss] | None = None
    predict: Callable[[Runner, Examples], Any] | None = None
    agree: Callable[[Run, Run, Examples], agreement.Agreement] | None = None
    answer: Callable[[Runner, Sequence[Question]], task.Answers] | None = None  # if it takes a task
    second_text: Literal["input", "target"] | None = None  # the other half of a pair, if it takes pairs
    queries: Literal["paired", "searched"] | None = None  # how queries meet the texts, if it takes queries
    generates: Literal["samples", "outputs"] | None = None  # what it writes, if anything
    loss_limit: float = 0.05  # a larger change in the loss counts as harm
    general_limit: float = 0.03  # the same on general text
    unmeasured: str = ""  # what a verdict lacks without the samples, queries or pairs that the kind takes
    reads_text: bool = True  # if not, it is never run, and only its files are compared


KINDS = (
    ModelKind(
        "causal",
        "bits_per_byte",
        losses.causal_loss,
        answer=task.causal_answers,
        generates="samples",
        unmeasured="what it writes, since samples=0",
    ),
    ModelKind("masked", "bits_per_word", losses.masked_loss),
    ModelKind(
        "sentence",
        "cosine_distance",
        losses.embedding_loss,
        predict=predictions.query_cosines,
        agree=agreement.of_searches,
        queries="searched",
        loss_limit=0.02,
        general_limit=0.02,
        unmeasured="search. A high mean cosine does not show that top hits stay, so pass queries=",
    ),
    ModelKind(
        "seq2seq",
        "bits_per_byte",
        losses.seq2seq_loss,
        predict=predictions.greedy_outputs,
        agree=agreement.of_outputs,
        answer=task.seq2seq_answers,
        second_text="target",
        generates="outputs",
        unmeasured="the loss on real targets. The original's outputs favour it, so pass (text, target) pairs",
    ),
    ModelKind(
        "sequence classification",
        predict=predictions.label_logits,
        agree=agreement.of_labels,
        answer=task.classifier_answers,
        second_text="input",
        queries="paired",
    ),
    ModelKind("token classification", predict=predictions.word_tags, agree=agreement.of_tags),
    ModelKind(
        "span classification",
        predict=predictions.answer_spans,
        agree=agreement.of_answers,
        second_text="input",
        queries="paired",
        unmeasured="its answers. Pass (question, passage) pairs, or the questions as queries=",
    ),
    ModelKind("speech", unmeasured="its transcripts, which need recordings", reads_text=False),
    ModelKind(
        "choice classification",
        unmeasured="its choices, since a multiple-choice model must be run on its own task",
    ),
)


def model_kind(source: Checkpoint) -> ModelKind:
    name = " ".join(filter(None, [task_of(source), runtime_kind(source)]))
    # Any other model gets what its files alone can show, and loading it says why it cannot be run.
    return next((kind for kind in KINDS if kind.name == name), ModelKind(name))
