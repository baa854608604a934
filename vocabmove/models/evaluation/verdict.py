"""`verdict`: a moved model beside its original, in plain sentences and as attributes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.evaluation import copying, cost
from vocabmove.models.evaluation import task as tasks
from vocabmove.models.evaluation.advice import advise
from vocabmove.models.evaluation.comparison import Comparison
from vocabmove.models.evaluation.conclusion import conclude
from vocabmove.models.evaluation.examples import TextsOrPairs, as_examples, general_texts, non_empty
from vocabmove.models.evaluation.kinds import model_kind
from vocabmove.models.evaluation.run import Evaluation, any_read_only
from vocabmove.models.evaluation.summary import summarise
from vocabmove.models.evaluation.task_table import TaskSource, read_questions
from vocabmove.models.evaluation.token_diff import Job, TokenDiff, VocabularyDiff, readable
from vocabmove.models.runtime.generate import prompts_from
from vocabmove.notebook import markup

if TYPE_CHECKING:
    import pandas as pd

MOST_WORST = 20


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Prints as plain sentences. A figure that was not measured is None, or for `loss_change` NaN.

    Attributes:
        original: The original's figures: its row of `compare`, and its size, speed and general loss.
        moved: The same for the moved model.
        advice: What to try next.
        conclusion: The first sentence, on whether the model can be used for this job.
        usable: The same as True or False, or None if the sample cannot tell.
        job: What the two vocabularies show was done: trim, extend, terms, trim-extend, replace or same.
        unchanged: The share of the texts that get the same tokens.
        agreement: The share of labels, tags, answers, outputs or top hits that are the original's.
        worst: The texts that changed most, worst first, with the tokens that they lost and gained.
        hits: Each query's top hit before and after the move.
        samples: What both models wrote after each prompt, and the stray characters in it.
        task: A row for each example: its `prompt`, the `expected` answer, the answers `before` and `after`
            the move, and `right_before`, `right_after` and `changed`.
        accuracy: The share of the task that the moved model gets right.
        original_accuracy: The same for the original.
        accuracy_interval: The paired 95% interval of `accuracy - original_accuracy`.
        copied: The share of a passage's tokens that the moved model repeats when it is asked to.
        original_copied: The same for the original.
        unmeasured: What could not be measured, and why.
    """

    original: pd.Series
    moved: pd.Series
    advice: str
    job: Job | None = None
    unchanged: float | None = None
    agreement: float | None = None
    worst: pd.DataFrame | None = None
    hits: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    task: pd.DataFrame | None = None
    accuracy: float | None = None
    original_accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    copied: float | None = None
    original_copied: float | None = None
    unmeasured: tuple[str, ...] = ()
    conclusion: str = ""
    usable: bool | None = None
    _sentences: tuple[str, ...] = ()

    @property
    def tokens_saved(self) -> float:
        """A share of the original's tokens. It is negative if the texts got longer."""
        return float(self.moved["tokens_saved"])

    @property
    def parameters_saved(self) -> int:
        """A number of parameters. It is negative if the model grew."""
        return int(self.original["parameters"] - self.moved["parameters"])

    @property
    def megabytes_saved(self) -> float:
        return float(self.original["megabytes"] - self.moved["megabytes"])

    @property
    def bytes_per_second(self) -> float | None:
        """How fast the moved model reads: for a causal model, the speed of its prefill."""
        return self.moved.get("bytes_per_second")

    @property
    def speedup(self) -> float | None:
        """Its reading speed as a multiple of the original's."""
        return self.bytes_per_second and self.bytes_per_second / self.original["bytes_per_second"]

    @property
    def cache_saved(self) -> float | None:
        """The share of a causal model's key-value cache that the texts no longer take."""
        size = self.moved.get("cache_megabytes")
        return size and 1 - size / self.original["cache_megabytes"]

    @property
    def loss_change(self) -> float:
        """On the texts, as a share of the original's loss; for a sentence encoder, the cosine distance."""
        return float(self.moved["loss_change"])

    @property
    def general_change(self) -> float | None:
        """The same on general text."""
        return self.moved.get("general_change")

    @property
    def strays(self) -> int | None:
        """How many of the moved model's samples hold characters that are foreign to the texts."""
        return self.moved.get("strays")

    @property
    def original_strays(self) -> int | None:
        return self.original.get("strays")

    def __repr__(self) -> str:
        return "\n".join([self.conclusion, *self._sentences, f"Next: {self.advice}"])

    def _repr_html_(self) -> str:
        return markup.paragraphs(repr(self))


