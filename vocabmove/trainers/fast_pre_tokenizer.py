"""The fast route to a corpus's words, for the pipelines that are listed here.

The library takes about a second a megabyte, because it tracks where each character came from. But most text
repeats. So texts are cut into short chunks at places where a word is certain to end, the chunks are counted,
and each distinct chunk is split only once, by Python's `re`. The library still runs the normaliser, says
which characters are in each class, and splits any chunk that holds an added token. Under a regex whose cuts
are not known, each whole text is a chunk.
"""

import re
from codecs import charmap_decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from vocabmove.core.pieces import BYTE_NAMES
from vocabmove.tokenizer.pipelines import BLANKS, PATTERNS, WHITESPACE, replace
from vocabmove.tokenizer.pre_tokenizer import DIGIT, PUNCTUATION, PreTokenizer, characters_in, require_short
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, steps
from vocabmove.tokenizer.trie import trie_of
from vocabmove.trainers.chunk_counts import BLOCK, PADDING, ChunkCounts
from vocabmove.trainers.joined import BREAK, SEPARATOR, Rewrite, codes_of, join, unjoin

Cut = tuple[str, str]  # two character classes: a text may be cut between any such neighbours

_SPACE_CUTS = [(r"\S", r"[ \t]"), (r"[\p{L}\p{N}]", r"\s")]
_RUN_CUTS = [*_SPACE_CUTS, (r"\p{L}", r"[^\p{L}]"), (r"\p{N}", r"[^\p{N}]")]
_GPT2_CUTS = [*_RUN_CUTS, (r"\S", r"\s"), (r"[^\s\p{L}\p{N}']", r"[\p{L}\p{N}]")]
_LLAMA3_CUTS = [*_RUN_CUTS, (r"[\r\n]", r"\S"), (r"[^\s\p{N}]", r"\p{N}")]
_QWEN = PATTERNS["llama3"].replace("{1,3}", "")
_R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++\z|\s+(?!\S)|\s"
_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++\z|\s*[\r\n]|\s+(?!\S)|\s"
)
_O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Published regexes, each with the places where it is certain to cut. They mean the same to `re`.
REGEXES: dict[str, list[Cut]] = {
    PATTERNS["gpt2"]: _GPT2_CUTS,
    PATTERNS["marks"]: [*_RUN_CUTS, (r"\S", r"\s")],
    PATTERNS["llama3"]: _LLAMA3_CUTS,
    _QWEN: _LLAMA3_CUTS,
    _QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}"): _LLAMA3_CUTS,  # Qwen 3.5
    _R50K: _GPT2_CUTS,  # GPT-2's, as tiktoken writes it
    _CL100K: _RUN_CUTS,  # GPT-4
    _O200K: _SPACE_CUTS,  # GPT-4o, Llama 4
}
# The normalisers that do not look from a word to the blank after it.
_LOCAL_TYPES = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip"}
_LOCAL_TYPES |= {"BertNormalizer", "Nmt", "Precompiled"}
_LOCAL_STEPS = [
    {"type": "Prepend", "prepend": "▁"},
    replace(" ", "▁", kind="String"),
    replace(" {2,}", " "),
    replace(" {2,}", "▁"),
    replace(r"\A | \z", ""),
    replace(r"\A▁\z", ""),
    *steps(BLANKS["wordpiece"], "normalizer"),
]
_CONTEXT = "a"  # stands before a chunk from inside a text, or the library would take it for a text's start
_CLASS = re.compile(r"\[(?:\\.|[^\[\]\\])+\]|\\[pP]\{\w+\}|\\[sSdDwWrnt\W]|\.")  # matches one character
_CONTRACTIONS = ("(?i:'s|'t|'re|'ve|'m|'ll|'d)", "(?i:[sdmt]|ll|ve|re)")
_PAGE = 2**11  # a class is spelled out for so many code points at a time, as they turn up
_PAGES_SEEN: set[int] = set()  # they only grow, so that a regex is seldom compiled again
_BYTE_NAMES = "".join(BYTE_NAMES[:-2]) + BREAK + SEPARATOR


class Step(NamedTuple):
    """One pre-tokenizer, as rewrites that put a break between each two words."""

    rewrites: Sequence[Rewrite]
    cuts: Sequence[Cut] = ()
    is_local: bool = False  # it looks at one character at a time, so the next step's cuts hold too
    space: str = " "  # how it writes a space


