"""What to try next, given the job that was done and how it turned out."""

import re
from collections import Counter

from vocabmove.models.checkpoint import record
from vocabmove.models.embeddings.methods import recorded_method
from vocabmove.models.evaluation.comparison import Comparison
from vocabmove.models.evaluation.conclusion import (
    ACCURACY_LIMIT,
    AGREEMENT_LIMIT,
    Finding,
    forgot,
    loses_text,
)

MOST_WORDS = 5
LONGEST_WORD = 30
OWN_TASK = "check it on your own task before you rely on it: pass task=."


def advise(result: Comparison, conclusion: Finding) -> str:
    if result.job == "trim":
        return _for_a_trim(result, conclusion)
    if loses_text(result):
        return "use a vocabulary that keeps all of this text, such as vm.fit(texts, like=original)."
    if result.job in ("terms", "extend") and not result.used:
        then = " Even so, the model got worse: " + _repair(result) if _is_harmed(result) else ""
        return f"these texts hold none of the new tokens, so judge it again on texts that do.{then}"
    if _is_harmed(result):
        return _repair(result)
    if result.job in ("replace", "trim-extend") and _gained_nothing(result):
        return "this vocabulary saves neither tokens nor parameters here. Fit it to texts like these."
    if not result.kind.reads_text:
        return "fine-tune it on recordings of the new tokens, since it writes only the old ones until then."
    if result.new.device is None:
        return "install the models extra and run the verdict again, since new tokens change what it does."
    if result.job == "terms" and result.kind.generates:
        return "ask it about each term, and read whether its answers still name the term."
    return _when_no_harm_shows(result, conclusion)


def _for_a_trim(result: Comparison, conclusion: Finding) -> str:
    """A trim copies its embeddings, so the cure for any harm is to keep more of them."""
    outputs = result.vocabulary.tokenize(result.outputs)
    if all(diff.same for diff in [*result.diffs, *result.query_diffs, *result.task_diffs, *outputs]):
        if result.strays_more or forgot(result):
            return "it suits texts like these, and no others. If it must handle others, trim on them too."
        return (
            "these texts use no dropped token, so they cannot show what the trim costs. "
            "Try real inputs that the trim never saw."
        )
    more = " and like your queries" if result.queries else " and like what it must write" if outputs else ""
    words = _broken_words(result)
    cure = f"trim again with more texts like these{more}, or with a higher size=."
    cure += f" To save single words, name them, as in keep={words}." if words else ""
    if loses_text(result):
        return f"some of this text can no longer be read, so {cure}"
    if _is_harmed(result, elsewhere=False):
        return cure
    return f"{_when_no_harm_shows(result, conclusion)} To tokenize more texts as before, {cure}"


def _broken_words(result: Comparison) -> list[str]:
    """Some words whose tokens changed, from the queries and the texts that suffered most."""
    texts = [hit.query for hit in result.hits if not hit.same]
    for at in result.worst[:MOST_WORDS]:
        texts += [*result.examples.rows[at], *result.outputs[at : at + 1]]
    counts = Counter(word for text in texts + result.queries for word in re.findall(r"\w+", text))
    words = [word for word, _ in counts.most_common() if len(word) <= LONGEST_WORD]
    diffs = result.vocabulary.tokenize([f" {word}" for word in words])
    return [word for word, diff in zip(words, diffs, strict=True) if not diff.same][:MOST_WORDS]


def _repair(result: Comparison) -> str:
    files = result.new.source.files
    if result.job == "same":
        return "the tokens are the same, so the harm is in the weights. Go back to the original's."
    if (method := recorded_method(record.read_record(files))) and not method.trains:
        if result.job == "terms" or result.evaluation.continuations:
            return 'move it again with method="auto", which trains the new embeddings from the original.'
        return 'move it again with method="auto" and a corpus of 50 KB or more, then run models.calibrate.'
    if result.job == "terms":
        return "move it again with a corpus that uses the terms, and leave out any that it still gets wrong."
    fewer = {
        "extend": "add fewer tokens, since the first few save the most",
        "trim-extend": "trim less or add fewer tokens",
        "replace": "keep the old vocabulary and add to it with vm.extend",
    }[result.job]
    if result.strays_more:
        return f"do not sample from it as it is. Move it again with a more varied corpus, or {fewer}."
    if not _is_harmed(result, elsewhere=False):
        return f"use it only on texts like these. If it must handle general text too, {fewer}."
    copies_worse = result.copying and result.copying.is_worse
    if copies_worse and result.job == "extend" and not result.evaluation.continuations:
        return f"if it must quote, move it again with read_only=True, which is trained to copy, or {fewer}."
    if result.evaluation.continuations or copies_worse:
        return f"move it again with more minutes= of training, or {fewer}."
    if not record.is_calibrated(files):
        return "run models.calibrate(moved, corpus, output), which trains only the vocabulary tensors."
    return f"calibrate on more tokens, or {fewer}."


def _when_no_harm_shows(result: Comparison, conclusion: Finding) -> str:
    if not result.kind.reads_text:
        return "transcribe some recordings with both models, to see what the changed texts cost."
    if result.new.device is None:
        return "install the models extra to see what the changed texts cost."
    if result.task and conclusion.usable:
        return "read the examples that changed, in `task`."
    if result.task and result.task.is_guesswork:
        return "read the original's answers in `task`, then reword the prompts or give choices."
    if result.task or conclusion.usable is None:
        return (
            "judge it again on more examples." if result.task else f"judge it on more texts, and {OWN_TASK}"
        )
    return f"fill in what was not measured, and {OWN_TASK}" if result.unmeasured else OWN_TASK


def _is_harmed(result: Comparison, *, elsewhere: bool = True) -> bool:
    """On the texts, or else on general text or in its samples."""
    if task := result.task:  # a changed prediction may be a right one
        errs = task.change < -ACCURACY_LIMIT and task.interval()[1] < 0
    else:
        errs = result.agreement is not None and result.agreement.share < AGREEMENT_LIMIT
    if (
        errs
        or (result.copying and result.copying.is_worse)
        or result.after["loss_change"] > result.kind.loss_limit
    ):
        return True
    return elsewhere and (result.strays_more or forgot(result))


def _gained_nothing(result: Comparison) -> bool:
    return result.after["tokens_saved"] <= 0 and result.after["parameters"] >= result.before["parameters"]
