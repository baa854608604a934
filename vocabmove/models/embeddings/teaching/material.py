"""The texts that rows learn from: stretches of the corpus with new tokens, and contexts made for them."""

from __future__ import annotations

import heapq
import random
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from vocabmove.models.embeddings.teaching.contexts import STATEMENTS, Author
from vocabmove.models.embeddings.teaching.pairs import Pair, Pairing, in_batches, with_echoes_spelled
from vocabmove.models.embeddings.teaching.plan import CONTEXTS, Plan
from vocabmove.models.runtime import passages as cutting
from vocabmove.models.runtime.sampling import set_aside

LENGTHS = (100, 100, 200, 400)  # characters; rows that met one length alone would come to suit it
SLACK = 4  # tokens added to each length, so that a stretch is not chosen for being tiny
MOST_PASSES = 4
CHECK_TOKENS = 768
STATEMENT_TOKENS = 12


class Material(NamedTuple):
    """`reached` counts the taught tokens that some pair holds."""

    learn: list[Pair]
    check: list[Pair]
    reached: int

    @property
    def tokens(self) -> int:
        return _length(self.learn)

    def sample(self, tokens: int, draw: random.Random) -> list[Pair]:
        return _first(draw.sample(self.learn, len(self.learn)), tokens)

    def batches(self, tokens: int, size: int, draw: random.Random) -> list[list[Pair]]:
        """About that many tokens in a seeded order. Few pairs come round again, in smaller batches."""
        tokens = min(tokens, MOST_PASSES * self.tokens)
        size = min(size, max(tokens // 48, size // 4))
        found: list[list[Pair]] = []
        while tokens > 0:
            every = [_varied(pair, draw) for pair in draw.sample(self.learn, len(self.learn))]
            more = in_batches(_first(every, tokens), size)
            tokens -= _length(every)
            found += draw.sample(more, len(more))
        return found


def gather(
    pairing: Pairing, passages: Sequence[str], author: Author, plan: Plan, draw: random.Random
) -> Material:
    taught, lengths = pairing.change.taught.tolist(), LENGTHS[:1] if pairing.change.is_small else LENGTHS
    # A model learns to repeat a term only from echoes, so a few terms get contexts even with a corpus.
    is_few = len(taught) * CONTEXTS[0] <= 2 * plan.contexts
    tokens = plan.reading_tokens // MOST_PASSES if is_few else plan.reading_tokens
    learn, aside = set_aside(passages)
    found = _from_corpus(pairing, learn, tokens, lengths, draw)
    check = _from_corpus(pairing, aside, min(CHECK_TOKENS, tokens // 8), lengths, draw)

    def unmet() -> list[int]:
        met = {id for pair in found for id in pair.new}
        return [id for id in taught if pairing.joint_ids[id] not in met]

    wanting = taught if is_few else unmet()
    if wanting and not plan.head_tokens:
        texts = author.contexts(pairing.move.new, *_shares(pairing, wanting, plan, _length(found)))
        made = [pairing.prompted(pair) for pair in pairing.read(texts)]
        # With one context each, a token that was set aside would never be taught.
        more, more_aside = set_aside(draw.sample(made, len(made)))
        found += more if len(made) >= 2 * len(wanting) else made
        check += _first(more_aside, CHECK_TOKENS // 2)
    return Material(found or check, check or found[:4], len(taught) - len(unmet()))


def _from_corpus(
    pairing: Pairing, passages: Sequence[str], tokens: int, lengths: Sequence[int], draw: random.Random
) -> list[Pair]:
    stretches = [
        text for passage in passages for text in cutting.passages([passage], length=draw.choice(lengths))
    ]
    readings = [ids[: pairing.room] for ids in pairing.move.new.encode_batch(stretches)]
    return list(pairing.read(stretches[index] for index in richest(readings, pairing.change.taught, tokens)))


def richest(readings: Sequence[Sequence[int]], taught: np.ndarray, tokens: int) -> list[int]:
    """The readings that teach most for their length, up to about that many tokens.

    A row's error falls about as 1 / (times met), and costs as much as its token is common. So each reading
    is worth less as others are taken, and it is scored again only when it comes to the top.
    """
    wanted = set(taught.tolist())
    held = [[id for id in ids if id in wanted] for ids in readings]
    counts, met = Counter(chain.from_iterable(held)), Counter[int]()

    def cost(index: int) -> float:
        gain = sum(counts[id] / (met[id] + 2) ** 2 for id in set(held[index]))
        return -gain / (len(readings[index]) + SLACK)

    waiting, taken = sorted((cost(index), index) for index, ids in enumerate(held) if ids), []
    while waiting and tokens > 0:
        index = heapq.heappop(waiting)[1]
        if waiting and cost(index) > waiting[0][0]:
            heapq.heappush(waiting, (cost(index), index))
        else:
            taken.append(index)
            met.update(held[index])
            tokens -= len(readings[index])
    return taken


def _shares(pairing: Pairing, ids: Sequence[int], plan: Plan, found: int) -> tuple[dict[int, int], bool]:
    """How many contexts each token gets, and whether there is time for the model to continue them."""
    pieces = pairing.change.move.new.pieces
    spaced = {pieces[id].data for id in ids if pieces[id].starts}
    # A term is seldom met without its space, so that form gets a third as many.
    weights = {id: 1 if not pieces[id].starts and pieces[id].data in spaced else 3 for id in ids}
    continued = plan.contexts >= 2 * len(ids)
    room = plan.contexts if continued else max(plan.reading_tokens - found, 0) // STATEMENT_TOKENS
    each = min(room / sum(weights.values()), len(STATEMENTS) / 3)
    return {id: max(round(weights[id] * each), 1) for id in ids[:room]}, continued


def _varied(pair: Pair, draw: random.Random) -> Pair:
    return with_echoes_spelled(pair) if pair.scored_from and draw.random() < 1 / 3 else pair


def _first(pairs: Sequence[Pair], tokens: int) -> list[Pair]:
    """As many as fit in that many tokens."""
    totals = accumulate(len(pair.new) for pair in pairs)
    return [pair for pair, total in zip(pairs, totals, strict=True) if total <= tokens]


def _length(pairs: Sequence[Pair]) -> int:
    return sum(len(pair.new) for pair in pairs)
