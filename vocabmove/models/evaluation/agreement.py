"""How often a moved model predicts what its original does, which needs no labels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.evaluation.predictions import UNREAD, WORD

TIE = 1e-6  # cosines this close differ only by rounding


class Hit(NamedTuple):
    query: str
    before: str
    after: str
    same: bool


@dataclass(frozen=True)
class Agreement:
    """The model `does` the same thing for `same` of `total` `units`, as in "gives the same label to"."""

    does: str
    units: str
    same: int
    total: int
    changes: np.ndarray | None = None  # for each example, how far its prediction moved
    before: Sequence[object] = ()  # for each example, a prediction to show
    after: Sequence[object] = ()
    hits: Sequence[Hit] = ()
    remarks: list[str] = field(default_factory=list)
    independent: bool = True  # whether the units are separate trials, so that an interval means something

    @property
    def share(self) -> float:
        return self.same / self.total

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest for a few texts and at 100%."""
        square = 1.96**2
        middle = (self.same + square / 2) / (self.total + square)
        reach = 1.96 * math.sqrt(self.same * (1 - self.share) + square / 4) / (self.total + square)
        return max(middle - reach, 0), min(middle + reach, 1)


def of_sequences(
    before: np.ndarray, after: np.ndarray, examples: Sequence[Sequence[str]], config: dict[str, Any]
) -> Agreement:
    """From the logits of a classifier or a cross-encoder."""
    if before.shape != after.shape:
        raise VocabMoveError("The models have different labels, so one was not moved from the other.")
    units = "pairs" if len(examples[0]) == 2 else "texts"
    problem = config.get("problem_type")
    if before.shape[1] == 1 or problem == "regression":
        return _of_scores(before, after, examples, units)
    old: Sequence[object]
    new: Sequence[object]
    if problem == "multi_label_classification":
        old, new = ([_names(np.flatnonzero(row > 0), config) for row in rows] for rows in (before, after))
        same = ((before > 0) == (after > 0)).all(1)
        changes = np.abs(np.tanh(after / 2) - np.tanh(before / 2)).max(1) / 2  # a difference of sigmoids
    else:
        old, new = (_names(rows.argmax(1), config) for rows in (before, after))
        same = before.argmax(1) == after.argmax(1)
        changes = np.abs(_softmax(after) - _softmax(before)).sum(1) / 2
    return Agreement("gives the original's label to", units, int(same.sum()), len(same), changes, old, new)


def of_tags(
    before: Sequence[np.ndarray], after: Sequence[np.ndarray], texts: Sequence[str], config: dict[str, Any]
) -> Agreement:
    old, new = np.concatenate(before), np.concatenate(after)
    remarks = []
    # Most words are outside every entity, so that a tagger that found nothing would still agree on most.
    marked = np.array([name != "O" for name in _names(old, config)], bool)
    marked |= np.array([name != "O" for name in _names(new, config)], bool)
    if marked.any() and not marked.all():
        kept = int((old == new)[marked].sum())
        remarks.append(
            f'Among words that either model tags other than "O", {kept:,} of {marked.sum():,} agree.'
        )
    differing = [np.flatnonzero(a != b) for a, b in zip(before, after, strict=True)]

    def shown(tags: Sequence[np.ndarray]) -> list[list[str]]:
        return [
            [f"{words[at]}/{name}" for at, name in zip(places, _names(row[places], config), strict=True)]
            for words, row, places in zip(map(WORD.findall, texts), tags, differing, strict=True)
        ]

    changes = np.array(
        [len(places) / max(len(row), 1) for places, row in zip(differing, before, strict=True)]
    )
    counts = int((old == new).sum()), len(old)
    return Agreement(
        "gives the original's tag to",
        "words",
        *counts,
        changes,
        shown(before),
        shown(after),
        remarks=remarks,
        independent=False,
    )


def of_outputs(before: Sequence[str], after: Sequence[str], does: str, units: str) -> Agreement:
    same = np.array([old == new for old, new in zip(before, after, strict=True)])
    return Agreement(does, units, int(same.sum()), len(same), 1.0 - same, before, after)


def of_searches(
    before: np.ndarray, after: np.ndarray, queries: Sequence[str], texts: Sequence[str]
) -> Agreement:
    """From the cosines of each query with each text."""
    return _of_hits(_hit(*search, texts, TIE) for search in zip(queries, before, after, strict=True))


def _of_scores(
    before: np.ndarray, after: np.ndarray, examples: Sequence[Sequence[str]], units: str
) -> Agreement:
    """A score is no prediction by itself. What matters is which text it puts first."""
    scores = {
        "changes": np.abs(after - before).max(1),
        "before": before.squeeze(1).tolist() if before.shape[1] == 1 else before.tolist(),
        "after": after.squeeze(1).tolist() if after.shape[1] == 1 else after.tolist(),
    }
    rivals = defaultdict(list)
    for place, example in enumerate(examples):
        rivals[example[0]].append(place)
    searches = {query: places for query, places in rivals.items() if len(places) > 1}
    if units == "pairs" and before.shape[1] == 1 and 2 * sum(map(len, searches.values())) > len(examples):
        hits = (
            _hit(query, before[places, 0], after[places, 0], [examples[at][1] for at in places], 0)
            for query, places in searches.items()
        )
        return _of_hits(hits, **scores)
    count = len(before)
    same = sum(
        int((np.sign(before[at] - before[:at]) == np.sign(after[at] - after[:at])).all(1).sum())
        for at in range(count)
    )
    remarks = ["Each text was scored alone. For a cross-encoder, pass queries= or pairs."] * (
        units == "texts"
    )
    compared = f"comparisons of two {units}"
    total = count * (count - 1) // 2
    return Agreement(
        "keeps the original's order in", compared, same, total, remarks=remarks, independent=False, **scores
    )


def _hit(query: str, before: np.ndarray, after: np.ndarray, texts: Sequence[str], tie: float) -> Hit:
    old, new = int(before.argmax()), int(after.argmax())
    return Hit(query, texts[old], texts[new], bool(before[new] >= before[old] - tie))


def _of_hits(hits: Iterable[Hit], **scores: Any) -> Agreement:
    listed = list(hits)
    same = sum(hit.same for hit in listed)
    return Agreement("finds the original's top hit for", "queries", same, len(listed), hits=listed, **scores)


def _names(labels: np.ndarray, config: dict[str, Any]) -> list[str]:
    names = {str(UNREAD): "unread"} | (config.get("id2label") or {})
    return [names.get(str(label), f"LABEL_{label}") for label in labels]


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
