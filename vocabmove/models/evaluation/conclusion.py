"""A verdict's first sentence: whether the model can be used for this job, or that it is too soon to tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from vocabmove.models.evaluation.comparison import Comparison

ACCURACY_LIMIT = 0.05  # a larger fall counts as harm
AGREEMENT_LIMIT = 0.98
SURE_AGREEMENT = 0.95  # the least that its interval must show
LOST_LIMIT = 0.01  # of the bytes
# A bootstrap of a few texts is far too sure of itself.
ENOUGH_TEXTS = 10
LONG_TEXTS, LONG_BYTES = 3, 2000  # fewer can show harm, if they hold this much in all


class Finding(NamedTuple):
    usable: bool | None  # None if the sample cannot tell
    words: str


def conclude(result: Comparison) -> Finding:
    """A task is the job itself, so where it gives an answer, the other measures only add exceptions."""
    on_texts = list(_on_texts(result))
    harm = next((found.words for found in on_texts if found.usable is False), "")
    task = _on_task(result)
    if task and task.usable is False:
        return Finding(False, f"Do not use this model for this task: {task.words}.")
    if harm and not (task and task.usable):
        return Finding(False, f"Do not use this model as it is: {harm}.")
    if result.new.device is None:
        return Finding(None, "The model was not run, so this cannot tell whether it can be used.")
    if (copying := result.copying) and copying.is_worse and not (task and task.usable):
        shares = f"{copying.after:.0%} of a passage's tokens, and the original {copying.before:.0%}"
        return Finding(False, f"Do not use this model for quoting or extraction: it copies {shares}.")
    if result.job in ("terms", "extend") and not result.used:
        return Finding(None, "This sample cannot tell whether the model can be used: it has no new token.")
    deciding = [task] if task else on_texts
    if not deciding:
        return Finding(None, "This cannot tell whether the model can be used: no prediction was compared.")
    if doubt := next((found.words for found in deciding if found.usable is None), ""):
        return Finding(None, doubt)
    job = "for this task" if task else "on texts like these"
    exceptions = ["for other jobs"] if harm else list(_exceptions(result))
    but = f", but not {' or '.join(exceptions)}" if exceptions else ""
    return Finding(True, f"This model can be used {job}{but}: {deciding[-1].words}.")


def loses_text(result: Comparison) -> bool:
    return result.after["lost_bytes"] - result.before["lost_bytes"] > LOST_LIMIT * result.after["bytes"]


def forgot(result: Comparison) -> bool:
    return result.after.get("general_change", 0) > result.kind.general_limit


def _too_small(to_show: str) -> Finding:
    return Finding(None, f"The sample is too small to tell whether this model can be used: {to_show}.")


def _on_task(result: Comparison) -> Finding | None:
    if (task := result.task) is None:
        return None
    low, high = task.interval()
    right = (
        f"it gets {task.after.sum():,} of {len(task.after):,} right, and the original {task.before.sum():,}"
    )
    if high < 0 and task.change < -ACCURACY_LIMIT:
        return Finding(False, right)
    if task.is_guesswork:
        return Finding(
            None, "This task cannot tell whether the model can be used: the original fails it too."
        )
    if low < -ACCURACY_LIMIT:
        return _too_small(f"{right}, which leaves room for a fall of {-100 * low:.1f} points")
    return Finding(True, right)


def _on_texts(result: Comparison) -> Iterator[Finding]:
    if loses_text(result):
        yield Finding(False, "its vocabulary cannot read all of these texts")
    if result.new.loss:
        count = int((result.new.loss.units()[1] > 0).sum())
        change, low, high = (result.after[name] for name in ("loss_change", "change_low", "change_high"))
        limit, is_cosine = result.kind.loss_limit, result.kind.metric == "cosine_distance"
        if is_cosine:
            found = f"its embeddings have a mean cosine of {1 - change:.3f} with the original's"
            bound = f"the mean cosine may be under {1 - limit}"
        else:
            found = f"its loss is {change:.1%} worse" if change >= 0.001 else "its loss is no worse"
            found, bound = f"{found} than the original's", f"its loss may be over {limit:.0%} worse"
        can_fail = count >= (LONG_TEXTS if result.after["bytes"] >= LONG_BYTES else ENOUGH_TEXTS)
        if can_fail and change > limit and low > (limit if is_cosine else 0):
            yield Finding(False, found)
        elif count < ENOUGH_TEXTS:
            yield _too_small(f"that takes at least {ENOUGH_TEXTS} texts")
        else:
            yield Finding(True, found) if high <= limit else _too_small(bound)
    if agreed := result.agreement:
        low, high = agreed.interval()
        found = f"it {agreed.verb} {agreed.same:,} of {agreed.total:,} {agreed.units}"
        is_enough = agreed.independent or len(result.diffs) >= ENOUGH_TEXTS
        if high < AGREEMENT_LIMIT:
            yield Finding(False, found)
        elif is_enough and agreed.share >= AGREEMENT_LIMIT and low >= SURE_AGREEMENT:
            yield Finding(True, found)
        else:
            yield _too_small(found)
    if result.strays_more:
        yield Finding(False, "its writing strays into characters that are foreign to these texts")


def _exceptions(result: Comparison) -> Iterator[str]:
    if result.copying and result.copying.is_worse:
        yield "for quoting or extraction"
    if forgot(result):
        yield "on general text"
    if result.kind.queries == "searched" and not result.examples.queries:
        yield "yet for search, which was not measured"
