"""Terms: words and phrases that a user names, each one token wherever it stands as a whole word.

Where a vocabulary keeps spaces, a term has two forms, as GPT-2's `Ġlow` and `low` do: spaced and bare.

Only this module knows how terms are stored. Its public functions come first, and say nothing of the storage.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import Piece, name_bytes
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import Engine, pipeline
from vocabmove.tokenizer.pipelines import new_spec, replace, split
from vocabmove.tokenizer.spec import (
    Spec,
    added_token,
    markers_of,
    steps,
    tokens_of,
    unknown_of,
    with_steps,
    without_prefix_space,
)
from vocabmove.tokenizer.trie import trie_of

LONGEST_TERM = 200  # characters
MOST_TERMS = 100_000


class Term(NamedTuple):
    """A term, and which of its forms lack a token. Where spaces are dropped, there is only the bare form."""

    text: str
    spaced: bool
    bare: bool


def term_ids(spec: Spec) -> set[int]:
    """The ids of the terms' tokens."""
    return {token["id"] for token in spec["added_tokens"] if _is_term(token)}


def term_pieces(spec: Spec) -> dict[int, Piece]:
    """What each term's token stands for, by its id. The piece's `data` is the term's text."""
    markers = markers_of(spec)
    return {
        token["id"]: markers.read_added(token["content"].removeprefix(_BARE), whole_word=True)
        for token in spec["added_tokens"]
        if _is_term(token)
    }


def other_added_tokens(spec: Spec) -> list[Spec]:
    """The entries of `added_tokens` that are not terms."""
    return [token for token in spec["added_tokens"] if not _is_term(token)]


def without_term_matching(spec: Spec) -> Spec:
    """The spec with the normaliser, pre-tokenizer and decoder that it had before any term was added."""
    stages = {stage: steps(spec, stage) for stage in ("normalizer", "pre_tokenizer", "decoder")}
    kept = {stage: [step for step in found if not _is_tagged(step)] for stage, found in stages.items()}
    return with_steps(spec, **{stage: kept[stage] for stage in stages if kept[stage] != stages[stage]})


def plain_pipeline(spec: Spec) -> Engine:
    """The normaliser and pre-tokenizer for a part of a text: they match no term, and add no space."""
    return pipeline(without_prefix_space(without_term_matching(spec)))


def plain_engine(backend: Backend) -> Engine:
    """The model and the added tokens behind `plain_pipeline`. It reads a special token's name as text."""
    return backend.engine.with_pipeline(without_prefix_space(without_term_matching(backend.spec)))


def add_terms(backend: Backend, terms: Sequence[str]) -> Backend:
    """The vocabulary with a token, after all others, for each form of these terms that lacks one."""
    missing = [term for term in missing_forms(backend, terms) if term.spaced or term.bare]
    if not missing:
        return backend
    new = Backend(_with_terms(without_term_matching(backend.spec), missing), backend.settings)
    texts = [term.text for term in missing]
    for text, is_single in zip(texts, _are_single(new, texts, new.engine.encode_all(texts)), strict=True):
        if not is_single:
            raise VocabMoveError(
                f"The term {text!r} cannot be one token here: this vocabulary cuts it before it looks for "
                "terms, as it does at a special token. Leave it out, or add it under special=."
            )
    return new


def drop_terms(spec: Spec, tokens: Collection[str]) -> Spec:
    """The spec with those of these tokens that are terms no longer matched. The caller renumbers the rest."""
    # The fences' regexes still spell the term, and so still end a word at its edges.
    kept = [token for token in spec["added_tokens"] if not (_is_term(token) and token["content"] in tokens)]
    return spec | {"added_tokens": kept}


