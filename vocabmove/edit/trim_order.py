"""The order in which a trim drops tokens: the least used first, and of equals the least likely to come."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from vocabmove._support.scripts import script_of
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.alphabet import Alphabet
from vocabmove.edit.forecast import forecast
from vocabmove.edit.usage import Usage
from vocabmove.tokenizer.merges import merge_ranks, replay_merges
from vocabmove.tokenizer.spec import RESERVED, Pair

Halves = Mapping[int, tuple[int, int]]  # the two tokens that each BPE token is merged from

_LETTER_EVERY = 3  # one spare place in so many goes to a letter that the corpus has not used


def halves_of(vocabulary: Vocabulary) -> Halves:
    """The one merge that really makes each BPE token. Converted vocabularies list every possible one."""
    if vocabulary.backend.model_type != "BPE":
        return {}
    ids, ranks = vocabulary.ids, merge_ranks(vocabulary.backend)
    listed: dict[str, list[Pair]] = {}
    for pair, (_, token) in ranks.items():
        listed.setdefault(token, []).append(pair)
    halves = {}
    for token, pairs in listed.items():
        parts = replay_merges(vocabulary.markers.letters_of(token), ranks, until=2) if pairs[1:] else []
        left, right = parts if tuple(parts) in ranks else pairs[0]
        halves[ids[token]] = ids[left], ids[right]
    return halves


def built_from(ids: set[int], halves: Halves) -> set[int]:
    """The other tokens that BPE can reach only through these."""
    found = set(ids)
    while found and (more := {id for id, pair in halves.items() if not found.isdisjoint(pair)} - found):
        found |= more
    return found - ids


def drop_order(
    vocabulary: Vocabulary,
    halves: Halves,
    uses: np.ndarray,
    ties: np.ndarray,
    required: set[int],
    dropped: set[int],
) -> tuple[list[int], int]:
    """The tokens that may go, in the order in which they do, and how many of them are used.

    In BPE a token goes only once nothing is built from it, and its uses then pass to its two halves.
    `ties` has each token's place among those with equal uses: the lowest goes last.
    """
    settled = required | dropped
    if not halves:
        order = [id for id in np.lexsort((-ties, uses)).tolist() if id not in settled]
        return order, int(np.count_nonzero(uses[order]))
    counts, places = uses.tolist(), ties.tolist()
    for id in sorted(dropped, key=lambda id: -len(vocabulary.tokens[id])):
        for half in halves.get(id, ()):
            counts[half] += counts[id]
    dependants = Counter(half for id, pair in halves.items() if id not in dropped for half in pair)
    leaves = [
        (counts[id], -places[id], id) for id in range(len(counts)) if not dependants[id] and id not in settled
    ]
    heapq.heapify(leaves)
    order = []
    while leaves:
        order.append(id := heapq.heappop(leaves)[-1])
        for half in halves.get(id, ()):
            counts[half] += counts[id]
            dependants[half] -= 1
            if not dependants[half] and half not in settled:
                heapq.heappush(leaves, (counts[half], -places[half], half))
    return order, sum(1 for id in order if counts[id])


def likeliest_first(
    vocabulary: Vocabulary,
    corpora: Sequence[Usage],
    alphabet: Alphabet,
    uses: np.ndarray,
    required: Collection[int],
) -> np.ndarray:
    """Each token's place in the forecast. Other scripts follow the kept ones, then reserved tokens."""
    texts = alphabet.texts
    foreign = {letter for letter in set("".join(texts)) if script_of(letter) not in alphabet.scripts}
    ids = np.flatnonzero([bool(text) and foreign.isdisjoint(text) for text in texts] | (uses > 0))
    chance = np.zeros(len(texts))
    if vocabulary.markers.whole_words:
        chance[ids] = 1  # a word list is usually in order of frequency
    elif len(ids):
        candidates = [texts[id] or " " for id in ids]
        for corpus in corpora:
            chance[ids] += corpus.scale * forecast(candidates, ids, corpus.words, len(texts))
    chance[[id for id, token in enumerate(vocabulary.tokens) if RESERVED.fullmatch(token)]] = -1
    order = np.argsort(-chance, kind="stable")

    # A missing letter makes words unknown, so the unused ones move up to take turns with the other tokens.
    is_spare = uses == 0
    is_spare[list(required)] = False
    place = np.empty(len(order))
    place[order] = np.cumsum(is_spare[order])
    letters = sorted((id for id in alphabet.in_scripts() if is_spare[id]), key=place.__getitem__)
    place[letters] = np.minimum(place[letters], (_LETTER_EVERY - 1) * np.arange(1, len(letters) + 1))
    return np.argsort(order[np.argsort(place[order], kind="stable")])
