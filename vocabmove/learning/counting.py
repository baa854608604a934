"""Counting words: the only step of a fit that grows with the corpus."""

import re
import warnings
from codecs import charmap_decode
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from itertools import islice
from operator import mul

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.progress import Progress, track
from vocabmove._support.texts import Sharded, Texts, as_counts, as_texts, is_counts
from vocabmove.formats.backend import Backend
from vocabmove.formats.spec import Spec, markers_of
from vocabmove.formats.splitting import Splitter, known_rule, safe_cuts
from vocabmove.learning.spans import Batch, Tally
from vocabmove.pieces import BYTE_NAMES

MAX_WORD = 2**22  # characters in a word, or in any stretch that the library must take in one call
BATCH_CHARACTERS = 2**20
LIBRARY_CHARACTERS = 2**16  # the library needs a few hundred bytes for each
TALLY_BYTES = 2**26  # of distinct chunks that may wait to be split into words
SHARD_CHARACTERS = 2**22
SHARDS_IN_FLIGHT = 64

_BYTE_NAMES = "".join(BYTE_NAMES)


def count_for(backend: Backend, texts: Texts, executor: Executor | None = None) -> dict[str, int]:
    """The corpus as the words that a vocabulary's model would be given. A corpus with none is refused."""
    counts, markers = count_words(texts, backend.counting_spec(), executor=executor), markers_of(backend.spec)
    if not any(markers.to_bytes(word).strip() for word in counts):
        raise VocabMoveError("The corpus is empty: it holds no words to learn from.")
    return counts


def count_words(texts: Texts, spec: Spec, *, executor: Executor | None = None) -> dict[str, int]:
    """How often the spec's model would be given each word, in its own spelling and without added tokens.

    The words are sorted, so the order of the texts does not matter. With no pre-tokeniser each text is
    one word, and they keep the order in which they first occur.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise VocabMoveError(
            f"executor={executor!r} is not a concurrent.futures.Executor. Pass one such as "
            "ProcessPoolExecutor(4), or client.get_executor() for Dask."
        )
    pipeline = {stage: spec.get(stage) for stage in ("added_tokens", "normalizer", "pre_tokenizer")}
    if is_counts(texts):
        counter = _WordCounter(pipeline)
        counter.add_counted(track(as_counts(texts).items(), "Counting words", unit="word"))
        counts = counter.finish()
        if sum(map(mul, map(len, counts), counts.values())) >= 2**63:
            raise VocabMoveError("The counts add up to over 2**63 symbols. Divide them by a common factor.")
    elif executor is None:
        with Progress("Counting words", unit="char") as progress:
            counts = _count_shard(texts, pipeline, progress)
    else:
        counts = _count_shards(texts, pipeline, executor)
    return {word: counts[word] for word in (sorted(counts) if pipeline["pre_tokenizer"] else counts)}


class _WordCounter:
    """Counts in the fastest way that is certain to give the library's words.

    Two common rules are applied directly. Most other pipelines let a text be cut into chunks at
    whitespace, and then the library sees each distinct chunk once. Otherwise it sees the texts whole.
    """

    def __init__(self, spec: Spec) -> None:
        self._splitter, self._rule, self._cuts = Splitter(spec), known_rule(spec), safe_cuts(spec)
        self._added = [token["content"] for token in spec["added_tokens"] or []]
        self._words: Counter[str] = Counter()
        self._byte_words, self._chunks = Tally(), Tally()

    def add(self, texts: list[str]) -> None:
        if self._rule:
            plain, texts = self._part_by_added_tokens(texts)
            if self._rule == "whitespace":
                self._words.update(" ".join(plain).split())
            elif plain:
                batch = Batch(plain)
                self._byte_words.add(batch, batch.cut_like_gpt2())
        if not self._cuts:
            self.add_counted(Counter(texts).items())
        elif texts:
            batch = Batch(texts)
            self._chunks.add(batch, batch.cut_before(self._cuts))
            if self._chunks.size > TALLY_BYTES:
                self._split_chunks()

    def add_counted(self, counted: Iterable[tuple[str, int]]) -> None:
        counts: deque[int] = deque()

        def texts() -> Iterator[str]:
            for text, count in counted:
                _require_short(text, "a stretch that this tokenizer must read in one piece")
                counts.append(count)
                yield text

        total = self._words
        for batch in _batches(texts(), LIBRARY_CHARACTERS):
            for words in self._splitter.split(batch):
                count = counts.popleft()
                for word in words:
                    total[word] = total.get(word, 0) + count

    def finish(self) -> Counter[str]:
        self._split_chunks()
        self._words.update(
            {charmap_decode(word, "strict", _BYTE_NAMES)[0]: n for word, n in self._byte_words}
        )
        _require_short(max(self._words, key=len, default=""), "a word")
        return self._words

    def _split_chunks(self) -> None:
        chunks, self._chunks = list(self._chunks), Tally()
        self.add_counted((chunk.decode(), n) for chunk, n in track(chunks, "Splitting words", unit="chunk"))

    def _part_by_added_tokens(self, texts: list[str]) -> tuple[list[str], list[str]]:
        """The texts without an added token, and those with one."""
        if not self._added or not (found := list(filter("".join(texts).__contains__, self._added))):
            return texts, []
        holds = re.compile("|".join(map(re.escape, found))).search
        return [text for text in texts if not holds(text)], list(filter(holds, texts))


def _count_shard(texts: Iterable[str], spec: Spec, progress: Progress | None = None) -> Counter[str]:
    counter = _WordCounter(spec)
    for batch in _batches(as_texts(texts), BATCH_CHARACTERS):
        counter.add(batch)
        if progress:
            progress.update(sum(map(len, batch)))
    return counter.finish()


def _count_shards(texts: Iterable[str], spec: Spec, executor: Executor) -> Counter[str]:
    """Workers read a corpus's files themselves. One file's texts, and any others, are sent in batches."""
    shards: Iterable[Iterable[str]]
    if isinstance(texts, Sharded) and len(texts.files) > 1:
        shards = texts.shards()
    else:
        shards = _batches(as_texts(texts), SHARD_CHARACTERS)
    counts: Counter[str] = Counter()
    pending: deque[tuple[Iterable[str], Future | None]] = deque()
    waiting: Iterator[Iterable[str]] = iter(shards)
    recounted = 0
    with Progress(
        "Counting words", total=len(shards) if isinstance(shards, list) else None, unit="shard"
    ) as bar:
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
                counts.update(result)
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
    return counts


def _submit(executor: Executor, shard: Iterable[str], spec: Spec) -> Future | None:
    with suppress(BrokenExecutor):
        return executor.submit(_count_shard, shard, spec)
    return None


def _result(future: Future | None) -> Counter[str] | None:
    with suppress(BrokenExecutor):
        return future.result() if future else None
    return None


def _batches(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) + 1
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _require_short(text: str, what: str) -> None:
    if len(text) > MAX_WORD:
        raise VocabMoveError(
            f"The corpus holds {what}, {text[:20]!r}..., of {len(text):,} characters. "
            f"The limit is {MAX_WORD:,}. Cut it into shorter texts."
        )