def missing_forms(backend: Backend, terms: Sequence[str]) -> list[Term]:
    """What each term lacks. Of several that the normaliser makes alike, only the first is listed."""
    if not terms:
        return []
    distinct, lead = _distinct(backend.spec, terms), _lead_of(backend.spec)
    texts = list(distinct.values())
    if not lead:
        whole = _are_single(backend, texts, backend.engine.encode_all(texts, skip_unlisted=True))
        return [Term(text, False, not is_whole) for text, is_whole in zip(texts, whole, strict=True)]
    fragments = plain_engine(backend)
    bare = _are_single(backend, texts, fragments.encode_all(texts))
    spaced = _are_single(backend, texts, fragments.encode_all([f" {text}" for text in texts]))
    to_text = markers_of(backend.spec).to_text
    added = {
        to_text(token["content"]).removeprefix(_BARE) for token in backend.added_tokens if _is_term(token)
    }
    named = {token["content"] for token in backend.added_tokens if token["special"]}
    return [
        Term(text, False, False)
        if text in named
        else Term(text, not (has_spaced or f" {key}" in added), not (has_bare or key in added))
        for (key, text), has_spaced, has_bare in zip(distinct.items(), spaced, bare, strict=True)
    ]


def with_decoding(spec: Spec) -> Spec:
    """The spec with a decoder that gives each added token back as it is written."""
    markers, listed = markers_of(spec), steps(spec, "decoder")
    decoders = [step for step in listed if not _is_tagged(step)]
    if not decoders:
        return spec
    first = [] if markers.space else _restoring_words(spec, markers.end)
    misread = _taken_for_bytes(spec) if markers.byte_level else []
    if misread:  # one character that names no byte makes the decoder take the whole token as text
        first.append(replace(_whole_token(misread) + r"\K", _BARE))
    has_mark = misread or any(token["content"].startswith(_BARE) for token in spec["added_tokens"])
    mended = [*first, *decoders, *[replace(_TAG + _BARE, "")] * bool(has_mark)]
    return spec if mended == listed else with_steps(spec, decoder=mended)


def _distinct(spec: Spec, terms: Sequence[str]) -> dict[str, str]:
    """Each term under its normalised text."""
    if len(terms) > MOST_TERMS:
        raise VocabMoveError(f"There are {len(terms):,} terms, and the limit is {MOST_TERMS:,}.")
    normalise = plain_pipeline(spec).normalise
    to_text = markers_of(spec).to_text
    distinct: dict[str, str] = {}
    for term in terms:
        if len(term) > LONGEST_TERM:
            raise VocabMoveError(f"The term {term[:40]!r}... is over the limit of {LONGEST_TERM} characters.")
        normalised = to_text(normalise(term)).strip()
        if not normalised:
            raise VocabMoveError(f"The term {term!r} is blank, at least to this vocabulary. Name a word.")
        distinct.setdefault(normalised, term.strip())
    return distinct


def _are_single(backend: Backend, texts: Sequence[str], encoded: Sequence[list[int]]) -> list[bool]:
    """Whether each text was encoded as one token that stands for all of it."""
    tokens, unknown = tokens_of(backend.spec), unknown_of(backend.spec)
    if unknown is not None:
        return [len(ids) == 1 and tokens[ids[0]] != unknown for ids in encoded]
    # A model with no unknown token drops what it cannot spell.
    normalise, decode = pipeline(without_term_matching(backend.spec)).normalise, backend.engine.decode
    return [
        len(ids) == 1 and len(normalise(decode(ids).strip())) >= len(normalise(text))
        for text, ids in zip(texts, encoded, strict=True)
    ]


# The storage. Each form of a term is an added token, kept out of the model, which would find it inside longer
# words. The library matches an added token only between characters that are not letters or digits. That alone
# never matches ` term` after a word, lets a failed match hide a shorter term, and makes SentencePiece put a
# space after each match. So the normaliser puts a fence on both sides of each whole-word occurrence, and the
# pre-tokenizer removes the fences again. A text that holds no term passes through unchanged.

