"""A spec's normalisers and pre-tokenisers as stages that take many texts at once.

The library tracks where every character came from, which makes it slow. A stage gives the same strings
without that. A step that has no such twin becomes a stage that calls the library.
"""

import re
from codecs import charmap_decode
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, takewhile
from typing import cast

import numpy as np

from vocabmove.core.pieces import BYTE_NAMES
from vocabmove.tokenizer.joined import (
    BREAK,
    SEPARATOR,
    JoinedStage,
    codes_of,
    is_mark,
    join,
    unjoin,
    with_inserted,
)
from vocabmove.tokenizer.matching import Matcher, Split
from vocabmove.tokenizer.normalising import LOCAL, by_table
from vocabmove.tokenizer.patterns import Unreadable
from vocabmove.tokenizer.pipelines import PATTERNS, any_of
from vocabmove.tokenizer.spec import Spec, steps
from vocabmove.tokenizer.splitting import DIGIT, PUNCTUATION, WORD, Splitter, require_short

Rewrite = Callable[[list[str]], list[str]]  # it may change the order of the texts

_BYTE_NAMES = "".join(BYTE_NAMES[:-2]) + BREAK + SEPARATOR
_WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))  # as Rust has it


@dataclass(frozen=True)
class Swap:
    """Replaces one string with another."""

    old: str
    new: str

    def __call__(self, joined: str) -> str:
        return joined.replace(self.old, self.new)

    def each(self, texts: list[str]) -> list[str]:
        old, new = self.old, self.new
        return [text.replace(old, new) for text in texts]


@dataclass(frozen=True)
class Prefix:
    """Starts each text with a mark, unless it is empty or starts with one of `unless` already."""

    mark: str
    unless: tuple[str, ...] = ()
    only_first: bool = False  # and not after an added token

    def __call__(self, joined: str) -> str:
        """Starts each word so. A pre-tokeniser's mark is one character."""
        codes = codes_of(joined)
        starts = np.flatnonzero(np.append(True, is_mark(codes))[:-1])
        is_spared = np.isin(codes.take(starts), codes_of("".join([*self.unless, BREAK, SEPARATOR])))
        return with_inserted(codes, starts[~is_spared], self.mark)

    def each(self, texts: list[str]) -> list[str]:
        mark, unless = self.mark, self.unless
        return [text if not text or text.startswith(unless) else mark + text for text in texts]


class LibrarySplit:
    """Any pipeline, run by the library. It is called like a `Split`."""

    def __init__(self, spec: Spec) -> None:
        self._splitter = Splitter(spec)

    def __call__(self, joined: str) -> str:
        texts = [list(filter(None, text.split(BREAK))) for text in unjoin(joined)]
        parts = iter(self.each(list(chain.from_iterable(texts))))
        return join(BREAK.join(chain.from_iterable(islice(parts, len(words)))) for words in texts)

    def each(self, texts: list[str]) -> list[list[str]]:
        return self._splitter.split(list(map(require_short, texts)))


class Stages:
    """A pipeline in two halves: `prepare` sees every text, and `finish` only each distinct chunk of them.

    A prepared text may be cut into chunks wherever `splits` are certain to cut it, once `swap` is made.
    """

    def __init__(self, spec: Spec) -> None:
        library, listed = Splitter(spec), steps(spec, "pre_tokenizer")
        normalisers = list(map(_normaliser, steps(spec, "normalizer")))
        firsts = [at for at, step in enumerate(listed) if step.get("prepend_scheme") == "first"]
        if not listed or firsts not in ([], [] if normalisers else [0]):
            raise Unreadable("The order of the texts matters, or where each character came from.")
        later = [stage for step in listed for stage in _pre_tokeniser(step)]
        added = spec.get("added_tokens") or []
        self._raw_tokens = _AddedTokens([token for token in added if not token["normalized"]])
        self._tokens = _AddedTokens(
            [
                token | {"content": library.normalise(token["content"])}
                for token in added
                if token["normalized"]
            ]
        )
        self._prefix = later.pop(0) if isinstance(later[0], Prefix) else None
        # Spaces are many and `▁` takes three bytes, so that swap waits until the chunks are counted.
        if normalisers and _can_wait(normalisers[-1]) and not (self._prefix or self._tokens):
            later.insert(0, cast(Swap, normalisers.pop()))
        self.swap = later[0] if isinstance(later[0], Swap) and _can_wait(later[0]) else None
        leading = takewhile(lambda stage: isinstance(stage, Split), later[bool(self.swap) :])
        self.splits = cast(list[Split], list(leading))
        self._normalisers = [step.each if isinstance(step, Swap) else step for step in normalisers]
        self._later = later

    def prepare(self, texts: list[str]) -> list[str]:
        """The normalised stretches between added tokens, in any order."""
        firsts, others = self._raw_tokens.cut_out(texts)
        for normalise in self._normalisers:
            firsts, others = normalise(firsts), normalise(others)
        firsts, after_firsts = self._tokens.cut_out(firsts)
        others = [*after_firsts, *chain(*self._tokens.cut_out(others))]
        if isinstance(self._prefix, Prefix):
            prefixed = self._prefix.each
            return prefixed(firsts) + (others if self._prefix.only_first else prefixed(others))
        return firsts + others

    def finish(self, chunks: str) -> str:
        """The joined chunks, with breaks between their words."""
        for stage in self._later:
            chunks = stage(chunks)
        return chunks


