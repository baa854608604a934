"""Counting words: the only step of a fit that grows with the corpus."""

import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from itertools import islice, repeat
from operator import mul

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.memory import heap_reserved
from vocabmove._support.progress import Progress, track
from vocabmove._support.texts import Sharded, Texts, as_counts, as_texts, is_counts
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.joined import SEPARATOR
from vocabmove.tokenizer.patterns import Unreadable
from vocabmove.tokenizer.spec import Spec, markers_of
from vocabmove.tokenizer.splitting import MAX_WORD, require_short
from vocabmove.tokenizer.stages import LibrarySplit, Stages
from vocabmove.trainers.spans import BLOCK, Cutter, Tally
from vocabmove.trainers.word_counts import WordCounts

BATCH_CHARACTERS = 2**18
LIBRARY_CHARACTERS = 2**16  # the library needs a few hundred bytes for each
TALLY_BYTES = 2**27  # of distinct chunks that may wait to be split into words
SHARD_CHARACTERS = 2**22
SHARDS_IN_FLIGHT = 64

# What a worker sends: the words that the library gave it, its other words, and the chunks it left unsplit.
Shard = tuple[dict[str, int], Tally, Tally]


def count_for(backend: Backend, texts: Texts, executor: Executor | None = None) -> WordCounts:
    """The corpus as the words that a vocabulary's model would be given. A corpus with none is refused."""
    counts, markers = count_words(texts, backend.counting_spec(), executor=executor), markers_of(backend.spec)
    if not any(markers.to_bytes(word).strip() for word in counts.words()):
        raise VocabMoveError("The corpus is empty: it holds no words to learn from.")
    return counts