_BARE = "\ufdd5"  # leads the spelling of a bare form where plain letters would be ambiguous
_TAG = "(?#terms)"  # a regex comment, by which the added steps are found again
_LEFT, _RIGHT = "\ufdd3", "\ufdd4"  # Unicode reserves these for internal use
# What is inserted at a text's very start belongs to no character, and the library can crash on it. So every
# text begins with a fence while the others are placed.
_OPENING: Spec = {"type": "Prepend", "prepend": _RIGHT}
# Scripts that put no spaces between words, so that a word may end anywhere.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}\p{{Pc}}\u200c\u200d&&[^{_UNSPACED}]]"
_STARTS = rf"(?:(?<!{_LETTER})|(?=[\s{_UNSPACED}]))"
_ENDS = rf"(?:(?!{_LETTER})|(?<=[\s{_UNSPACED}]))(?!\p{{M}})"


def _is_term(added: Spec) -> bool:
    return added["single_word"] and added["normalized"] and not (added["special"] or added["lstrip"])


def _is_tagged(step: Spec) -> bool:
    return step == _OPENING or step.get("pattern", {}).get("Regex", "").startswith(_TAG)


def _with_terms(spec: Spec, terms: Sequence[Term]) -> Spec:
    lead, normalise = _lead_of(spec), pipeline(without_prefix_space(spec)).normalise
    prepends = _normaliser_prepends(spec) or _pre_tokenizer_prepends(spec)
    ids = {token: id for id, token in enumerate(tokens_of(spec))}
    added = {token["content"]: token for token in spec["added_tokens"]}
    for term in terms:
        spelled = normalise(term.text) if lead else term.text
        # Spelled plainly, the bare form would also be found where it is not meant, or take another's id.
        marked = spelled in ids or bool(lead and (prepends or not term.spaced))
        for content in [lead + spelled] * term.spaced + [_BARE * marked + spelled] * term.bare:
            token = added_token(content, ids.setdefault(content, len(ids)), special=False)
            added[content] = token | {"single_word": True, "normalized": True}
    spec = spec | {"added_tokens": sorted(added.values(), key=lambda token: token["id"])}

    contents = [content for content, token in added.items() if _is_term(token)]
    texts = {content: normalise(content.removeprefix(_BARE).removeprefix(lead)) for content in contents}
    marked_texts = {text for content, text in texts.items() if content.startswith(_BARE)}
    if lead or marked_texts or _need_fences(set(texts.values())):
        spec = _with_fences(spec, set(texts.values()), marked_texts, prepends=_normaliser_prepends(spec))
    return with_decoding(spec)


def _with_fences(spec: Spec, texts: Collection[str], marked: Collection[str], *, prepends: bool) -> Spec:
    """The spec with fences round these normalised texts. The bare forms of those `marked` get their mark.

    `prepends` says that the normaliser puts a space before every text.
    """
    lead = _lead_of(spec)
    term, space = trie_of(texts), f"[ {lead}]" if lead else "[^\\s\\S]"
    pre_tokenizers = steps(spec, "pre_tokenizer")
    before = [(rf"\A{lead}(?={term}\z)", "")] if lead and prepends else []
    after = [
        (rf"{_STARTS}{term}{_ENDS}\K", _RIGHT),
        (rf"(?={space}{term}{_RIGHT})|(?<!{space}){_STARTS}(?={term}{_RIGHT})", _LEFT),
        (rf"(?<={_LEFT})[^{_LEFT}{_RIGHT}]*\K{_LEFT}", ""),  # a term inside a longer one is not fenced
    ]
    if lead.strip():
        after.append((f"{_LEFT} ", _LEFT + lead))
    if lead and _pre_tokenizer_prepends(spec):  # write the space that the pre-tokenizer would have written
        splits_lines = any(step["type"] == "WhitespaceSplit" for step in pre_tokenizers)
        start = rf"(?<=\A{_RIGHT}|\s)" if splits_lines else rf"(?<=\A{_RIGHT})"
        after.append((f"{start}{_LEFT}(?!{space})", _LEFT + lead))
    if marked:
        after.append((f"{_LEFT}(?={trie_of(marked)}{_RIGHT})", _LEFT + _BARE))
    # The library normalises an added token too, and looks for the result. That must hold no fence.
    opening = rf"\A{_RIGHT}(?:(?:{space}?{_BARE})?{_LEFT})?"
    after.append((rf"{opening}|{_RIGHT}\z|(?<=\s){_LEFT}(?={space})", ""))

    markers = markers_of(spec)
    left, right, bare = (
        name_bytes(mark.encode()) if markers.byte_level else mark for mark in (_LEFT, _RIGHT, _BARE)
    )
    if not lead:
        pre_tokenizers = [_removing(f"[{_LEFT}{_RIGHT}{_BARE}]"), *pre_tokenizers]
    elif _pre_tokenizer_prepends(spec):  # the right fence takes the space that the rest of the text would get
        pre_tokenizers = [*pre_tokenizers, _removing(f"{markers.space}?{right}|{left}|{bare}")]
    else:  # the left fence stays in the term's place while the text before it is split
        pre_tokenizers = [_removing(_RIGHT), *pre_tokenizers, _removing(f"{left}|{bare}")]
    first, last = ([replace(_TAG + regex, text) for regex, text in rules] for rules in (before, after))
    normalisers = [*first, *steps(spec, "normalizer"), _OPENING, *last]
    return with_steps(spec, normalizer=normalisers, pre_tokenizer=pre_tokenizers)


