"""The pipeline steps that let an added token match exactly where a term stands as a whole word.

The library can match an added token only between characters that are not letters or digits. That alone never
matches ` term` after a word, lets a failed match hide a shorter term, and makes SentencePiece put a space
after each match. So the normaliser puts a fence on both sides of each whole-word occurrence, and the splitter
removes the fences again. A text that holds no term passes through unchanged.
"""

from collections.abc import Collection, Iterable

from vocabmove.core.pieces import BARE, name_bytes
from vocabmove.tokenizer.pipelines import replace, split
from vocabmove.tokenizer.spec import Spec, markers_of, steps, with_steps
from vocabmove.tokenizer.trie import trie_of

TAG = "(?#terms)"  # a regex comment, by which the added steps are found again
_LEFT, _RIGHT = "\ufdd3", "\ufdd4"  # Unicode reserves these for internal use
# What is inserted at a text's very start belongs to no character, and the library can crash on it. So every
# text begins with a fence while the others are placed.
_OPENING: Spec = {"type": "Prepend", "prepend": _RIGHT}
# Scripts that put no spaces between words, so that a word may end anywhere.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}\p{{Pc}}\u200c\u200d&&[^{UNSPACED}]]"
_STARTS = rf"(?:(?<!{_LETTER})|(?=[\s{UNSPACED}]))"
_ENDS = rf"(?:(?!{_LETTER})|(?<=[\s{UNSPACED}]))(?!\p{{M}})"


def lead_of(spec: Spec) -> str:
    """How the space before a term is written in its token. Empty where spaces are dropped."""
    markers = markers_of(spec)
    return " " if markers.space and markers.byte_level else markers.space


def splitter_prepends(spec: Spec) -> bool:
    """Whether the splitter reads a text's first word as if a space stood before it."""
    return any(
        step.get("add_prefix_space") or step.get("prepend_scheme", "never") != "never"
        for step in steps(spec, "pre_tokenizer")
    )


def without_fences(spec: Spec) -> Spec:
    """The spec with the pipeline that it had before any term was added."""
    stages = {stage: steps(spec, stage) for stage in ("normalizer", "pre_tokenizer", "decoder")}
    kept = {stage: [step for step in found if not is_tagged(step)] for stage, found in stages.items()}
    return with_steps(spec, **{stage: kept[stage] for stage in stages if kept[stage] != stages[stage]})


def is_tagged(step: Spec) -> bool:
    return step == _OPENING or step.get("pattern", {}).get("Regex", "").startswith(TAG)


def with_fences(spec: Spec, texts: Collection[str], marked: Collection[str], *, prepends: bool) -> Spec:
    """The spec with fences round these normalised texts. The bare forms of those `marked` get their mark.

    `prepends` says that the normaliser puts a space before every text.
    """
    lead = lead_of(spec)
    term, space = trie_of(texts), f"[ {lead}]" if lead else "[^\\s\\S]"
    splitters = steps(spec, "pre_tokenizer")
    before = [(rf"\A{lead}(?={term}\z)", "")] if lead and prepends else []
    after = [
        (rf"{_STARTS}{term}{_ENDS}\K", _RIGHT),
        (rf"(?={space}{term}{_RIGHT})|(?<!{space}){_STARTS}(?={term}{_RIGHT})", _LEFT),
        (rf"(?<={_LEFT})[^{_LEFT}{_RIGHT}]*\K{_LEFT}", ""),  # a term inside a longer one is not fenced
    ]
    if lead.strip():
        after.append((f"{_LEFT} ", _LEFT + lead))
    if lead and splitter_prepends(spec):  # write the space that the splitter would have written
        splits_lines = any(step["type"] == "WhitespaceSplit" for step in splitters)
        start = rf"(?<=\A{_RIGHT}|\s)" if splits_lines else rf"(?<=\A{_RIGHT})"
        after.append((f"{start}{_LEFT}(?!{space})", _LEFT + lead))
    if marked:
        after.append((f"{_LEFT}(?={trie_of(marked)}{_RIGHT})", _LEFT + BARE))
    # The library normalises an added token too, and looks for the result. That must hold no fence.
    opening = rf"\A{_RIGHT}(?:(?:{space}?{BARE})?{_LEFT})?"
    after.append((rf"{opening}|{_RIGHT}\z|(?<=\s){_LEFT}(?={space})", ""))

    markers = markers_of(spec)
    left, right, bare = (
        name_bytes(mark.encode()) if markers.byte_level else mark for mark in (_LEFT, _RIGHT, BARE)
    )
    if not lead:
        splitters = [_removing(f"[{_LEFT}{_RIGHT}{BARE}]"), *splitters]
    elif splitter_prepends(spec):  # the right fence takes the space that the rest of the text would get
        splitters = [*splitters, _removing(f"{markers.space}?{right}|{left}|{bare}")]
    else:  # the left fence stays in the term's place while the text before it is split
        splitters = [_removing(_RIGHT), *splitters, _removing(f"{left}|{bare}")]
    first, last = ([replace(TAG + regex, text) for regex, text in rules] for rules in (before, after))
    normalisers = [*first, *steps(spec, "normalizer"), _OPENING, *last]
    return with_steps(spec, normalizer=normalisers, pre_tokenizer=splitters)


def _removing(regex: str) -> Spec:
    return split(TAG + regex, "Removed")


def whole_token(tokens: Iterable[str]) -> str:
    return rf"{TAG}\A{trie_of(tokens)}\z"