def verdict(
    original: ModelSource,
    moved: ModelSource,
    texts: TextsOrPairs | None = None,
    *,
    task: TaskSource | None = None,
    queries: Iterable[str] | None = None,
    general: Iterable[str] | None = None,
    samples: int = 64,
    device: str | None = None,
    dtype: str | None = None,
    seed: int = 0,
) -> Verdict:
    """Whether a moved model can be used, what it gained and lost, and what to try next, in plain sentences.

    Sizes and tokenization need no torch. With torch, both models are also run and timed. The result says
    what it could not measure.

    Args:
        original: The model before the move: a hub name, a folder, or a model in memory.
        moved: The model after the move.
        texts: Held-out texts, each scored on its own. `passages` makes a sample of a corpus. They may be
            pairs: (query, passage) for a cross-encoder or for question answering, and (text, target) for an
            encoder-decoder. With a task they may be left out, and up to 200 of its prompts stand in.
        task: Examples with a `prompt` (text or chat messages), an `answer` and perhaps `choices`: a list of
            dicts or of pairs, a DataFrame, or a file such as CSV or JSON Lines. See `read_task`.
        queries: Searches of the texts, for a sentence encoder. A model that reads pairs gets each query
            with every text.
        general: Texts of the kind that the original was made for. By default, a small sample of English.
        samples: How many continuations of the texts a causal model writes. 0 skips that check.
        device: A torch device. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What to run in: "float32", "bfloat16" or "float16". By default bfloat16 if the weights are
            stored so and the device is fast in it, and otherwise float32.
        seed: For the samples, the choice of masked words and the bootstrap.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> result = models.verdict(name, moved, ["Eat the croissant."], general=["It rained."], samples=0)
    >>> round(result.tokens_saved, 2), result.unchanged, result.job
    (0.33, 0.0, 'extend')
    """
    import pandas as pd

    require_count("samples", samples)
    if texts is None and task is None:
        raise VocabMoveError("Pass some held-out texts, or a task=, or both.")
    queries = () if queries is None else non_empty(queries, "queries")
    examples = None if texts is None else as_examples(texts, queries)
    questions = [] if task is None else read_questions(task)
    general = general_texts() if general is None else non_empty(general, "general")
    old, new = open_checkpoint(original), open_checkpoint(moved)
    kind, vocabulary = model_kind(old), VocabularyDiff(old.vocabulary, new.vocabulary)
    questions = questions and tasks.suited(questions, kind.name, [old, new])
    examples = examples or tasks.as_texts_of(questions, kind.name)._replace(queries=queries)
    is_causal = kind.name == "causal"
    prompts = prompts_from(examples.texts, int(samples)) if kind.generates == "samples" else []
    evaluation = Evaluation(
        kind,
        examples,
        device,
        dtype,
        seed,
        loss_only=False,
        general=general,
        prompts=prompts,
        continuations=any_read_only([old, new], examples.texts),
        timed=cost.typical_prompt(examples.texts, vocabulary) if is_causal else "",
        to_copy=copying.passages_to_copy(examples.texts, vocabulary)
        if is_causal and vocabulary.added
        else (),
        questions=questions,
    )
    result = Comparison(evaluation, vocabulary, *evaluation.run_all(old, new))
    conclusion = conclude(result)

    query_tokens = _token_columns(result.vocabulary, result.query_diffs)
    written = {"prompt": prompts, "original": result.old.samples, "moved": result.new.samples}
    strays = {"original_strays": result.old_strays, "strays": result.new_strays}
    return Verdict(
        pd.Series(result.before, dtype=object),
        pd.Series(result.after, dtype=object),
        advise(result, conclusion),
        conclusion=conclusion.words,
        usable=conclusion.usable,
        job=result.job,
        unchanged=sum(diff.same for diff in result.diffs) / len(result.diffs),
        agreement=result.agreement.share if result.agreement else None,
        worst=_worst(result),
        hits=pd.DataFrame(result.hits).assign(**query_tokens) if result.hits else None,
        samples=pd.DataFrame(written | strays) if result.new.samples else None,
        task=_task(result),
        accuracy=float(result.task.after.mean()) if result.task else None,
        original_accuracy=float(result.task.before.mean()) if result.task else None,
        accuracy_interval=result.task.interval() if result.task else None,
        copied=result.copying.after if result.copying else None,
        original_copied=result.copying.before if result.copying else None,
        unmeasured=tuple(result.unmeasured),
        _sentences=tuple(summarise(result)),
    )


def _task(result: Comparison) -> pd.DataFrame | None:
    import pandas as pd

    if not (result.task and result.old.answers and result.new.answers):
        return None
    questions = result.evaluation.questions
    columns = {
        "prompt": [each.prompt for each in questions],
        "expected": [str(each.answer) for each in questions],
        "before": result.old.answers.given,
        "after": result.new.answers.given,
        "right_before": result.task.before,
        "right_after": result.task.after,
    }
    return pd.DataFrame(columns).assign(changed=lambda frame: frame["before"] != frame["after"])


def _worst(result: Comparison) -> pd.DataFrame:
    import pandas as pd

    examples, agreement, worst = result.examples, result.agreement, result.worst[:MOST_WORST]
    whole: dict[str, Any] = {
        "text": examples.texts,
        "second": examples.second_texts,
        "change": result.changes,
    }
    if agreement and agreement.before and not examples.queries:  # with queries, a text has many predictions
        whole |= {"before": agreement.before, "after": agreement.after}
    columns = {name: [values[at] for at in worst] for name, values in whole.items() if values is not None}
    columns |= _token_columns(result.vocabulary, [result.diffs[at] for at in worst])
    return pd.DataFrame(columns, index=pd.Index([examples.positions[at] for at in worst], dtype=int))


def _token_columns(vocabulary: VocabularyDiff, diffs: Sequence[TokenDiff]) -> dict[str, list]:
    return {
        "tokens_before": [diff.before for diff in diffs],
        "tokens_after": [diff.after for diff in diffs],
        "lost": [readable(vocabulary.old, diff.lost) for diff in diffs],
        "gained": [readable(vocabulary.new, diff.gained) for diff in diffs],
    }
