"""What may be learned with `phrases=True`, and the corpus as the chunks of words to learn it from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.memory import collector_paused
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.corpus.passages import as_passages
from vocabmove.tokenizer.fragments import FragmentEncoder
from vocabmove.tokenizer.phrases import phrase_test
from vocabmove.trainers.bpe import Words
from vocabmove.trainers.count import words_of_each

FEWEST_PASSAGES = 10
MOST_PIECES = 4
_BATCH = 2_000  # passages
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_HEAVY_SIGN = re.compile(r"""(?![ ,.;:?!'"()-])(?=[\0-\x7f\ufffd]|\s)[\W_]""")

_SAMPLE_MESSAGE = re.compile(r" ?\b(?:X[.?]|x\b)")  # what the sample chats say

Passages = Sequence[tuple[int, ...]]  # for each chunk, the first few passages that hold it


class PhraseRules(NamedTuple):
    passages: Passages
    max_pieces: int
    max_token_length: int | None


@collector_paused()
def count_chunks(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[dict[str, int], Passages]:
    """How often each run of words occurs, and where. A repeated line counts, but as no further passage."""
    spec, parts = vocabulary.backend.counting_spec(), _new_and_repeated(texts)
    counts: Counter[str] = Counter()
    passages: dict[str, tuple[int, ...]] = {}
    for batch in track(iter(lambda: list(islice(parts, _BATCH)), []), "Counting phrases", unit="batch"):
        for (number, _), chunks in zip(batch, words_of_each([text for _, text in batch], spec), strict=True):
            counts.update(chunks)
            for chunk in set(chunks) if number is not None else ():
                if len(found := passages.get(chunk, ())) < FEWEST_PASSAGES:
                    passages[chunk] = (*found, number)  # type: ignore[arg-type]
    if not any(vocabulary.markers.to_bytes(chunk).strip() for chunk in counts):
        raise VocabMoveError(
            "The corpus is empty: it holds no words, apart from any terms or special tokens."
        )
    return counts, [passages.get(chunk, ()) for chunk in counts]


def merge_test(
    old: Vocabulary, words: Words, prompts: Sequence[list[int]], rules: PhraseRules
) -> Callable[[str, str], bool]:
    """A test of whether two tokens may merge. Ask it of each merge before those that build on it."""
    is_phrase, read = phrase_test(old.backend.spec), old.markers.read
    encoder, is_widespread = FragmentEncoder(old.backend, old.pieces), _passage_test(words, rules.passages)
    before, after = _beside_the_user(old, prompts)
    names = [token["content"] for token in old.backend.added_tokens if token["special"]]
    runs: dict[str, list[int]] = {}

    def allows(left: str, right: str) -> bool:
        first, second = (runs.get(token) or [old.ids[token]] for token in (left, right))
        token, run = left + right, first + second
        text = read(token).spaced.decode(errors="replace")
        if _holds_number(text) or _LINE_BREAK.search(text) or any(name in text for name in names):
            return False
        if is_phrase(token):
            is_long = len(run) > rules.max_pieces or len(text) > (rules.max_token_length or len(text))
            if is_long or _HEAVY_SIGN.search(text) or first[-1] in before or second[0] in after:
                return False
        # A move rereads the token on its own, where a regex could cut it otherwise.
        if not is_widespread(run) or encoder.encode([read(token)])[0].ids != run:
            return False
        runs[token] = run
        return True

    return allows


def _holds_number(text: str) -> bool:
    """Numbers stay in their old pieces, since a model that reads them merged fails at arithmetic."""
    return any(unicodedata.category(character)[0] == "N" for character in text)


def _new_and_repeated(texts: Sequence[str]) -> Iterator[tuple[int | None, str]]:
    """Each passage's new lines under its number, and those that came before under None."""
    seen: set[str] = set()
    for number, passage in enumerate(as_passages(texts)):
        new: list[str] = []
        repeated: list[str] = []
        for line in passage.splitlines(keepends=True):
            key = " ".join(line.split())
            (repeated if key and key in seen else new).append(line)
            seen.add(key)
        yield from ((key, "".join(lines)) for key, lines in ((number, new), (None, repeated)) if lines)


def _passage_test(words: Words, passages: Passages) -> Callable[[list[int]], bool]:
    """A test of whether enough passages hold a run of ids. It looks where the run's rarest id stands."""
    symbols, stops = words.symbols, np.cumsum(words.lengths)
    uses = np.bincount(symbols, minlength=len(words.names))
    order, firsts = np.argsort(symbols, kind="stable").astype(np.int32), np.cumsum(uses) - uses

    def holders(run: list[int]) -> Iterator[int]:
        at = int(uses[run].argmin())
        places, size = order[firsts[run[at]] :][: uses[run[at]]], 256
        while len(places):  # most runs are settled by the first few places
            starts, places, size = places[:size] - at, places[size:], 4 * size
            starts = starts[(starts >= 0) & (starts + len(run) <= len(symbols))]
            for offset, id in enumerate(run):
                starts = starts[symbols[starts + offset] == id]
            owners = np.searchsorted(stops, starts, side="right")
            yield from owners[starts + len(run) <= stops[owners]].tolist()

    def is_widespread(run: list[int]) -> bool:
        found: set[int] = set()
        for number in chain.from_iterable(map(passages.__getitem__, holders(run))):
            found.add(number)
            if len(found) >= FEWEST_PASSAGES:
                return True
        return False

    return is_widespread


def _beside_the_user(old: Vocabulary, prompts: Sequence[list[int]]) -> tuple[set[int], set[int]]:
    """The prompts' tokens just before a message in one chunk, as in `User: X`, and those just after."""
    before: set[int] = set()
    after: set[int] = set()
    for ids in prompts:
        texts = [old.pieces[id].spaced.decode(errors="replace") for id in ids]
        starts = list(accumulate(map(len, texts), initial=0))
        for message in _SAMPLE_MESSAGE.finditer("".join(texts)):
            before.update(id for id, stop in zip(ids, starts[1:], strict=True) if stop == message.start())
            after.update(id for id, start in zip(ids, starts, strict=False) if start == message.end())
    return before, after