class FastPreTokenizer:
    """Without `has_cuts` a text is one chunk, and without `has_twin` only the `library` can split it."""

    def __init__(self, spec: Spec) -> None:
        self.library = PreTokenizer(spec)
        self._normalises = bool(steps(spec, "normalizer"))
        listed = list(map(_step, steps(spec, "pre_tokenizer")))
        self._rewrites = [rewrite for step in listed if step for rewrite in step.rewrites]
        self._cuts: list[Cut] = []
        self._space = " "
        for step in listed:
            if step:
                self._cuts += step.cuts
                self._space = step.space if self._space == " " else self._space
            if not step or not step.is_local:
                break

        added = spec.get("added_tokens") or []
        names = [self.library.normalise(t["content"]) if t["normalized"] else t["content"] for t in added]
        is_local = bool(listed) and _stays_in_chunks(spec, names)
        self.has_cuts, self.has_twin = is_local and bool(self._cuts), is_local and all(listed)
        self._added = re.compile(trie_of(names) if names and is_local else "(?!)")
        self._has_added, self._added_ends = bool(names), {name[-1:] for name in names}
        if self.has_cuts:
            blanks = {blank: self._blank_starts(blank) for blank in " \t\n"}
            self._at_blanks = _Cutter(self._cuts, self._word_end, blanks)
            spelled = {letter: self._spell(letter) for letter in map(chr, range(128))}
            self._anywhere = _Cutter(self._cuts, self._spell, spelled)

    def count_chunks(self, texts: list[str], counts: ChunkCounts) -> None:
        """A text's first chunk starts with a break. What goes to the library is cut only before blanks."""
        needs_library = self._normalises or not self.has_twin or self._holds_added("".join(texts))
        for spans in (self._at_blanks if needs_library else self._anywhere).spans(texts):
            counts.add(*spans)

    def split(self, joined: str) -> str:
        """The joined chunks, with breaks between their words."""
        if not self.has_twin:
            return join(self._by_library(unjoin(joined)))
        normalised = self._normalise(joined) if self._normalises else joined
        words = normalised
        for rewrite in self._rewrites:
            words = rewrite(words)
        if not (self._holds_added(joined) or self._holds_added(normalised)):
            return words
        chunks, found = unjoin(joined), unjoin(words)
        forms = map(SEPARATOR.join, zip(chunks, unjoin(normalised), strict=True))
        held = [at for at, added in enumerate(map(self._added.search, forms)) if added]
        for at, exact in zip(held, self._by_library([chunks[at] for at in held]), strict=True):
            found[at] = exact
        return join(found)

    def _holds_added(self, text: str) -> bool:
        return self._has_added and bool(self._added.search(text))

    def _by_library(self, chunks: list[str]) -> list[str]:
        texts = [chunk[1:] if chunk[0] == BREAK else _CONTEXT + chunk for chunk in chunks]
        context, *found = self.library.split([_CONTEXT, *texts])
        skips = (0 if chunk[0] == BREAK else len(context) for chunk in chunks)
        return [BREAK.join(words[skip:]) for words, skip in zip(found, skips, strict=True)]

    def _normalise(self, joined: str) -> str:
        chunks, normalise = unjoin(joined), self.library.normalise
        require_short(max(chunks, key=len, default="").removeprefix(BREAK))
        skip = len(normalise(_CONTEXT))
        return join(
            BREAK + normalise(chunk[1:]) if chunk[0] == BREAK else normalise(_CONTEXT + chunk)[skip:]
            for chunk in chunks
        )

    def _spell(self, text: str) -> str:
        return text.replace(" ", self._space)

    def _blank_starts(self, blank: str) -> str:
        """The first character that the blank becomes, both alone and before a space, if those are blanks."""
        starts = "".join(self._normalise(join([run + _CONTEXT]))[0] for run in (blank, blank + " "))
        return self._spell(starts) if starts.replace("▁", " ").isspace() else ""

    def _word_end(self, letter: str) -> str:
        """The last character that the letter becomes, unless that is a blank or may end an added token."""
        last = self.library.normalise("\xa0" + letter)[-1:]  # after a blank, to show if it is deleted
        return "" if last == "▁" or last.isspace() or self._added_ends & {letter, last} else last


