"""Byte-pair encoding with many merges in each step, and the same result as one at a time.

A merge lowers the counts of the pairs beside it, and the pairs that it makes are no more frequent than those
they replace. So a pair that outranks all its neighbours, wherever it occurs, keeps its count until its turn
comes. All such pairs are merged in one round, and the merges are put in order afterwards.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import compress

import numpy as np

from vocabmove.trainers.linked_list import every_other_in_runs, sort_by_key

Join = Callable[[str, str], str | None]
_Made = tuple[int, str, str, str, int, int, int]  # minus the count, left, right, token, then three symbols

FLOOR_STEP = 0.6  # only pairs above a floor take part, and it is lowered by this factor when none is left
BLOCK = 2**16  # places that are worked on at once, so that the arrays stay in the processor's cache
MAX_WALK = 256  # a pair in a longer run of ties waits

# Rounds stop paying where each merge must wait for the last, as along a long repeated word. These are rough
# costs, in units of one place looked at in one round.
ROUND_COST, STEP_COST = 10_000, 1_000
CREDIT_PER_PLACE, CREDIT_PER_MERGE = 20, 1_500


class BatchedMerges:
    """The places between symbols as a linked list. A place holds the number of the pair that meets there.

    Pair 0 stands between words, and wherever a pair is too rare ever to merge. A place that a merge has
    closed holds it too, and in place of its backward link the complement of the symbol that was made.
    """

    def __init__(
        self, symbols: np.ndarray, lengths: np.ndarray, counts: np.ndarray, names: list[str], min_count: int
    ) -> None:
        self._symbols, self._min_count = symbols, min_count
        self._word_edges = np.append(0, np.cumsum(lengths))
        self._names, self._known = np.array(names, object), len(names)  # by symbol, with room to grow
        self._is_settled = [True] * len(names)  # by symbol: whether its merge has been given out
        self._left, self._right = np.zeros((2, 1), np.int32)  # by pair, with room to grow
        self._is_asked, self._is_refused = np.zeros((2, 1), bool)
        self._count, self._pairs = np.zeros(1, np.int64), 1
        self._credit, self._characters = CREDIT_PER_PLACE * len(symbols), 0
        self.is_finished = False

        size = len(symbols) + 1
        self._weight = np.repeat(counts.astype(np.min_scalar_type(counts.max(initial=0))), lengths)
        self._pair = np.zeros(size, np.int32)
        self._write_first_pairs()
        self._after, self._before = (
            np.arange(1, size + 1, dtype=np.int32),
            np.arange(-1, size - 1, dtype=np.int32),
        )

    def merges(self, join: Join, characters: int) -> Iterator[tuple[str, str, str, int]]:
        """Each merge's left, right, token and count, in order, for as long as rounds pay.

        Every token is taken for a new symbol, so stop at the first that is not. It stops itself once it has
        spelled out so many characters.
        """
        floor = 2**63
        while floor > self._min_count:
            floor, places = self._lower(floor)
            made: list[_Made] = []
            while True:
                pairs = self._pair.take(places)
                kept = np.flatnonzero(self._count.take(pairs) >= floor)
                places, pairs = places.take(kept), pairs.take(kept).astype(np.intp)
                if (refused := self._is_refused.take(pairs)).any():
                    places, pairs = self._without_dead_runs(places, pairs, refused, join)
                if not len(places):
                    break
                self._credit -= ROUND_COST + len(places)
                leading = self._leaders(places, pairs)
                if not len(leading) or self._credit < 0 or self._characters > characters:
                    return
                made += self._merge_or_refuse(places.take(leading), pairs.take(leading), join)
            self._credit += CREDIT_PER_MERGE * len(made)
            yield from self._in_order(made)
        self.is_finished = True

    def words(self, symbol_of: Callable[[str], int]) -> tuple[np.ndarray, np.ndarray]:
        """The symbols and the words' lengths as the merges given out so far leave them."""
        is_settled = np.array(self._is_settled)
        closed_by = np.maximum(~self._before[:-1], 0)
        is_open = (closed_by == 0) | ~is_settled[closed_by]
        # Of all the merges inside a token, the one that made it came last.
        symbols = np.maximum.reduceat(np.where(is_open, self._symbols, closed_by), np.flatnonzero(is_open))
        numbers = np.zeros(self._known, np.int32)
        numbers[is_settled] = list(map(symbol_of, self._names[: self._known][is_settled]))
        return numbers[symbols], np.diff(np.append(0, is_open.cumsum())[self._word_edges])

    def _in_order(self, made: list[_Made]) -> Iterator[tuple[str, str, str, int]]:
        """By rank, except that no merge comes before those that made its halves."""
        is_settled = self._is_settled
        waiting: dict[int, list[_Made]] = defaultdict(list)
        for first in sorted(made):
            ready = [first]
            while ready:
                count, left, right, token, symbol, one, other = merge = heappop(ready)
                if is_settled[one] and is_settled[other]:
                    is_settled[symbol] = True
                    yield left, right, token, -count
                    for merge in waiting.pop(symbol, ()):
                        heappush(ready, merge)
                else:
                    waiting[other if is_settled[one] else one].append(merge)

    def _lower(self, floor: int) -> tuple[int, np.ndarray]:
        """The next floor, and the places whose pairs reach it."""
        counts = self._count[: self._pairs]
        floor = max(int(min(floor, int(counts.max())) * FLOOR_STEP), self._min_count)
        reaches, blocks = counts >= floor, range(0, len(self._pair), BLOCK)
        found = [np.flatnonzero(reaches.take(self._pair[at : at + BLOCK], mode="clip")) + at for at in blocks]
        return floor, np.concatenate(found)

    def _without_dead_runs(
        self, places: np.ndarray, pairs: np.ndarray, refused: np.ndarray, join: Join
    ) -> tuple[np.ndarray, np.ndarray]:
        """Without the runs of neighbouring places in which no pair may merge."""
        # Where refusals are common, learning of each only at its turn would hold up its neighbours.
        if 8 * np.count_nonzero(refused) > len(refused):
            asked = _distinct(pairs.take(np.flatnonzero(~refused)), self._pairs)[0]
            asked = asked[~self._is_asked.take(asked)]
            spelled = (self._names.take(half.take(asked)).tolist() for half in (self._left, self._right))
            self._is_refused[asked] = [token is None for token in map(join, *spelled)]
            self._is_asked[asked] = True
            refused = self._is_refused.take(pairs)
        runs = np.append(0, (self._after.take(places[:-1]) != places[1:]).cumsum())
        is_live = np.zeros(runs[-1] + 1, bool)
        is_live[runs[~refused]] = True
        kept = np.flatnonzero(is_live.take(runs))
        return places.take(kept), pairs.take(kept)

    def _leaders(self, places: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Which of the places hold a pair that no other merge can reach before its own turn."""
        counts = self._count.take(pairs)
        claims = counts * ~self._is_refused.take(pairs)
        touch = np.zeros(len(places) + 1, bool)  # whether each place is next to the one before it
        touch[1:-1] = self._after.take(places[:-1]) == places[1:]
        outdone = claims == 0
        outdone[1:] |= touch[1:-1] & (claims[:-1] > counts[1:])
        outdone[:-1] |= touch[1:-1] & (claims[1:] > counts[:-1])
        waits = np.zeros(self._pairs, bool)
        waits[pairs.take(np.flatnonzero(outdone))] = True
        leading = np.flatnonzero(~waits.take(pairs))

        # A neighbour that ties, or may not merge, can be replaced by a rival if a merge beyond it comes
        # first. So walk outward until the counts drop.
        for step, touches in (-1, touch[:-1]), (1, touch[1:]):
            at, own = leading, pairs.take(leading)
            for _ in range(MAX_WALK):
                on, at = touches.take(at), at + step
                other = pairs.take(at, mode="clip")
                on = np.flatnonzero(
                    on & (counts.take(at, mode="clip") >= self._count.take(own)) & (other != own)
                )
                if not len(on):
                    break
                at, own, other = at.take(on), own.take(on), other.take(on)
                waits[own[self._outranks(other, own)]] = True
                on = np.flatnonzero(~waits.take(own))
                at, own = at.take(on), own.take(on)
                self._credit -= STEP_COST + len(on)
            else:
                waits[own] = True
            leading = leading.take(np.flatnonzero(~waits.take(pairs.take(leading))))
        return leading

    def _outranks(self, other: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Whether each other pair, which is at least as frequent, would be merged first."""
        theirs, ours = self._names[self._left[other]], self._names[self._left[own]]
        first = theirs < ours
        same = np.flatnonzero(theirs == ours)
        first[same] = self._names[self._right[other[same]]] <= self._names[self._right[own[same]]]
        return (first | (self._count[other] > self._count[own])) & ~self._is_refused[other]

    def _merge_or_refuse(self, places: np.ndarray, pairs: np.ndarray, join: Join) -> list[_Made]:
        chosen, which = _distinct(pairs, self._pairs)
        halves = self._left.take(chosen), self._right.take(chosen)
        spelled = [self._names.take(half).tolist() for half in halves]
        tokens = list(map(join, *spelled))
        allowed = np.array([token is not None for token in tokens])
        self._is_refused[chosen] = ~allowed
        symbols = allowed.cumsum(dtype=np.int32) + (self._known - 1)
        columns = (
            (-self._count.take(chosen)).tolist(),
            *spelled,
            tokens,
            *np.array([symbols, *halves]).tolist(),
        )
        made = list(compress(zip(*columns, strict=True), allowed.tolist()))
        if made:
            new = [merge[3] for merge in made]
            self._names = _with_room(self._names, self._known + len(new))
            self._names[self._known : self._known + len(new)] = new
            self._known += len(new)
            self._characters += sum(map(len, new))
            self._is_settled += [False] * len(new)
            self._count[chosen[allowed]] = 0
            merging = np.flatnonzero(allowed.take(which))
            self._merge(places.take(merging), symbols.take(which.take(merging)))
        return made

    def _merge(self, places: np.ndarray, symbols: np.ndarray) -> None:
        after = self._after.take(places).astype(np.intp)
        if (overlaps := after[:-1] == places[1:]).any():
            kept = np.flatnonzero(every_other_in_runs(overlaps))
            places, symbols, after = places.take(kept), symbols.take(kept), after.take(kept)
        before = self._before.take(places).astype(np.intp)
        self._after[before], self._before[after] = after, before
        self._pair[places], self._before[places] = 0, ~symbols

        # The places on both sides get new pairs. One that lies between two merges is listed only once.
        olds_before, olds_after = self._pair.take(before), self._pair.take(after)
        lefts = self._left.take(olds_before)
        shared = np.flatnonzero(after[:-1] == before[1:])
        lefts[shared + 1], olds_after[shared] = symbols.take(shared), 0
        olds = np.concatenate([olds_before, olds_after])
        live = np.flatnonzero(olds != 0)
        changed = np.concatenate([before, after]).take(live)
        weights = np.tile(self._weight.take(places).astype(np.int64), 2).take(live)
        np.subtract.at(self._count, olds.take(live), weights)
        rights = np.concatenate([symbols, self._right.take(olds_after)])
        self._write_pairs(changed, np.concatenate([lefts, symbols]).take(live), rights.take(live), weights)

    def _write_first_pairs(self) -> None:
        symbols, keys, known = self._symbols, self._pair, self._known
        if known**2 > len(symbols):
            is_inside = np.ones(len(keys), bool)
            is_inside[self._word_edges] = False
            places = np.flatnonzero(is_inside)
            self._write_pairs(
                places, symbols.take(places - 1), symbols.take(places), self._weight.take(places)
            )
            return
        # A small alphabet's pairs fit in a table, which saves sorting them.
        keys[1:] = symbols
        keys *= known
        keys[:-1] += symbols
        keys[self._word_edges] = known**2
        counts = np.zeros(known**2 + 1, np.int64)
        blocks = [slice(at, at + BLOCK) for at in range(0, len(symbols), BLOCK)]
        for block in blocks:
            np.add.at(counts, keys[:-1][block], self._weight[block].astype(np.int64))
        counts[-1] = keys[-1] = 0
        numbers = self._number(np.arange(len(counts)), counts)
        for block in blocks:
            keys[:-1][block] = numbers.take(keys[:-1][block])

    def _write_pairs(
        self, places: np.ndarray, lefts: np.ndarray, rights: np.ndarray, weights: np.ndarray
    ) -> None:
        """Number and count the pairs at these places, none of which occurs anywhere else."""
        if not len(places):
            return
        keys = np.multiply(lefts, self._known, dtype=np.int64)
        keys += rights
        keys, order = sort_by_key(keys, np.arange(len(keys)), len(keys).bit_length())
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        numbers = self._number(
            keys.take(firsts), np.add.reduceat(weights.take(order), firsts, dtype=np.int64)
        )
        pairs = np.empty(len(places), np.int32)
        pairs[order] = numbers.repeat(np.diff(firsts, append=len(places)))
        self._pair[places] = pairs

    def _number(self, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The numbers of new pairs."""
        frequent = np.flatnonzero(counts >= self._min_count)
        new = slice(self._pairs, self._pairs + len(frequent))
        numbers = np.zeros(len(keys), np.int32)
        numbers[frequent] = np.arange(new.start, new.stop)
        self._pairs, tables = (
            new.stop,
            (self._left, self._right, self._count, self._is_refused, self._is_asked),
        )
        self._left, self._right, self._count, self._is_refused, self._is_asked = (
            _with_room(table, new.stop) for table in tables
        )
        self._left[new], self._right[new] = np.divmod(keys.take(frequent), self._known)
        self._count[new] = counts.take(frequent)
        return numbers


def _distinct(values: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `np.unique` with the inverse, but with no sorting, for values below a limit."""
    index, order = np.empty(limit, np.intp), np.arange(len(values))
    index[values] = order
    found = values.take(np.flatnonzero(index.take(values) == order))
    index[found] = order[: len(found)]
    return found, index.take(values)


def _with_room(table: np.ndarray, size: int) -> np.ndarray:
    if size <= len(table):
        return table
    larger = np.zeros(2 * size, table.dtype)
    larger[: len(table)] = table
    return larger
