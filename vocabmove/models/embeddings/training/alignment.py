"""A text tokenized by both vocabularies, aligned wherever the two share a token boundary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.weights import same_values
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.runtime.windows import UNSCORED
from vocabmove.tokenizer.engine import Located

LONGEST_PAIR = 160  # tokens


class Pair(NamedTuple):
    """The teacher reads `teacher_ids` and the student `ids`, both in the aligner's joint vocabulary.

    Each of `ends` is a position in each, teacher first, up to which they spell the same text.
    """

    teacher_ids: list[int]
    ids: list[int]
    ends: list[tuple[int, int]]
    scored_from: int = 0  # the teacher's position, before which the text is only a made-up prompt
    source: Pair | None = None  # for a decoder, what the encoder reads
    echo_from: int | None = None  # from this position the text repeats its prompt, so it needs no teacher

    @property
    def scored(self) -> list[tuple[int, int]]:
        """The ends at which the next token is predicted."""
        return [end for end in self.ends[:-1] if end[0] >= self.scored_from]

    @property
    def taught(self) -> Pair:
        """The part whose next tokens the teacher predicts."""
        if self.echo_from is None:
            return self
        ends = [end for end in self.ends if end[0] <= self.echo_from] or self.ends[:1]
        theirs, ours = ends[-1]
        return self._replace(teacher_ids=self.teacher_ids[: theirs + 1], ids=self.ids[: ours + 1], ends=ends)

    @property
    def targets(self) -> list[int]:
        places = {ours for _, ours in self.scored}
        return [self.ids[at + 1] if at in places else UNSCORED for at in range(len(self.ids))]

    @property
    def encoder_ids(self) -> list[int] | None:
        return None if self.source is None else self.source.ids


class Aligner:
    """Makes pairs of up to `room` tokens, with `special_ids` before and after each text.

    The joint vocabulary is the old one, followed by the tokens that are built. So one copy of the network
    is both teacher and student. Unless the teacher `knows_dropped` tokens, a text that needs one is skipped.
    """

    def __init__(
        self,
        change: Change,
        old: Embeddings,
        special_ids: tuple[list[int], list[int]],
        room: int,
        *,
        knows_dropped: bool = True,
        longest: int = LONGEST_PAIR,
    ) -> None:
        self.change, self.move, self.old, self.special_ids = change, change.move, old, special_ids
        self.room = min(room, longest) - sum(map(len, special_ids))
        self.joint_ids = change.pieces_at(0)
        self.joint_ids[change.built] = len(self.move.old) + np.arange(len(change.built))
        self._is_appended = np.array_equal(change.built, range(len(self.move.old), len(self.move.new)))
        self._is_known = (change.copies >= 0) | knows_dropped
        # A teacher that lacks the dropped tokens runs from the moved model's folder, which has the new ids.
        olds = range(len(self.move.old)) if knows_dropped else np.maximum(change.copies, 0).tolist()
        built = [self.move.sources[id] if knows_dropped else (id,) for id in change.built.tolist()]
        self._sources = [*zip(olds), *built]

    def join(self, new: Embeddings) -> Embeddings:
        """The joint vocabulary's embeddings."""

        def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            if self._is_appended and same_values(first, second[: len(first)]):
                return second  # a copy of a large model's matrix takes gigabytes
            return np.concatenate([first, second[self.change.built].astype(first.dtype)])

        old = self.old
        return Embeddings(
            joined(old.input, new.input),
            None if old.output is None else joined(old.output, head_of(new)),
            None if old.bias is None or new.bias is None else joined(old.bias, new.bias),
            sources=self._sources,
        )

    def pairs(self, texts: Iterable[str]) -> Iterator[Pair]:
        for text in texts:
            old, new = (side.backend.engine.locate(text) for side in (self.move.old, self.move.new))
            ends = [end for end in self._shared_ends(old, new) if max(end) < self.room]
            if ends and self._is_known[old.ids].all():
                yield self._with_special_ids(old.ids, self.joint_ids[new.ids].tolist(), ends)

    def prompted(self, pair: Pair) -> Pair:
        """The pair, to be scored from its first built token on."""
        reached = (theirs for theirs, ours in pair.ends if pair.ids[ours] >= len(self.move.old))
        return pair._replace(scored_from=next(reached, 0))

    def _shared_ends(self, old: Located, new: Located) -> list[tuple[int, int]]:
        pieces = [self.move.sources[id] for id in new.ids]
        if all(pieces) and list(chain.from_iterable(pieces)) == old.ids:  # exact even inside a character
            return [(count - 1, at) for at, count in enumerate(accumulate(map(len, pieces)))]
        theirs = _boundaries(old)
        return [(theirs[end], at) for end, at in _boundaries(new).items() if end in theirs]

    def _with_special_ids(self, old: list[int], new: list[int], ends: list[tuple[int, int]]) -> Pair:
        before, after = self.special_ids
        if not after and self.move.old.pieces[old[0]].role:  # a chat brings its own start
            before = []
        old, new = (
            [*before, *ids[: last + 1], *after] for ids, last in zip((old, new), ends[-1], strict=True)
        )
        return Pair(
            old,
            new,
            [(at, at) for at in range(len(before))]
            + [(theirs + len(before), ours + len(before)) for theirs, ours in ends]
            + [(len(old) - left, len(new) - left) for left in range(len(after), 0, -1)],
        )


def _boundaries(located: Located) -> dict[int, int]:
    """For each place in the text where a token ends and no other runs on, the last such token."""
    starts = [start for start, _ in located.offsets[1:]]
    return {end: at for at, (_, end) in enumerate(located.offsets) if at == len(starts) or starts[at] >= end}


def with_echoes_spelled(pair: Pair) -> Pair:
    """An echo is a later mention of a term. Read in the old tokens, it teaches the term its own spelling."""
    return spelled_from(pair, pair.scored_from)


def spelled_from(pair: Pair, place: int) -> Pair:
    """The student reads the old tokens too, after the first shared end from the teacher's `place` on."""
    theirs, ours = next((end for end in pair.ends if end[0] >= place), pair.ends[-1])
    rest = pair.teacher_ids[theirs + 1 :]
    ends = [end for end in pair.ends if end[1] <= ours]
    ends += [(theirs + step, ours + step) for step in range(1, len(rest) + 1)]
    return pair._replace(ids=[*pair.ids[: ours + 1], *rest], ends=ends)


def in_batches(pairs: Iterable[Pair], tokens: int) -> list[list[Pair]]:
    """Pairs of like length together, about that many new tokens at a time, so that little is padding."""
    groups: list[list[Pair]] = []
    for pair in sorted(pairs, key=lambda pair: len(pair.ids)):
        if not groups or len(pair.ids) * (len(groups[-1]) + 0.5) > tokens:
            groups.append([])
        groups[-1].append(pair)
    return groups
