"""Byte-pair encoding: merge the most frequent pair, again and again."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_choice, require_count
from vocabmove.trainers.batched_merges import BatchedMerges, Join
from vocabmove.trainers.joined import SEPARATOR, codes_of, spans_of
from vocabmove.trainers.linked_list import CountedPair, LinkedList
from vocabmove.trainers.word_counts import WordCounts

FEW_SYMBOLS = 10_000  # below this many, merging in rounds does not repay its fixed costs
FIRST_SURVEY = 2048  # pairs
SURVEY_GROWTH = 2
# Each merge along a long repeated word stores a longer prefix of it, which takes quadratic memory.
MAX_LEARNED = 2**25


class Words(NamedTuple):
    """All distinct words end to end, as indices into `names`, with each word's length and count.

    The indices may be as narrow as one byte, so widen them before any arithmetic.
    """

    symbols: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray
    names: list[str]


class Merge(NamedTuple):
    left: str
    right: str
    token: str
    count: int  # type: ignore[assignment]  # hides tuple.count


class Names:
    """The spelling of each symbol, as merges add to them."""

    def __init__(self, words: Words) -> None:
        self.spellings = list(words.names)
        self._symbols = {name: symbol for symbol, name in enumerate(self.spellings)}
        self._characters = 0

    def add(self, token: str) -> tuple[int, bool]:
        """The token's symbol, and whether it is new."""
        if token in self._symbols:
            return self._symbols[token], False
        self._characters += len(token)
        if self._characters > MAX_LEARNED:
            raise VocabMoveError(
                f"The learned tokens passed the limit of {MAX_LEARNED:,} characters in all: merges keep "
                f"lengthening one very long word, {token[:20]!r}... Ask for a smaller size, or remove it."
            )
        self._symbols[token] = len(self.spellings)
        self.spellings.append(token)
        return len(self.spellings) - 1, True


def to_symbols(counts: WordCounts | Mapping[str, int], *, end: str = "", inner: str = "") -> Words:
    """The words with a symbol for each character. `end` marks the last one, and `inner` all but the first."""
    packed = counts if isinstance(counts, WordCounts) else WordCounts.of(counts)
    codes = codes_of(packed.joined)
    _, lengths = spans_of(codes)
    codes = codes[codes != ord(SEPARATOR)].view(np.int32)
    codes *= 4
    stops = np.cumsum(lengths)[lengths > 0]
    if end:
        codes[stops - 1] += 1
    if inner:
        codes += 2
        codes[stops - lengths[lengths > 0]] -= 2
    seen = np.zeros(codes.max(initial=0) + 1, bool)
    seen[codes] = True
    spellings = {
        code: inner * (code >> 1 & 1) + chr(code >> 2) + end * (code & 1)
        for code in np.flatnonzero(seen).tolist()
    }
    names = sorted(set(spellings.values()))
    index = {name: symbol for symbol, name in enumerate(names)}
    symbol_of = np.zeros(len(seen), np.min_scalar_type(len(names)))
    symbol_of[list(spellings)] = [index[name] for name in spellings.values()]
    return Words(symbol_of[codes], lengths, packed.counts, names)


def learn_merges(words: Words, join: Join, *, min_count: int = 2, ties: str = "smallest") -> Iterator[Merge]:
    """The merges in order, until no pair occurs `min_count` times. Take as many as you need.

    A tie goes to the smallest (left, right) pair of strings or, with ties="first", to the pair that comes
    first in the words as they now stand. A pair for which `join` gives None is never merged.
    """
    require_choice("ties", ties, ["smallest", "first"])
    require_count("min_count", min_count, 1)
    table = Names(words)
    if ties == "smallest" and FEW_SYMBOLS <= len(words.symbols) < 2**31 - 1:
        rounds = BatchedMerges(*words, min_count)
        for merge in map(Merge._make, rounds.merges(join, MAX_LEARNED)):
            _, is_new = table.add(merge.token)
            yield merge
            if not is_new:  # its pairs add up with those of its namesake, which rounds do not foresee
                break
        if rounds.is_finished:
            return
        words = Words(*rounds.words(lambda name: table.add(name)[0]), words.counts, table.spellings)
        del rounds
    yield from _one_at_a_time(words, table, join, min_count, by_position=ties == "first")


def _one_at_a_time(
    words: Words, table: Names, join: Join, min_count: int, by_position: bool
) -> Iterator[Merge]:
    linked = LinkedList(words.symbols, words.lengths, words.counts)
    names = table.spellings
    heap: list[tuple[Any, ...]] = []
    serial = 0  # ends every comparison of two entries before it reaches their positions

    def offer(pairs: Iterable[CountedPair]) -> None:
        nonlocal serial
        for count, left, right, positions in pairs:
            serial += 1
            rank = int(positions[0]) if by_position else names[left]
            heappush(heap, (-count, rank, names[right], serial, left, right, positions))

    # Most pairs are rare and never merge, so only those above a floor are followed. When none is left,
    # the words are surveyed again with a lower floor.
    floor, most = None, FIRST_SURVEY
    while floor != min_count:
        floor, pairs = linked.survey(min_count, most)
        most *= SURVEY_GROWTH
        offer(pairs)
        while heap:
            # A count can only fall once it is on the heap, so it is checked only when it reaches the top.
            claimed, _, _, _, left, right, positions = heappop(heap)
            count, positions = linked.recount(left, right, positions)
            if count != -claimed:
                if count >= floor:
                    offer([(count, left, right, positions)])
                continue
            token = join(names[left], names[right])
            if token is None:
                continue
            symbol, is_new = table.add(token)
            yield Merge(names[left], names[right], token, count)
            _, made = linked.merge(positions, symbol, floor)
            # A token that already stood elsewhere has its pairs counted afresh, over all the words.
            offer(made if is_new else linked.pairs_with(symbol, floor))