def words_of_each(texts: list[str], spec: Spec) -> list[list[str]]:
    """Each text's words, in any order."""
    try:
        stages = Stages(spec)
    except Unreadable:
        return LibrarySplit(spec).each(texts)
    joined = stages.finish(join(BREAK.join(stages.prepare([text])) for text in texts))
    return [list(filter(None, text.split(BREAK))) for text in unjoin(joined)]


class _AddedTokens:
    def __init__(self, tokens: Sequence[Spec]) -> None:
        contents = [token["content"] for token in tokens]
        if "" in contents or len(set(contents)) < len(contents):
            raise Unreadable("The normaliser erases an added token, or makes two alike.")
        by_start = defaultdict(list)  # `re` searches many times faster for strings that start alike
        for content in contents:
            by_start[content[0]].append(content)
        self._finders = {start: re.compile(any_of(group)) for start, group in by_start.items()}
        self._any = re.compile(any_of(contents))
        fussy = [
            token["content"] for token in tokens if token["lstrip"] or token["rstrip"] or token["single_word"]
        ]
        self._fussy = re.compile(any_of(fussy) or "(?!)")
        self._library = Splitter({"added_tokens": tokens})

    def __bool__(self) -> bool:
        return bool(self._finders)

    def cut_out(self, texts: list[str]) -> tuple[list[str], list[str]]:
        """What stands before each text's first added token, and the stretches that follow a token."""
        joined = "".join(texts) if self else ""
        if not any(start in joined and finder.search(joined) for start, finder in self._finders.items()):
            return texts, []
        parts = list(map(self._around if self._fussy.search(joined) else self._any.split, texts))
        return [found[0] for found in parts], [part for found in parts for part in found[1:]]

    def _around(self, text: str) -> list[str]:
        if self._fussy.search(text):
            return self._library.around_added_tokens(require_short(text))
        return self._any.split(text)


def _can_wait(stage: object) -> bool:
    return isinstance(stage, Swap) and stage.old == " " and len(stage.new) == 1


def _normaliser(step: Spec) -> Rewrite | Swap:
    match step:
        case {"type": "Prepend", "prepend": mark}:
            return Prefix(mark).each
        case {"type": "Replace", "pattern": {"String": old}} if old:
            return Swap(old, step["content"])
        case {"type": "Replace", "pattern": {"Regex": source}}:
            with suppress(Unreadable):
                return partial(Matcher(source).replace, content=step["content"])
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            left, right = _WHITESPACE * left, _WHITESPACE * right
            return lambda texts: [text.lstrip(left).rstrip(right) for text in texts]
    normalise = Splitter({"normalizer": step}).normalise
    if step["type"] in LOCAL:
        return by_table(normalise)
    return lambda texts: [normalise(require_short(text)) for text in texts]


def _pre_tokeniser(step: Spec) -> Sequence[JoinedStage]:
    with suppress(Unreadable):
        match step:
            case {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}:
                return [Split(pattern.get("Regex") or re.escape(pattern.get("String", "")), behavior, invert)]
            case {"type": "ByteLevel", "add_prefix_space": prefixed}:
                return [
                    *([Prefix(" ", (" ",))] if prefixed else []),
                    *([Split(PATTERNS["gpt2"])] if step.get("use_regex", True) else []),
                    _name_bytes,
                ]
            case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme}:
                return [
                    *([Prefix(" ", (" ", mark), scheme == "first")] if scheme != "never" else []),
                    Swap(" ", mark),
                    *([Split(re.escape(mark), "MergedWithNext")] if step.get("split", True) else []),
                ]
            case {"type": "WhitespaceSplit"}:
                return [Split(r"\s+", "Removed")]
            case {"type": "Whitespace"}:
                return [Split(r"\s+", "Removed"), Split(WORD + "+")]
            case {"type": "BertPreTokenizer"}:
                return [Split(r"\s+", "Removed"), Split(PUNCTUATION)]
            case {"type": "Punctuation", "behavior": behavior}:
                return [Split(PUNCTUATION, behavior)]
            case {"type": "Digits", "individual_digits": singly}:
                return [Split(DIGIT if singly else DIGIT + "+")]
            case {"type": "CharDelimiterSplit", "delimiter": delimiter}:
                return [Split(re.escape(delimiter), "Removed")]
    return [LibrarySplit({"pre_tokenizer": step})]


def _name_bytes(joined: str) -> str:
    return charmap_decode(joined.encode(errors="surrogateescape"), "strict", _BYTE_NAMES)[0]