def count_words(texts: Texts, spec: Spec, *, executor: Executor | None = None) -> WordCounts:
    """How often the spec's model would be given each word, in its own spelling and without added tokens.

    The order of the texts does not matter, except with no pre-tokeniser. Then each text is one word, and
    they keep the order in which they first occur.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise VocabMoveError(
            f"executor={executor!r} is not a concurrent.futures.Executor. Pass one such as "
            "ProcessPoolExecutor(4), or client.get_executor() for Dask."
        )
    pipeline = {stage: spec.get(stage) for stage in ("added_tokens", "normalizer", "pre_tokenizer")}
    counter = _WordCounter(pipeline)
    if is_counts(texts):
        counter.add_counted(as_counts(texts))
    elif executor is None:
        with Progress("Counting words", unit="char") as progress:
            counter.add(texts, progress)
    else:
        _count_shards(texts, pipeline, executor, counter)
    counts = counter.finish()
    return counts if pipeline["pre_tokenizer"] else counts._replace(is_ordered=True)


class _WordCounter:
    """Cuts texts into chunks where their pipeline is certain to, and splits each distinct chunk only once.

    A pipeline that `Stages` cannot take apart is run by the library on the whole texts.
    """

    def __init__(self, spec: Spec) -> None:
        self._library = LibrarySplit(spec)
        self._by_library: dict[str, int] = {}
        self._words, self._chunks = Tally(), Tally()
        self._ahead: tuple[Tally, list[str]] | None = None  # chunks, and the batches of their words
        self._stages: Stages | None = None
        with suppress(Unreadable):
            self._stages = Stages(spec)
            self._cutter = Cutter(self._stages)

    def add(self, texts: Iterable[str], progress: Progress | None = None) -> None:
        for batch in _batches(texts, BATCH_CHARACTERS):
            if self._stages:
                self._cutter.count(self._stages.prepare(batch), self._chunks)
                self._make_room()
            else:
                self.add_counted(Counter(batch))
            if progress:
                progress.update(sum(map(len, batch)))

    def add_counted(self, counted: Mapping[str, int]) -> None:
        for batch in _batches(track(counted, "Splitting words", unit="text"), LIBRARY_CHARACTERS):
            for text, words in zip(batch, self._library.each(batch), strict=True):
                self._add_by_library(zip(words, repeat(counted[text])))

    def add_shard(self, shard: Shard) -> None:
        by_library, words, chunks = shard
        self._add_by_library(by_library.items())
        self._words.update(words)
        self._chunks.update(self._ahead[0].add_known(chunks) if self._ahead else chunks)
        self._make_room()

    def split_ahead(self) -> None:
        """Split the chunks that are known already, although their counts may still grow."""
        tally, self._chunks = self._chunks, Tally()
        self._ahead = tally, [words for words, _ in self._split(tally)]

    def as_shard(self) -> Shard:
        return self._by_library, self._words.pack(), self._chunks.pack()

    def finish(self) -> WordCounts:
        if not self._by_library:
            if self._ahead:
                (tally, batches), self._ahead = self._ahead, None
                stops = np.cumsum([words.count(SEPARATOR) for words in batches], dtype=int)
                for words, numbers in zip(batches, np.split(tally.counts(), stops), strict=False):
                    self._words.add_words(words, numbers)
            self._split_chunks()
            counts = WordCounts.from_tally(self._words)
        elif sum(map(mul, map(len, self._by_library), self._by_library.values())) < 2**63:
            counts = WordCounts.of(self._by_library)._replace(is_ordered=False)
        else:
            raise VocabMoveError("The counts add up to over 2**63 symbols. Divide them by a common factor.")
        _require_each_short(counts.joined, "a word")
        return counts

    def _make_room(self) -> None:
        if self._chunks.size > TALLY_BYTES:
            self._split_chunks()

    def _split_chunks(self) -> None:
        tally, self._chunks = self._chunks.pack(), Tally()
        for words, counts in self._split(tally):
            self._words.add_words(words, counts)

    def _split(self, tally: Tally) -> Iterator[tuple[str, np.ndarray]]:
        for chunks, counts in track(tally.batches(BLOCK), "Splitting words", unit="batch"):
            assert self._stages  # only then are there chunks
            _require_each_short(chunks)
            yield self._stages.finish(chunks), counts

    def _add_by_library(self, counted: Iterable[tuple[str, int]]) -> None:
        total = self._by_library
        for word, count in counted:
            total[word] = total.get(word, 0) + count


def _require_each_short(joined: str, *what: str) -> None:
    start = 0
    while len(joined) - start > MAX_WORD:
        if (stop := joined.rfind(SEPARATOR, start, start + MAX_WORD + 1)) < 0:
            require_short(joined[start : joined.index(SEPARATOR, start)], *what)
        start = stop + 1


@heap_reserved()
def _count_shard(texts: Iterable[str], spec: Spec) -> Shard:
    """A worker leaves its chunks unsplit: other shards hold them too, and arrays are quick to send."""
    counter = _WordCounter(spec)
    counter.add(texts)
    return counter.as_shard()


def _count_shards(texts: Iterable[str], spec: Spec, executor: Executor, counter: _WordCounter) -> None:
    """Workers read a corpus's files themselves. Texts that come in no parts are sent in batches."""
    parts = texts.shards() if isinstance(texts, Sharded) else []
    shards: Iterable[Iterable[str]] = parts if len(parts) > 1 else _batches(texts, SHARD_CHARACTERS)
    pending: deque[tuple[Iterable[str], Future | None]] = deque()
    waiting: Iterator[Iterable[str]] = iter(shards)
    recounted = 0
    with Progress("Counting words", total=len(parts) if shards is parts else None, unit="shard") as bar:
        try:
            while True:
                for shard in islice(waiting, SHARDS_IN_FLIGHT - len(pending)):
                    pending.append((shard, _submit(executor, shard, spec)))
                if not pending:
                    break
                if len(pending) == 2 and all(isinstance(future, Future) for _, future in pending):
                    # Once either of the last two is done, a core is free.
                    wait([future for _, future in pending if future], return_when=FIRST_COMPLETED)
                    counter.split_ahead()
                # Results are added in the order of the shards, whichever finishes first.
                shard, future = pending[0]
                if (result := _result(future)) is None:
                    result, recounted = _count_shard(shard, spec), recounted + 1
                counter.add_shard(result)
                pending.popleft()
                bar.update()
        finally:
            for _, future in pending:
                if future:
                    future.cancel()
    if recounted:
        message = (
            f"The executor lost a worker, so {recounted} shard(s) were counted here. No count is missing."
        )
        warnings.warn(message, VocabMoveWarning, stacklevel=2)


def _submit(executor: Executor, shard: Iterable[str], spec: Spec) -> Future | None:
    with suppress(BrokenExecutor):
        return executor.submit(_count_shard, shard, spec)
    return None


def _result(future: Future | None) -> Shard | None:
    with suppress(BrokenExecutor):
        return future.result() if future else None
    return None


def _batches(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in as_texts(texts):
        batch.append(text)
        size += len(text) + 1
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
