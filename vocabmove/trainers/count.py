"""Counting words: the only step of a fit that grows with the corpus, and the one that workers can share."""

import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from itertools import islice
from operator import mul

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.memory import heap_reserved
from vocabmove._support.progress import progress_bar, track
from vocabmove._support.texts import Sharded, Texts, as_counts, as_texts, is_counts
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.pre_tokenizer import MAX_WORD, require_short
from vocabmove.tokenizer.spec import Spec, markers_of
from vocabmove.trainers.chunk_counts import BLOCK, ChunkCounts
from vocabmove.trainers.fast_pre_tokenizer import FastPreTokenizer
from vocabmove.trainers.joined import BREAK, SEPARATOR, join, unjoin
from vocabmove.trainers.word_counts import WordCounts

BATCH_CHARACTERS = 2**18
LIBRARY_CHARACTERS = 2**16  # the library needs a few hundred bytes for each
WAITING_BYTES = 2**27  # of distinct chunks that may wait to be split into words
SHARD_CHARACTERS = 2**22
SHARDS_IN_FLIGHT = 64

# What a worker sends: its words, the chunks that it left unsplit, and its warnings about the files.
Shard = tuple[ChunkCounts, ChunkCounts, list[str]]


def count_for(backend: Backend, texts: Texts, executor: Executor | None = None) -> WordCounts:
    """The corpus as the words that a vocabulary's model would be given. A corpus with none is refused."""
    counts, markers = count_words(texts, backend.counting_spec(), executor=executor), markers_of(backend.spec)
    if not any(markers.to_bytes(word).strip() for word in counts.words()):
        raise VocabMoveError(
            "The corpus is empty: it holds no words, apart from any terms or special tokens."
        )
    return counts


def count_words(texts: Texts, spec: Spec, *, executor: Executor | None = None) -> WordCounts:
    """How often the spec's model would be given each word, in its own spelling and without added tokens.

    The order of the texts does not matter, except with no pre-tokenizer. Then each text is one word, and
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
        with progress_bar("Counting words", unit="char") as progress:
            for batch in _batches(texts, BATCH_CHARACTERS):
                counter.add(batch)
                progress.update(sum(map(len, batch)))
    else:
        _count_shards(texts, pipeline, executor, counter)
    return counter.finish()


def words_of_each(texts: list[str], spec: Spec) -> list[list[str]]:
    """Each text's words."""
    split = FastPreTokenizer(spec).split
    batches = (split(join(BREAK + text for text in batch)) for batch in _batches(texts, BATCH_CHARACTERS))
    return [list(filter(None, words.split(BREAK))) for batch in batches for words in unjoin(batch)]


class _WordCounter:
    """Counts chunks, and splits the distinct ones into words at the end, or whenever they fill the memory."""

    def __init__(self, spec: Spec) -> None:
        self._pre_tokenizer = FastPreTokenizer(spec)
        self._is_ordered = not spec["pre_tokenizer"]
        self.words, self.chunks = ChunkCounts(keeps_order=self._is_ordered), ChunkCounts()

    def add(self, texts: list[str]) -> None:
        if self._pre_tokenizer.has_cuts:
            self._pre_tokenizer.count_chunks(texts, self.chunks)
            self._make_room()
        elif self._pre_tokenizer.has_twin:
            require_short(max(texts, key=len))
            words = self._pre_tokenizer.split(join(BREAK + text for text in texts))
            self.words.add_words(words, np.ones(len(texts), np.int64))
        else:
            self.add_counted(Counter(texts))

    def add_counted(self, counted: Mapping[str, int]) -> None:
        """The library splits each text whole."""
        symbols = 0
        for batch in _batches(track(counted, "Splitting words", unit="text"), LIBRARY_CHARACTERS):
            words, counts = self._pre_tokenizer.library.split(batch), [counted[text] for text in batch]
            symbols += sum(map(mul, map(len, map("".join, words)), counts))
            if symbols >= 2**63:
                raise VocabMoveError(
                    "The counts add up to over 2**63 symbols. Divide them by a common factor."
                )
            self.words.add_words(join(map(BREAK.join, words)), np.array(counts, np.int64))

    def add_shard(self, words: ChunkCounts, chunks: ChunkCounts) -> None:
        self.words.update(words)
        self.chunks.update(chunks)
        self._make_room()

    def finish(self) -> WordCounts:
        self._split_chunks()
        counts = WordCounts.from_chunks(self.words, is_ordered=self._is_ordered)
        _require_short_words(counts.joined)
        return counts

    def _make_room(self) -> None:
        if self.chunks.size > WAITING_BYTES:
            self._split_chunks()

    def _split_chunks(self) -> None:
        waiting, self.chunks = self.chunks.pack(), ChunkCounts()
        for chunks, counts in track(waiting.batches(BLOCK), "Splitting words", unit="batch"):
            self.words.add_words(self._pre_tokenizer.split(chunks), counts)


def _require_short_words(joined: str) -> None:
    start = 0
    while len(joined) - start > MAX_WORD:
        if (stop := joined.rfind(SEPARATOR, start, start + MAX_WORD + 1)) < 0:
            require_short(joined[start : joined.index(SEPARATOR, start)], "a word")
        start = stop + 1


@heap_reserved()
def _count_shard(texts: Iterable[str], spec: Spec) -> Shard:
    """A worker leaves its chunks unsplit: other shards hold them too, and arrays are quick to send."""
    counter = _WordCounter(spec)
    for batch in _batches(texts, BATCH_CHARACTERS):
        counter.add(batch)
    return counter.words.pack(), counter.chunks.pack(), getattr(texts, "warnings", [])


def _count_shards(texts: Iterable[str], spec: Spec, executor: Executor, counter: _WordCounter) -> None:
    """Workers read a corpus's files themselves. Texts that come in no parts are sent in batches."""
    parts = texts.shards() if isinstance(texts, Sharded) else []
    shards: Iterable[Iterable[str]] = parts if len(parts) > 1 else _batches(texts, SHARD_CHARACTERS)
    pending: deque[tuple[Iterable[str], Future | None]] = deque()
    waiting: Iterator[Iterable[str]] = iter(shards)
    recounted = 0
    with progress_bar("Counting words", len(parts) if shards is parts else None, unit="shard") as bar:
        try:
            while True:
                for shard in islice(waiting, SHARDS_IN_FLIGHT - len(pending)):
                    pending.append((shard, _submit(executor, shard, spec)))
                if not pending:
                    break
                # Results are added in the order of the shards, whichever finishes first.
                shard, future = pending[0]
                if (result := _result(future)) is None:
                    result, recounted = _count_shard(shard, spec), recounted + 1
                words, chunks, messages = result
                counter.add_shard(words, chunks)
                for message in messages:
                    warnings.warn(message, VocabMoveWarning, stacklevel=2)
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
