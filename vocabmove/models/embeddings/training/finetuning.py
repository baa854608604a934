"""Fine-tuning the embeddings on a model's own task, where there is no teacher or it is another model."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, takewhile

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import Change
from vocabmove.models.embeddings.training import losses, validation
from vocabmove.models.embeddings.training.alignment import Pair
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.data import STEP_TOKENS, WindowData
from vocabmove.models.embeddings.training.head.stage import HeadStage
from vocabmove.models.embeddings.training.loop import GradientStage, Stage, Trained, train
from vocabmove.models.embeddings.training.schedule import HEAD, head_costs
from vocabmove.models.embeddings.training.student import Example, LearningRates, Student, standardised
from vocabmove.models.runtime.encoder_inputs import mask_words, truncated_windows
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.sampling import set_aside
from vocabmove.models.runtime.windows import UNSCORED, Window

UNTIED_RATES = LearningRates(0.03, 0.01)
# In a tied head every row gets a tiny gradient at every step, which Adam must not blow up to a full step.
TIED_RATES = LearningRates(0.01, bias=0.02, eps=1e-4)


def finetune(
    runner: Runner,
    change: Change,
    passages: Sequence[str],
    tokens: int,
    config: TrainingConfig,
    *,
    start: Embeddings,
    baseline: Embeddings,
    fit_head: bool,
    head_is_fitted: bool,
    teacher: Runner | None,
) -> Trained:
    """Train the input embeddings of the tokens that the corpus uses. `teacher` is a sentence encoder's."""
    draw, windows = (
        random.Random(config.seed),
        WindowData(runner.vocabulary, passages, runner.context, tokens),
    )
    is_ordinary = [piece.role is None for piece in runner.vocabulary.pieces]
    frozen = change.frozen(freeze_old=config.freeze_old or change.extends)
    ids = np.setdiff1d(np.flatnonzero(windows.counts * is_ordinary), frozen)
    if not len(ids):
        raise VocabMoveError(
            "The corpus holds no new token, and the old ones stay, so nothing can be trained."
        )

    def examples(texts: Sequence[str], causal: Sequence[Window]) -> Iterator[Example]:
        if runner.kind == "causal":
            return iter(draw.sample(causal, len(causal)))
        shuffled = draw.sample(texts, len(texts))
        if teacher:
            return _sentences(runner, teacher, shuffled, draw)
        return (window for text in shuffled for window in mask_words(runner, text, draw.getrandbits(32))[0])

    learn, aside = set_aside(passages)
    checks = list(_take_batches(examples(aside, windows.validation), windows.validation_tokens, cut=False))
    # Left as it is, an unfitted head's errors would be trained into the input embeddings.
    first = min(tokens // 4, HEAD.most) if fit_head and not head_is_fitted else 0
    for_the_head = list(chain(*_take_batches(windows.sample(first, draw), first, cut=True))) if first else []
    first = sum(len(window.ids) for window in for_the_head)
    epochs = takewhile(bool, (list(examples(learn, windows.training)) for _ in count()))
    steps = _take_batches(chain.from_iterable(epochs), tokens - first, cut=True)
    opening = list(islice(steps, 2 * HEAD.most // STEP_TOKENS))  # the rest are made as they are needed
    if not checks or not opening:
        raise VocabMoveError(
            "The corpus has too few words to both learn from and validate on. Pass more text."
        )

    def student(state: Embeddings) -> Student:
        if runner.head is not None and state.output is None:  # the shared map would make a tied head slow
            return Student(runner, state, ids, np.zeros((len(ids), 0)), TIED_RATES)
        return Student(runner, state, ids, _features(state, ids, change.built), UNTIED_RATES)

    name, loss = (
        ("cosine", losses.CosineLoss(teacher)) if teacher else ("cross-entropy", losses.cross_entropy)
    )
    length = -(-(tokens - first) * len(opening) // sum(len(example.ids) for example in chain(*opening)))
    stages: list[Stage] = [GradientStage(name, {name: loss}, chain(opening, steps), student, length)]
    costs = {name: 3.0 * tokens}
    if first:
        stages.insert(0, HeadStage(runner, change, windows, for_the_head, config, name="first head"))
        costs = head_costs(first, 0, "first head") | costs
    if fit_head:
        seen = list(chain(*opening))
        stages.append(HeadStage(runner, change, windows, seen, config, seen_before=True))
        costs |= head_costs(sum(len(window.ids) for window in seen), 0)
    with Budget(costs, config.minutes) as budget:
        return train(stages, start, baseline, validation.mean_loss(runner, loss, checks), budget)


def _features(state: Embeddings, ids: np.ndarray, built: np.ndarray) -> np.ndarray:
    """Each input embedding; for a built token, also that again and its output embedding."""
    is_built = np.isin(ids, built)[:, None]
    found = [standardised(matrix[ids]) for matrix in (state.input, state.output) if matrix is not None]
    return np.column_stack([found[0], *(rows * is_built for rows in found if is_built.any())])


def _sentences(
    runner: Runner, teacher: Runner, passages: Iterable[str], draw: random.Random
) -> Iterator[Pair]:
    """The texts vary in length, or the embeddings would come to suit just one length."""
    for passage in passages:
        words = passage.split(" ")
        text = " ".join(words[: draw.randint(min(3, len(words)), len(words))])
        old, new = (truncated_windows(model, [text])[0].ids for model in (teacher, runner))
        yield Pair(old, new, [])


def _take_batches(examples: Iterable[Example], tokens: int, *, cut: bool) -> Iterator[list[Example]]:
    """The first examples, up to that many tokens. With `cut`, the last is cut short or left out."""
    batch: list[Example] = []
    size = 0
    for example in examples:
        if tokens <= 0:
            break
        if cut and len(example.ids) > tokens:
            if not isinstance(example, Window) or max(example.targets[:tokens]) == UNSCORED:
                break
            example = Window(example.ids[:tokens], example.targets[:tokens])
        batch.append(example)
        size, tokens = size + len(example.ids), tokens - len(example.ids)
        if size >= STEP_TOKENS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