def _removing(regex: str) -> Spec:
    return split(_TAG + regex, "Removed")


def _whole_token(tokens: Iterable[str]) -> str:
    return rf"{_TAG}\A{trie_of(tokens)}\z"


def _restoring_words(spec: Spec, end: str) -> list[Spec]:
    """Where spaces are dropped, the steps that give a term its own letters and the marker of a word's end.

    The library decodes an added token as the normaliser wrote it, perhaps in lower case.
    """
    contents = [token["content"] for token in spec["added_tokens"] if _is_term(token)]
    if not contents:
        return []
    written = zip(contents, map(pipeline(spec).normalise, contents), strict=True)
    restoring = [replace(_whole_token([text]), content) for content, text in written if text != content]
    return restoring + [replace(_whole_token(contents) + r"\K", end)] * bool(end)


def _need_fences(texts: Collection[str]) -> bool:
    """Where spaces are dropped, the library's own matching is exact if words are spaced and no terms overlap.

    The pipeline is then left as it is, so that a class such as BertTokenizer can still run it.
    """
    spaced_only = pipeline(new_spec({}, normalizer=[replace(f"[{_UNSPACED}]", "")])).normalise
    if spaced_only("".join(texts)) != "".join(texts):
        return True
    parts = [re.findall(r"\w+|\W", text) for text in texts]
    firsts = Counter(first for first, *_ in parts)
    beginnings = {first[:stop] for first in firsts for stop in range(1, len(first) + 1)}
    return any(rest and (firsts[first] > 1 or not beginnings.isdisjoint(rest)) for first, *rest in parts)


def _taken_for_bytes(spec: Spec) -> list[str]:
    """Added tokens such as `Zürich`, whose letters a byte-level decoder would take for the names of bytes."""
    to_bytes = markers_of(spec).to_bytes
    contents = (token["content"] for token in spec["added_tokens"])
    misread = {content for content in contents if len(content) > 1 and to_bytes(content) != content.encode()}
    if misread:  # a token that the model builds does stand for bytes
        misread -= {left + right for left, right in spec["model"].get("merges", ())}
    return sorted(misread)


def _normaliser_prepends(spec: Spec) -> bool:
    return pipeline(spec).normalise("a").startswith((" ", "▁"))


def _lead_of(spec: Spec) -> str:
    """How the space before a term is written in its token. Empty where spaces are dropped."""
    markers = markers_of(spec)
    return " " if markers.space and markers.byte_level else markers.space


def _pre_tokenizer_prepends(spec: Spec) -> bool:
    """Whether the pre-tokenizer reads a text's first word as if a space stood before it."""
    return any(
        step.get("add_prefix_space") or step.get("prepend_scheme", "never") != "never"
        for step in steps(spec, "pre_tokenizer")
    )