def _step(step: Spec) -> Step | None:
    """The twin of one of the library's pre-tokenizers, if it has one."""
    match step:
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}:
            is_shared = regex in REGEXES or _means_the_same(regex)
            return Step([partial(_isolate, regex)], REGEXES.get(regex, ())) if is_shared else None
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Removed", "invert": True}:
            # These match every character, so nothing is removed.
            return Step([partial(_isolate, regex)], REGEXES[regex]) if regex in REGEXES else None
        case {"type": "ByteLevel", "add_prefix_space": has_prefix}:
            prefix, gpt2 = [partial(_prefix, " ")] * has_prefix, PATTERNS["gpt2"]
            if step.get("use_regex", True):
                return Step([*prefix, partial(_isolate, gpt2), _name_bytes], REGEXES[gpt2])
            return Step([*prefix, _name_bytes])
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}:
            marked = [partial(_replace, " ", "▁"), *[partial(_prefix, "▁")] * (scheme != "never")]
            if step.get("split", True):
                return Step([*marked, partial(_replace, "▁", BREAK + "▁")], [("[^▁]", "[▁]")], space="▁")
            return Step(marked, is_local=True, space="▁")
        case {"type": "Split"} if step == SPLIT_BEFORE_SPACES:
            return Step([partial(_isolate, "▁+[^▁]*")], [("[^▁]", "[▁]")])
        case {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}:
            return Step([partial(_replace, " ", " " + BREAK)], is_local=True)  # Gemma
        case {"type": "Split"} if step == BLANKS["bpe"]["pre_tokenizer"]:
            return Step([partial(_remove, f"[{WHITESPACE}]+")], [(r"\S", r"\s")], is_local=True)
        case {"type": "WhitespaceSplit"}:
            return Step([partial(_remove, r"\s+")], [(r"\S", r"\s")], is_local=True)
        case {"type": "BertPreTokenizer"}:
            return Step([partial(_remove, r"\s+"), partial(_isolate, PUNCTUATION)], [(r"\S", r"\s")])
        case {"type": "Digits", "individual_digits": True}:
            return Step([partial(_isolate, DIGIT)], is_local=True)
    return None


def _means_the_same(regex: str) -> bool:
    """Whether the regex keeps to the syntax that `re` shares with the library, and never matches nothing.

    That is characters and classes, which may repeat; alternatives; groups, which may be optional; and looks
    at one neighbour. The two differ on anchors, case, repeated groups and empty matches.
    """
    shape = regex
    for contraction in _CONTRACTIONS:
        shape = shape.replace(contraction, "(?:a)")
    shape = re.sub(r"\(\?<?[=!][\w' -]\)", "(?:)", _CLASS.sub("a", shape))
    shared = r"([^\\\[\](){}|?*+^$]([?*+][?+]?|\{\d(,\d?)?\})?|\(\?:|\)\??|\|)+"
    with suppress(re.error):
        return bool(re.fullmatch(shared, shape)) and not re.match(shape, "") and r"\z" not in regex
    return False


def _stays_in_chunks(spec: Spec, names: list[str]) -> bool:
    """Whether no normaliser, prefix or added token reaches from a word across the blank after it."""
    normalisers, listed = steps(spec, "normalizer"), steps(spec, "pre_tokenizer")
    if not all(step["type"] in _LOCAL_TYPES or step in _LOCAL_STEPS for step in normalisers):
        return False
    firsts = [at for at, step in enumerate(listed) if step.get("prepend_scheme") == "first"]
    if firsts and (normalisers or firsts != [0]):  # that scheme asks where each character came from
        return False
    has_prefix = any(step.get("add_prefix_space") for step in listed)
    return not any(
        name.strip("▁") == _CONTEXT
        or not name
        or re.search(r"[^\s▁][\s▁]", _CONTEXT * token["single_word"] + name)
        or (normalisers and token["normalized"] and (token["rstrip"] or has_prefix))
        for token, name in zip(spec.get("added_tokens") or [], names, strict=True)
    )


def _isolate(regex: str, joined: str) -> str:
    return BREAK.join(_compile(f"({regex})", joined).split(joined))


def _remove(regex: str, joined: str) -> str:
    return _compile(regex, joined).sub(BREAK, joined)


def _replace(old: str, new: str, joined: str) -> str:
    return joined.replace(old, new)


def _prefix(mark: str, joined: str) -> str:
    return re.sub(f"{BREAK}(?=[^{mark}{BREAK}{SEPARATOR}])", BREAK + mark, joined)


