"""A Unigram model's best readings of many words, again and again as its scores change."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vocabmove.trainers.joined import codes_of, join, spans_of
from vocabmove.trainers.word_counts import WordCounts

LONGEST = 4096  # each letter of the longest word costs a step, so longer ones are read in parts
_CODE_BITS = 21
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Trie(NamedTuple):
    """Node 0 is the root, and the others are numbered one depth after another."""

    parent: np.ndarray
    code: np.ndarray  # of the character that leads to each node
    layers: np.ndarray  # the first node of each depth from 1, then the number of nodes
    ends: np.ndarray  # each string's node


class Viterbi:
    """A best reading of a prefix does not depend on what follows, so the words are held as a trie.

    An edge is a token that leads from one node to a deeper one. Each letter of the words must be a token.
    """

    def __init__(self, counted: WordCounts, tokens: Sequence[str]) -> None:
        codes = codes_of(counted.joined)
        starts, lengths, counts = _in_parts(*spans_of(codes), counted.counts)
        order = _roughly_sorted(codes, starts)
        words = _trie(codes, starts.take(order), lengths.take(order))
        self._nodes, self._ends = len(words.parent), words.ends
        self._counts, self._tokens = counts.take(order), len(tokens)
        by_length = _edges(words, tokens)
        bounds = [stops.searchsorted(words.layers.astype(stops.dtype)).tolist() for _, stops, _ in by_length]
        self._layers = []  # the edges that end at each depth, shortest first
        for depth in range(len(words.layers) - 1):
            parts = [
                edges[:, at[depth] : at[depth + 1]]
                for edges, at in zip(by_length[: depth + 1], bounds, strict=False)
            ]
            self._layers.append(np.concatenate(parts, axis=1))

    def uses(self, scores: np.ndarray) -> np.ndarray:
        """How often each token is used. A score of minus infinity rules a token out."""
        best = np.full(self._nodes, -np.inf)
        best[0] = 0
        last = np.zeros((2, self._nodes), np.int32)  # where each node's best edge starts, and its token
        for starts, stops, tokens in self._layers:
            reached, stops = best.take(starts) + scores.take(tokens), stops.astype(np.intp)
            np.maximum.at(best, stops, reached)
            # Of equal edges the longest is written last, and so wins, as it does in the library.
            tight = np.flatnonzero(reached == best.take(stops))
            stops = stops.take(tight)
            last[0][stops], last[1][stops] = starts.take(tight), tokens.take(tight)

        uses, at, counts = np.zeros(self._tokens, np.int64), self._ends, self._counts
        while len(going := np.flatnonzero(at != 0)):
            at, counts = at.take(going), counts.take(going)
            np.add.at(uses, last[1].take(at), counts)
            at = last[0].take(at)
        return uses


def _in_parts(starts: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The start, length and count of each part."""
    word = np.repeat(np.arange(len(starts)), -(-lengths // LONGEST))
    skipped = (np.arange(len(word)) - word.searchsorted(word)) * LONGEST
    return starts[word] + skipped, np.minimum(lengths[word] - skipped, LONGEST), counts[word]


def _roughly_sorted(codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """An order by the low bytes of 16 characters, which brings most words that begin alike together."""
    low = np.append(codes.astype(np.uint8), np.zeros(16, np.uint8))
    eights = np.ndarray(len(low) - 7, ">u8", low, strides=(1,))
    return np.lexsort([eights[starts + skip].astype(np.uint64) for skip in (8, 0)])


def _trie(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> _Trie:
    """Spans of the codes share a prefix's node if they are neighbours, as sorted strings are."""
    codes, ends, growing = codes.view(np.int32), np.zeros(len(starts), np.intp), np.flatnonzero(lengths)
    at, nodes = starts.take(growing), np.zeros(len(growing), np.int32)
    parents, letters, layers = [np.zeros(1, np.int32)], [np.full(1, 2**_CODE_BITS - 1, np.int32)], [1]
    while len(growing):
        letter = codes.take(at)
        is_new = np.append(True, (nodes[1:] != nodes[:-1]) | (letter[1:] != letter[:-1]))
        new = np.flatnonzero(is_new)
        parents.append(nodes.take(new))
        letters.append(letter.take(new))
        ends[growing] = nodes = is_new.cumsum(dtype=np.int32) + (layers[-1] - 1)
        longer = np.flatnonzero(lengths.take(growing) > len(layers))
        growing, at, nodes = growing.take(longer), at.take(longer) + 1, nodes.take(longer)
        layers.append(layers[-1] + len(new))
    return _Trie(np.concatenate(parents), np.concatenate(letters), np.array(layers), ends)


def _edges(words: _Trie, tokens: Sequence[str]) -> list[np.ndarray]:
    """For each length, the starts, stops and tokens of the edges, found by spelling back from every node."""
    spellings = [token[::-1] for token in tokens]
    order = sorted(range(len(tokens)), key=spellings.__getitem__)
    codes = codes_of(join(map(spellings.__getitem__, order)))
    backwards = _trie(codes, *spans_of(codes))
    token_at = np.full(len(backwards.parent), -1, np.int32)
    token_at[backwards.ends] = order
    children = _Children(backwards)
    found: list[list[np.ndarray]] = [[] for _ in backwards.layers]
    for first, last in pairwise([*range(1, len(words.parent), 2**16), len(words.parent)]):
        at = stops = np.arange(first, last, dtype=np.int32)
        states = np.zeros(len(at), np.intp)
        for edges in found:
            alive, states = children.follow(states, words.code.take(at))
            if not len(alive):
                break
            at, stops, token = words.parent.take(at.take(alive)), stops.take(alive), token_at.take(states)
            whole = np.flatnonzero(token >= 0)
            edges.append(np.array([at.take(whole), stops.take(whole), token.take(whole)]))
    return [np.concatenate(edges, axis=1) for edges in found if edges]


class _Children:
    """Looks up many steps down a trie of sorted strings at once, by a hash of node and character."""

    def __init__(self, trie: _Trie) -> None:
        self._keys = trie.parent.astype(np.intp) << _CODE_BITS | trie.code
        self._keys[0] = -1  # which leaves them sorted
        self._bits = len(self._keys).bit_length() + 3
        slots = self._slots(self._keys)
        self._child = np.zeros(2**self._bits, np.int32)
        self._child[slots] = np.arange(len(slots))
        self._child[slots[self._child[slots] != np.arange(len(slots))]] = -1  # several share the slot

    def follow(self, nodes: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the nodes have such a child, and those children."""
        keys = nodes << _CODE_BITS | codes
        children = self._child.take(self._slots(keys)).astype(np.intp)
        shared = np.flatnonzero(children < 0)
        children[shared] = self._keys[:-1].searchsorted(keys.take(shared))
        alive = np.flatnonzero(self._keys.take(children) == keys)
        return alive, children.take(alive)

    def _slots(self, keys: np.ndarray) -> np.ndarray:
        return (keys.view(np.uint64) * _MIXER >> np.uint64(64 - self._bits)).view(np.int64)
