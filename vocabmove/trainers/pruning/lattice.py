"""Every way to cut every distinct word into tokens, as one graph that NumPy searches a layer at a time."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Paths(NamedTuple):
    edges: np.ndarray  # those on the words' cheapest paths
    to_end: np.ndarray  # the cheapest way from each node to its word's end


class Lattice:
    """A node is a place between two characters of a word, and an edge is a token that fits there.

    Searches take a cost for each edge, which is infinite where its token may not be used. Every
    character of the words must be a usable token, so that each word has a path.
    """

    def __init__(self, counts: Mapping[str, float], tokens: Sequence[str]) -> None:
        characters, lengths = end_to_end(list(counts))
        self.counts = np.fromiter(counts.values(), float, len(counts))
        self.token_count = len(tokens)
        self.node_count = len(characters)
        self.last = np.cumsum(lengths + 1) - 1
        self.first = self.last - lengths
        word_of_node = np.repeat(np.arange(len(lengths)), lengths + 1)
        start, end, token = _occurrences(characters, tokens)

        # A layer holds the edges that start equally far from their word's end, so none feeds another.
        # The sort is stable: of two edges from one node, the longer keeps the higher index.
        remaining = (self.last[word_of_node] - np.arange(self.node_count))[start]
        order = np.argsort(remaining.astype(np.min_scalar_type(lengths.max())), kind="stable")
        self.start, self.end, self.token = start[order], end[order], token[order]
        self.word = word_of_node[self.start]
        self._layers = [slice(*bounds) for bounds in pairwise(np.cumsum(np.bincount(remaining)))]

    def cheapest_paths(self, costs: np.ndarray) -> Paths:
        """Each word's cheapest cut. A tie goes to the longer token at the earliest difference."""
        to_end = np.full(self.node_count, np.inf, costs.dtype)
        to_end[self.last] = 0
        onward = np.empty_like(costs)
        for layer in self._layers:
            onward[layer] = costs[layer] + to_end[self.end[layer]]
            np.minimum.at(to_end, self.start[layer], onward[layer])

        tight = np.flatnonzero(onward == to_end[self.start])
        choice = np.full(self.node_count, -1)
        np.maximum.at(choice, self.start[tight], tight)
        steps = [choice[self.first]]
        while len(steps[-1]):
            following = choice[self.end[steps[-1]]]
            steps.append(following[following >= 0])
        return Paths(np.concatenate(steps), to_end)

    def exposure(self, paths: Paths) -> np.ndarray:
        """How often the text uses each token when it is cut along these paths."""
        uses = self.counts[self.word[paths.edges]]
        return np.bincount(self.token[paths.edges], uses, self.token_count)

    def savings(self, costs: np.ndarray, paths: Paths) -> np.ndarray:
        """For each edge, its word's cheapest cost without it, less the cheapest cost through it."""
        through = self._from_start(costs)[self.start] + costs + paths.to_end[self.end]
        best = paths.to_end[self.first][self.word]
        through[paths.edges] = np.inf
        # Any path crosses a character by exactly one edge. So the best way round a chosen edge is the
        # best path through another edge that covers the chosen one's first character.
        opens = np.zeros(self.node_count + 1, np.intp)
        opens[self.start[paths.edges] + 1] = 1
        chosen_before = np.cumsum(opens)
        covered, stop, rival = chosen_before[self.start], chosen_before[self.end], through
        detour = np.full(len(paths.edges), np.inf, costs.dtype)
        while len(keep := np.flatnonzero(covered < stop)):
            covered, stop, rival = covered[keep], stop[keep], rival[keep]
            np.minimum.at(detour, covered, rival)
            covered += 1
        savings = best - through
        savings[paths.edges] = detour[chosen_before[self.start[paths.edges]]] - best[paths.edges]
        return savings

    def unit_costs(self, usable: np.ndarray) -> np.ndarray:
        """Costs under which the cheapest path is the one with the fewest usable tokens."""
        return np.where(usable, np.float32(1), np.float32(np.inf))[self.token]

    def _from_start(self, costs: np.ndarray) -> np.ndarray:
        """The cheapest way from its word's first node to each node."""
        reached = np.full(self.node_count, np.inf, costs.dtype)
        reached[self.first] = 0
        for layer in reversed(self._layers):
            np.minimum.at(reached, self.end[layer], reached[self.start[layer]] + costs[layer])
        return reached


def end_to_end(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Code points with a zero after each string (no byte's name is NUL), and the strings' lengths."""
    joined = "\0".join(strings) + "\0"
    lengths = np.fromiter(map(len, strings), np.intp, len(strings))
    return np.frombuffer(joined.encode("utf-32-le"), np.uint32).astype(np.intp), lengths


def _occurrences(characters: np.ndarray, tokens: Sequence[str]) -> tuple[np.ndarray, ...]:
    """The start, end and token of every match, shortest first: a trie walked from all places at once."""
    spellings, lengths = end_to_end(tokens)
    present = np.zeros(max(characters.max(), spellings.max()) + 1, bool)
    present[characters] = present[spellings] = True
    dense = np.cumsum(present) - 1
    characters, spellings, width = dense[characters], dense[spellings], int(present.sum())

    growing = np.arange(len(tokens))
    offsets = np.cumsum(lengths + 1) - lengths - 1
    token_node = np.zeros(len(tokens), np.intp)
    places = np.flatnonzero(characters)
    place_node = np.zeros(len(places), np.intp)
    parents = 1
    found = []
    for depth in range(lengths.max()):
        branches, token_node = np.unique(
            token_node * width + spellings[offsets[growing] + depth], return_inverse=True
        )
        child = np.full(parents * width, -1, np.int32)
        child[branches] = np.arange(len(branches))
        parents = len(branches)
        complete = lengths[growing] == depth + 1
        token_at = np.full(parents, -1)
        token_at[token_node[complete]] = growing[complete]
        growing, token_node = growing[~complete], token_node[~complete]

        place_node = child[place_node * width + characters[places + depth]]
        alive = np.flatnonzero(place_node >= 0)
        places, place_node = places[alive], place_node[alive].astype(np.intp)
        token = token_at[place_node]
        hits = np.flatnonzero(token >= 0)
        found.append((places[hits], places[hits] + depth + 1, token[hits]))
    return tuple(np.concatenate(column) for column in zip(*found, strict=True))