def _name_bytes(joined: str) -> str:
    return charmap_decode(joined.encode(errors="surrogateescape"), "strict", _BYTE_NAMES)[0]


def _compile(regex: str, joined: str) -> re.Pattern[str]:
    """The regex for this text, with each class as the library has it. No class holds a break or separator."""
    _PAGES_SEEN.update(np.flatnonzero(np.bincount(codes_of(joined) // _PAGE)).tolist())
    pages, regex = sorted(_PAGES_SEEN), regex.replace(r"\z", r"(?![\s\S])")
    # One more surrogate, which is in no text, keeps a class from being empty.
    spelled = _CLASS.sub(lambda found: f"[\ud800{''.join(_ranges(found[0], page) for page in pages)}]", regex)
    return re.compile(spelled)


@cache
def _ranges(character_class: str, page: int) -> str:
    """The members of the class on one page of code points, as in `A-Za-z`."""
    if 0xD800 <= page * _PAGE < 0xE000:  # surrogates
        return ""
    everything = np.arange(page * _PAGE, (page + 1) * _PAGE, dtype="<u4").tobytes().decode("utf-32-le")
    codes = codes_of(characters_in(character_class, everything))
    firsts, lasts = np.setdiff1d(codes, codes + 1, True), np.setdiff1d(codes + 1, codes, True) - 1
    return "".join(f"{re.escape(chr(a))}-{re.escape(chr(z))}" for a, z in zip(firsts, lasts, strict=True))


class _Cutter:
    """Finds the cuts in UTF-8. Each has a bit, which the characters on both sides of it must share.

    `end_of` and `starts` give a character as the pre-tokenizer will see it before and after a cut, or nothing
    where there may be no cut. Only ASCII follows a cut.
    """

    def __init__(self, cuts: list[Cut], end_of: Callable[[str], str], starts: Mapping[str, str]) -> None:
        self._lefts, rights = zip(*cuts[:7], strict=True)
        self._end_of = end_of
        self._before = np.zeros(0x110000, np.uint8)  # by code point. The top bit says that it is filled in.
        self._ascii_before = self._bits_before(np.arange(128)).tobytes() + b"\x80" * 128
        after = _bits(rights, [starts.get(chr(byte), "") for byte in range(256)])
        after[0xFE] = 0x80  # there is always a cut before a text's start
        self._after = after.tobytes()

    def spans(self, texts: list[str]) -> Iterator[tuple[bytes, np.ndarray, np.ndarray]]:
        """The texts' bytes with the starts and lengths of their chunks, a block at a time."""
        data = b"\xfe".join([b"", *map(str.encode, texts), PADDING])
        start, size, edges = 0, len(data) - len(PADDING) - 1, np.zeros(1, np.intp)
        while start < size:
            stop = min(start + BLOCK, size)
            while 0x80 <= data[stop] < 0xC0:  # inside a character
                stop += 1
            edges = np.append(edges[-1], start + self._edges(data[start : stop + 1]))
            yield data, edges[:-1], np.diff(edges)
            start = stop

    def _edges(self, block: bytes) -> np.ndarray:
        raw = np.frombuffer(block, np.uint8)[:-1]
        before = np.frombuffer(bytearray(block).translate(self._ascii_before), np.uint8)[:-1]
        if len(wide := np.flatnonzero(raw.view(np.int8) < -2)):
            parts = raw.take(wide)
            is_last = np.append(parts[1:] >= 0xC0, True)
            before[wide[is_last]] = self._bits_before(codes_of(parts.tobytes().decode()))
        return np.flatnonzero(before & np.frombuffer(block.translate(self._after), np.uint8)[1:] != 0) + 1

    def _bits_before(self, codes: np.ndarray) -> np.ndarray:
        if not (bits := self._before.take(codes)).all():
            new = list(set(codes[bits == 0].tolist()))
            self._before[new] = _bits(self._lefts, [self._end_of(chr(code)) for code in new]) | 0x80
            bits = self._before.take(codes)
        return bits


def _bits(classes: Sequence[str], texts: list[str]) -> np.ndarray:
    """For each text, a bit for each class that holds all its characters. An empty text has none."""
    bits = np.zeros(len(texts), np.uint8)
    for bit, character_class in enumerate(classes):
        members = set(characters_in(character_class, "".join(texts)))
        bits[[bool(text) and members.issuperset(text) for text in texts]] |= 1 << bit
    return bits
