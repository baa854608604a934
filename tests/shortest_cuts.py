"""Brute-force oracles for minimum-token encoding."""

from collections import Counter
from itertools import combinations, pairwise


def all_cuts(word):
    """Every way to cut a word, those with the fewest parts first."""
    for inner in range(len(word)):
        for places in combinations(range(1, len(word)), inner):
            yield [word[start:stop] for start, stop in pairwise([0, *places, len(word)])]


def shortest_cuts(word, tokens, *, inner="", end=""):
    """All the shortest spellings of a word in these tokens."""
    found = []
    for cut in all_cuts(word):
        if found and len(cut) > len(found[0]):
            break
        spelled = [cut[0], *(inner + part for part in cut[1:])]
        spelled[-1] += end
        if all(token in tokens for token in spelled):
            found.append(spelled)
    return found


def papers_cut(word, tokens):
    """The DH-BPE paper's choice: the longer token at the earliest difference."""
    return max(shortest_cuts(word, {*tokens, *word}), key=lambda cut: [len(token) for token in cut])


def exposure(counts, tokens):
    uses = Counter()
    for word, count in counts.items():
        for token in papers_cut(word, tokens):
            uses[token] += count
    return uses
