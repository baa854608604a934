"""What to try next, given the job that was done and how it turned out."""

import re
from collections import Counter

from vocabmove.models.checkpoint import record
from vocabmove.models.evaluation.findings import Findings

LOSS_LIMIT = 0.05  # of the original's loss on the texts
GENERAL_LIMIT = 0.03
DISTANCE_LIMIT = 0.02  # a sentence encoder's mean cosine distance
AGREEMENT_LIMIT = 0.98
UNREAD_LIMIT = 0.01  # of the bytes
UNTAUGHT = ("noise", "text-mean", "mean", "similar", "donor", "first-piece")  # these never run the original
MOST_WORDS = 5
LONGEST_WORD = 30
OWN_TASK = "check it on your own task before you rely on it."


def advise(found: Findings) -> str:
    unread = found.after["lost_bytes"] - found.before["lost_bytes"] > UNREAD_LIMIT * found.after["bytes"]
    if found.job == "trim":
        return _for_a_trim(found, unread)
    if unread:
        return "use a vocabulary that keeps all of this text, such as vm.fit(texts, like=original)."
    if found.job in ("terms", "extend") and not found.used:
        then = " Even so, the model got worse: " + _repair(found) if _is_harmed(found) else ""
        return f"these texts hold none of the new tokens, so judge it again on texts that do.{then}"
    if _is_harmed(found):
        return _repair(found)
    if found.job in ("replace", "trim-extend") and _gained_nothing(found):
        return "this vocabulary saves neither tokens nor parameters here. Fit it to texts like these."
    if not found.new_run.reading_speeds:
        return "install the models extra and run the verdict again, since new rows change what a model does."
    if found.job == "terms" and found.trial.kind in ("causal", "seq2seq"):
        return "ask it about each term, and read whether its answers still name the term."
    return _when_no_harm_shows(found)


def _for_a_trim(found: Findings, unread: bool) -> str:
    """A trim copies its rows, so the cure for any harm is to keep more of them."""
    outputs = found.vocabularies.cut([(output,) for output in found.outputs])
    if all(cut.same for cut in [*found.cuts, *found.query_cuts, *outputs]):
        if found.strays_more or _forgot(found):
            return "it suits texts like these, and no others. If it must handle others, trim on them too."
        return (
            "these texts use no dropped token, so they cannot show what the trim costs. "
            "Try real inputs that the trim never saw."
        )
    more = " and like your queries" if found.queries else " and like what it must write" if outputs else ""
    words = _broken_words(found)
    cure = f"trim again with more texts like these{more}, or with a higher size=."
    cure += f" To save single words, name them, as in keep={words}." if words else ""
    if unread:
        return f"some of this text can no longer be read, so {cure}"
    if _is_harmed(found, elsewhere=False):
        return cure
    return f"{_when_no_harm_shows(found)} To cut more texts as before, {cure}"


def _broken_words(found: Findings) -> list[str]:
    """Some words that are no longer cut as before, from the queries and the texts that suffered most."""
    texts = [hit.query for hit in found.hits if not hit.same]
    for at in found.worst[:MOST_WORDS]:
        texts += [*found.trial.examples.parts[at], *found.outputs[at : at + 1]]
    counts = Counter(word for text in texts + found.queries for word in re.findall(r"\w+", text))
    words = [word for word, _ in counts.most_common() if len(word) <= LONGEST_WORD]
    cuts = found.vocabularies.cut([(f" {word}",) for word in words])
    return [word for word, cut in zip(words, cuts, strict=True) if not cut.same][:MOST_WORDS]


def _repair(found: Findings) -> str:
    files = found.moved_files
    if found.job == "same":
        return "the tokens are the same, so the harm is in the weights. Go back to the original's."
    if record.method(files) in UNTAUGHT:
        if found.job == "terms":
            return 'move it again with method="auto", which teaches the new rows from the original.'
        return 'move it again with method="auto" and a corpus of 50 KB or more, then run models.calibrate.'
    if found.job == "terms":
        return "move it again with a corpus that uses the terms, and leave out any that it still gets wrong."
    fewer = {
        "extend": "add fewer tokens, since the first few save the most",
        "trim-extend": "trim less or add fewer tokens",
        "replace": "keep the old vocabulary and add to it with vm.extend",
    }[found.job]
    if found.strays_more:
        return f"do not sample from it as it is. Move it again with a more varied corpus, or {fewer}."
    if not _is_harmed(found, elsewhere=False):
        return f"use it only on texts like these. If it must handle general text too, {fewer}."
    if not record.is_calibrated(files):
        return "run models.calibrate(moved, corpus, output), which trains only the vocabulary tensors."
    return f"calibrate on more tokens, or {fewer}."


def _when_no_harm_shows(found: Findings) -> str:
    if not found.new_run.reading_speeds:
        return "install the models extra to see what the changed texts cost."
    return f"fill in what was not measured, and {OWN_TASK}" if found.gaps else OWN_TASK


def _is_harmed(found: Findings, *, elsewhere: bool = True) -> bool:
    """On the texts, or else on general text or in its samples."""
    limit = DISTANCE_LIMIT if found.trial.kind == "sentence" else LOSS_LIMIT
    disagrees = found.agreement is not None and found.agreement.share < AGREEMENT_LIMIT
    if disagrees or found.after["loss_change"] > limit:
        return True
    return elsewhere and (found.strays_more or _forgot(found))


def _forgot(found: Findings) -> bool:
    limit = DISTANCE_LIMIT if found.trial.kind == "sentence" else GENERAL_LIMIT
    return found.after.get("general_change", 0) > limit


def _gained_nothing(found: Findings) -> bool:
    return found.after["tokens_saved"] <= 0 and found.after["parameters"] >= found.before["parameters"]
