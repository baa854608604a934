"""Training data: snippets of the corpus that hold new tokens, prompts made for them, and plain windows."""

from __future__ import annotations

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.embeddings.training.alignment import Aligner, Pair, in_batches, with_echoes_spelled
from vocabmove.models.embeddings.training.schedule import PROMPTS, Schedule
from vocabmove.models.runtime.passages import passages as cut_into_passages
from vocabmove.models.runtime.sampling import set_aside, spread
from vocabmove.models.runtime.windows import TRAINING_WINDOW, S, Window, start_id, training_windows
from vocabmove.trainers.token_counts import count_ids

if TYPE_CHECKING:
    from vocabmove.models.embeddings.training.prompts import TextGenerator

STEP_TOKENS = 256
LENGTHS = (100, 100, 200, 400)  # characters; embeddings that met one length alone would come to suit it
SLACK = 4  # tokens added to each length, so that a snippet is not chosen for being tiny
MOST_EPOCHS = 4
VALIDATION_WINDOW_TOKENS = (256, 2_048)  # an eighth of the training, within these bounds
STATEMENT_TOKENS = 12


class WindowData:
    """A corpus in the new tokens alone, for a run of about `tokens` tokens."""

    def __init__(self, vocabulary: Vocabulary, passages: Sequence[str], context: int, tokens: int) -> None:
        self._vocabulary, self._context, self._size = vocabulary, context, min(TRAINING_WINDOW, context)
        self._training, self._validation = map(vocabulary.encode_batch, set_aside(passages))
        self.counts = count_ids(self._training, len(vocabulary))
        self.validation_tokens = int(np.clip(tokens // 8, *VALIDATION_WINDOW_TOKENS))

    @cached_property
    def training(self) -> list[Window]:
        return training_windows(self._training, start_id(self._vocabulary), self._context)

    @cached_property
    def validation(self) -> list[Window]:
        windows = training_windows(self._validation, start_id(self._vocabulary), self._context)
        return spread(windows, self.validation_tokens // self._size)

    def sample(self, tokens: int, draw: random.Random) -> list[Window]:
        return draw.sample(self.training, min(len(self.training), max(tokens // self._size, 1)))


class PairData(NamedTuple):
    training: list[Pair]
    validation: list[Pair]

    @property
    def tokens(self) -> int:
        return _length(self.training)

    def sample(self, tokens: int, draw: random.Random) -> list[Pair]:
        return first_tokens(draw.sample(self.training, len(self.training)), tokens)

    def steps(
        self, tokens: int, draw: random.Random, *, is_timed: bool, largest: int = STEP_TOKENS
    ) -> list[list[Pair]]:
        """About that many tokens in a seeded order. Few pairs come round again, in smaller batches.

        A timed stage gets all the epochs, and the clock ends it.
        """
        most = MOST_EPOCHS * self.tokens
        size = min(largest, max(min(tokens, most) // 48, STEP_TOKENS // 4))
        tokens = most if is_timed else min(tokens, most)
        found: list[list[Pair]] = []
        while tokens > 0:
            epoch = [_varied(pair, draw) for pair in draw.sample(self.training, len(self.training))]
            more = in_batches(first_tokens(epoch, tokens), size)
            tokens -= _length(epoch)
            found += draw.sample(more, len(more))
        return found


def gather_pairs(
    aligner: Aligner,
    passages: Sequence[str],
    generator: TextGenerator,
    schedule: Schedule,
    draw: random.Random,
) -> PairData:
    trainable, lengths = (
        aligner.change.trainable.tolist(),
        LENGTHS[:1] if aligner.change.is_small else LENGTHS,
    )
    # A model learns to repeat a term only from texts that do, so a few terms get prompts even with a corpus.
    all_get_prompts = len(trainable) * PROMPTS.each <= 2 * schedule.prompts
    tokens = schedule.hidden_states // MOST_EPOCHS if all_get_prompts else schedule.hidden_states
    learn, aside = set_aside(passages)
    found, check = (
        list(aligner.pairs(richest_snippets(aligner, texts, amount, lengths, draw)))
        for texts, amount in ((learn, tokens), (aside, min(schedule.validation, tokens // 8)))
    )

    if schedule.next_token and not schedule.prompts:  # a decoder can go wrong on text with no new token too
        plain = cut_into_passages(aside, length=LENGTHS[0])
        check += aligner.pairs(spread(plain, schedule.validation // 24))

    met = {id for pair in found for id in pair.ids}
    wanting = trainable if all_get_prompts else [id for id in trainable if aligner.joint_ids[id] not in met]
    if wanting and (schedule.synthetic_corpus or not schedule.head):
        texts = _prompts(aligner, generator, schedule, *_shares(aligner, wanting, schedule, _length(found)))
        made = [aligner.prompted(pair) for pair in aligner.pairs(texts)]
        # With one prompt each, a token that was set aside would never be trained.
        more, more_aside = set_aside(draw.sample(made, len(made)))
        found += more if len(made) >= 2 * len(wanting) else made
        check += first_tokens(more_aside, schedule.validation // 2)
    # With too little text to set any aside, the same pairs must serve for both.
    return PairData(found or check, check or found[:4])


def richest_snippets(
    aligner: Aligner, passages: Sequence[str], tokens: int, lengths: Sequence[int], draw: random.Random
) -> list[str]:
    """About that many tokens, in snippets of those lengths."""
    snippets = [
        text for passage in passages for text in cut_into_passages([passage], length=draw.choice(lengths))
    ]
    encoded = [ids[: aligner.room] for ids in aligner.move.new.encode_batch(snippets)]
    return [snippets[index] for index in richest(encoded, aligner.change.trainable, tokens)]


def richest(encoded: Sequence[Sequence[int]], trainable: np.ndarray, tokens: int) -> list[int]:
    """The snippets that teach most for their length, up to about that many tokens.

    An embedding's error falls about as 1 / (times met), and costs as much as its token is common. So each
    snippet is worth less as others are taken, and is scored again only when it comes to the top.
    """
    wanted = set(trainable.tolist())
    held = [[id for id in ids if id in wanted] for ids in encoded]
    counts, met = Counter(chain.from_iterable(held)), Counter[int]()

    def cost(index: int) -> float:
        gain = sum(counts[id] / (met[id] + 2) ** 2 for id in set(held[index]))
        return -gain / (len(encoded[index]) + SLACK)

    waiting, taken = sorted((cost(index), index) for index, ids in enumerate(held) if ids), []
    while waiting and tokens > 0:
        index = heapq.heappop(waiting)[1]
        if waiting and cost(index) > waiting[0][0]:
            heapq.heappush(waiting, (cost(index), index))
        else:
            taken.append(index)
            met.update(held[index])
            tokens -= len(encoded[index])
    return taken


def _shares(
    aligner: Aligner, ids: Sequence[int], schedule: Schedule, found: int
) -> tuple[dict[int, int], bool]:
    """How many prompts each token gets, and whether there is time for the model to continue them."""
    pieces = aligner.change.move.new.pieces
    spaced = {pieces[id].data for id in ids if pieces[id].starts}
    # A term is seldom met without its space, so that form gets a third as many.
    weights = {id: 1 if not pieces[id].starts and pieces[id].data in spaced else 3 for id in ids}
    continued = schedule.prompts >= 2 * len(ids)
    room = schedule.prompts if continued else max(schedule.hidden_states - found, 0) // STATEMENT_TOKENS
    each = min(room / sum(weights.values()), schedule.prompts_each / 3)
    return {id: max(round(weights[id] * each), 1) for id in ids[:room]}, continued


def _prompts(
    aligner: Aligner, generator: TextGenerator, schedule: Schedule, counts: dict[int, int], continued: bool
) -> list[str]:
    """For a model that is to write the tokens, repetitions take the place of a third."""
    new = aligner.move.new
    if not (continued and schedule.next_token):
        return generator.prompts(new, counts, continued)
    asked = generator.prompts(new, {id: count - count // 3 for id, count in counts.items()}, continued)
    return asked + generator.repetitions(new, {id: count // 2 for id, count in counts.items()})


def _varied(pair: Pair, draw: random.Random) -> Pair:
    return with_echoes_spelled(pair) if pair.scored_from and draw.random() < 1 / 3 else pair


def first_tokens(pairs: Iterable[S], tokens: int) -> list[S]:
    """As many as fit in that many tokens, and at least one."""
    found: list[S] = []
    for pair in pairs:
        tokens -= len(pair.ids)
        if found and tokens < 0:
            break
        found.append(pair)
    return found


def _length(pairs: Sequence[Pair]) -> int:
    return sum(len(pair.ids) for pair in pairs)
