"""How often a moved model predicts what its original does, which needs no labels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.evaluation.examples import Examples
from vocabmove.models.evaluation.predictions import NO_TAG, WORD

if TYPE_CHECKING:
    from vocabmove.models.evaluation.run import Run

TIE = 1e-6  # cosines this close differ only by rounding


class Hit(NamedTuple):
    query: str
    before: str
    after: str
    same: bool


@dataclass(frozen=True)
class Agreement:
    """The fields make a sentence: it `verb` `same` of `total` `units`."""

    verb: str
    units: str
    same: int
    total: int
    changes: np.ndarray | None = None  # for each input, how far its prediction moved
    before: Sequence[object] = ()  # for each input, a prediction to show
    after: Sequence[object] = ()
    hits: Sequence[Hit] = ()
    remark: str = ""
    independent: bool = True  # whether the units are, so that an interval means something

    @property
    def share(self) -> float:
        return self.same / self.total

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which holds for a few texts and at 100%."""
        square = 1.96**2
        middle = (self.same + square / 2) / (self.total + square)
        reach = 1.96 * math.sqrt(self.same * (1 - self.share) + square / 4) / (self.total + square)
        return max(middle - reach, 0), min(middle + reach, 1)


def of_labels(old: Run, new: Run, examples: Examples) -> Agreement:
    """For a sequence classifier or a cross-encoder."""
    before, after, inputs = old.predictions, new.predictions, examples.classifier_inputs
    if before.shape != after.shape:
        raise VocabMoveError("The models have different labels, so one was not moved from the other.")
    units, problem = "pairs" if len(inputs[0]) == 2 else "texts", old.source.config.get("problem_type")
    if before.shape[1] == 1 or problem == "regression":
        shown = [(scores[:, 0] if before.shape[1] == 1 else scores).tolist() for scores in (before, after)]
        ranks = _of_rankings(before, after, inputs, units)
        return replace(ranks, changes=np.abs(after - before).max(1), before=shown[0], after=shown[1])
    if problem == "multi_label_classification":
        shown = [[_names(np.flatnonzero(row > 0), old) for row in logits] for logits in (before, after)]
        same = ((before > 0) == (after > 0)).all(1)
        changes = np.abs(np.tanh(after / 2) - np.tanh(before / 2)).max(1) / 2  # a difference of sigmoids
    else:
        shown = [_names(logits.argmax(1), old) for logits in (before, after)]
        same = before.argmax(1) == after.argmax(1)
        changes = np.abs(_softmax(after) - _softmax(before)).sum(1) / 2
    return Agreement("gives the original's label to", units, int(same.sum()), len(same), changes, *shown)


def of_tags(old: Run, new: Run, examples: Examples) -> Agreement:
    before, after = np.concatenate(old.predictions), np.concatenate(new.predictions)
    same = before == after
    # Most words are outside every entity, so that a tagger that found nothing would still agree on most.
    tagged = np.array(
        [pair != ("O", "O") for pair in zip(_names(before, old), _names(after, old), strict=True)]
    )
    remark = ""
    if tagged.any() and not tagged.all():
        counts = f"{same[tagged].sum():,} of {tagged.sum():,}"
        remark = f'Among words that either model tags other than "O", {counts} agree.'
    changes, shown_before, shown_after = [], [], []
    for text, was, now in zip(examples.texts, old.predictions, new.predictions, strict=True):
        words = np.array(WORD.findall(text), object)[was != now]
        changes.append(len(words) / max(len(was), 1))
        shown_before.append(list(map("{}/{}".format, words, _names(was[was != now], old))))
        shown_after.append(list(map("{}/{}".format, words, _names(now[was != now], old))))
    result = Agreement("gives the original's tag to", "words", int(same.sum()), len(same), np.array(changes))
    return replace(result, before=shown_before, after=shown_after, remark=remark, independent=False)


def of_answers(old: Run, new: Run, examples: Examples) -> Agreement:
    return _of_strings(old.predictions, new.predictions, "gives the original's answer to", "questions")


def of_outputs(old: Run, new: Run, examples: Examples) -> Agreement:
    return _of_strings(old.predictions, new.predictions, "writes the original's greedy output for", "texts")


def of_searches(old: Run, new: Run, examples: Examples) -> Agreement:
    """For a sentence encoder, whose queries search the texts by cosine."""
    searches = zip(examples.queries, old.predictions, new.predictions, strict=True)
    return _of_hits([_hit(*search, examples.texts, TIE) for search in searches])


def _of_strings(before: Sequence[str], after: Sequence[str], verb: str, units: str) -> Agreement:
    same = np.array([old == new for old, new in zip(before, after, strict=True)])
    return Agreement(verb, units, int(same.sum()), len(same), 1.0 - same, before, after)


def _of_rankings(
    before: np.ndarray, after: np.ndarray, inputs: Sequence[Sequence[str]], units: str
) -> Agreement:
    """A score is no prediction by itself, so compare each query's top hit, or else the inputs' order."""
    by_query = defaultdict(list)
    for at, row in enumerate(inputs):
        by_query[row[0]].append(at)
    searches = {query: rows for query, rows in by_query.items() if len(rows) > 1}
    if units == "pairs" and before.shape[1] == 1 and 2 * sum(map(len, searches.values())) > len(inputs):
        hits = [
            _hit(query, before[rows, 0], after[rows, 0], [inputs[at][1] for at in rows], 0)
            for query, rows in searches.items()
        ]
        return _of_hits(hits)
    same = sum(
        int((np.sign(before[at] - before[:at]) == np.sign(after[at] - after[:at])).all(1).sum())
        for at in range(len(inputs))
    )
    remark = "Each text was scored alone. For a cross-encoder, pass queries= or pairs." * (units == "texts")
    units, total = f"comparisons of two {units}", math.comb(len(inputs), 2)
    return Agreement("keeps the original's order in", units, same, total, remark=remark, independent=False)


def _of_hits(hits: list[Hit]) -> Agreement:
    same = sum(hit.same for hit in hits)
    return Agreement("finds the original's top hit for", "queries", same, len(hits), hits=hits)


def _hit(query: str, before: np.ndarray, after: np.ndarray, texts: Sequence[str], tie: float) -> Hit:
    old, new = int(before.argmax()), int(after.argmax())
    return Hit(query, texts[old], texts[new], bool(before[new] >= before[old] - tie))


def _names(labels: np.ndarray, run: Run) -> list[str]:
    names = {str(NO_TAG): "unread"} | (run.source.config.get("id2label") or {})
    return [names.get(str(label), f"LABEL_{label}") for label in labels]


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
