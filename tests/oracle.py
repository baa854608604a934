"""BPE and WordPiece as their definitions read: slow, and sharing no code with the package."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise


def spell(word, end="", inner=""):
    symbols = [word[0]] + [inner + letter for letter in word[1:]]
    return [*symbols[:-1], symbols[-1] + end]


def replace(symbols, pair, token):
    result, at = [], 0
    while at < len(symbols):
        found = tuple(symbols[at : at + 2]) == pair
        result.append(token if found else symbols[at])
        at += 2 if found else 1
    return result


def merges(words, join=str.__add__, min_count=2, ties="smallest", likelihood=False):
    """Yields (left, right, token, count), from a list of (symbols, count)."""
    while True:
        pairs, singles = Counter(), Counter()
        for symbols, count in words:
            for pair in pairwise(symbols):
                pairs[pair] += count
            for symbol in symbols if likelihood else ():
                singles[symbol] += count
        scores = {
            (left, right): Fraction(count, singles[left] * singles[right]) if likelihood else count
            for (left, right), count in pairs.items()
            if count >= min_count and join(left, right) is not None
        }
        if not scores:
            return
        best = max(scores if ties == "first" else sorted(scores), key=scores.get)
        yield *best, join(*best), pairs[best]
        words = [(replace(symbols, best, join(*best)), count) for symbols, count in words]
