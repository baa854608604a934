"""Terms: words and phrases that a user names, each one token wherever it stands as a whole word.

Where a vocabulary keeps spaces, a term has two forms, as GPT-2's `Ġlow` and `low` do: the spaced form and the
bare one. Each is an added token. They stay out of the model, which would find them inside longer words.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import BARE
from vocabmove.tokenizer import fences
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.pipelines import new_spec, replace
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

LONGEST_TERM = 200  # characters
MOST_TERMS = 100_000


class Term(NamedTuple):
    """A term, and which of its forms lack a token. Where spaces are dropped, there is only the bare form."""

    text: str
    spaced: bool
    bare: bool


def is_term(added: Spec) -> bool:
    """Whether an entry of `added_tokens` is a form of a term."""
    return added["single_word"] and added["normalized"] and not (added["special"] or added["lstrip"])


def add_terms(backend: Backend, terms: Sequence[str]) -> Backend:
    """The vocabulary with a token, after all others, for each form of these terms that lacks one."""
    missing = [term for term in missing_forms(backend, terms) if term.spaced or term.bare]
    if not missing:
        return backend
    new = Backend(_with_terms(fences.without_fences(backend.spec), missing), backend.settings)
    texts = [term.text for term in missing]
    for text, is_single in zip(texts, _are_single(new, texts, new.engine.encode_all(texts)), strict=True):
        if not is_single:
            raise VocabMoveError(
                f"The term {text!r} cannot be one token here: this vocabulary cuts it before it looks for "
                "terms, as it does at a special token. Leave it out, or add it under special=."
            )
    return new


def missing_forms(backend: Backend, terms: Sequence[str]) -> list[Term]:
    """What each term lacks. Of several that the normaliser makes alike, only the first is listed."""
    if not terms:
        return []
    distinct, lead = _distinct(backend.spec, terms), fences.lead_of(backend.spec)
    texts = list(distinct.values())
    if not lead:
        whole = _are_single(backend, texts, backend.engine.encode_all(texts, skip_unlisted=True))
        return [Term(text, False, not is_whole) for text, is_whole in zip(texts, whole, strict=True)]
    fragments = backend.engine.for_fragments()
    bare = _are_single(backend, texts, fragments.encode_all(texts))
    spaced = _are_single(backend, texts, fragments.encode_all([f" {text}" for text in texts]))
    to_text = markers_of(backend.spec).to_text
    added = {to_text(token["content"]).removeprefix(BARE) for token in backend.added_tokens if is_term(token)}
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
    decoders = [step for step in listed if not fences.is_tagged(step)]
    if not decoders:
        return spec
    first = [] if markers.space else _restoring_words(spec, markers.end)
    misread = _taken_for_bytes(spec) if markers.byte_level else []
    if misread:  # one character that names no byte makes the decoder take the whole token as text
        first.append(replace(fences.whole_token(misread) + r"\K", BARE))
    has_mark = misread or any(token["content"].startswith(BARE) for token in spec["added_tokens"])
    mended = [*first, *decoders, *[replace(fences.TAG + BARE, "")] * bool(has_mark)]
    return spec if mended == listed else with_steps(spec, decoder=mended)


def _restoring_words(spec: Spec, end: str) -> list[Spec]:
    """Where spaces are dropped, the steps that give a term its own letters and the marker of a word's end.

    The library decodes an added token as the normaliser wrote it, perhaps in lower case.
    """
    contents = [token["content"] for token in spec["added_tokens"] if is_term(token)]
    if not contents:
        return []
    written = zip(contents, map(pipeline(spec).normalise, contents), strict=True)
    restoring = [replace(fences.whole_token([text]), content) for content, text in written if text != content]
    return restoring + [replace(fences.whole_token(contents) + r"\K", end)] * bool(end)


def _distinct(spec: Spec, terms: Sequence[str]) -> dict[str, str]:
    """Each term under its normalised text."""
    if len(terms) > MOST_TERMS:
        raise VocabMoveError(f"There are {len(terms):,} terms, and the limit is {MOST_TERMS:,}.")
    normalise = pipeline(without_prefix_space(fences.without_fences(spec))).normalise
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


def _are_single(backend: Backend, texts: Sequence[str], readings: Sequence[list[int]]) -> list[bool]:
    """Whether each text's reading is one token that stands for all of it."""
    tokens, unknown = tokens_of(backend.spec), unknown_of(backend.spec)
    if unknown is not None:
        return [len(ids) == 1 and tokens[ids[0]] != unknown for ids in readings]
    # A model with no unknown token drops what it cannot spell.
    normalise, decode = pipeline(fences.without_fences(backend.spec)).normalise, backend.engine.decode
    return [
        len(ids) == 1 and len(normalise(decode(ids).strip())) >= len(normalise(text))
        for text, ids in zip(texts, readings, strict=True)
    ]


def _with_terms(spec: Spec, terms: Sequence[Term]) -> Spec:
    lead, normalise = fences.lead_of(spec), pipeline(without_prefix_space(spec)).normalise
    prepends = _normaliser_prepends(spec) or fences.splitter_prepends(spec)
    ids = {token: id for id, token in enumerate(tokens_of(spec))}
    added = {token["content"]: token for token in spec["added_tokens"]}
    for term in terms:
        spelled = normalise(term.text) if lead else term.text
        # Spelled plainly, the bare form would also be found where it is not meant, or take another's id.
        marked = spelled in ids or bool(lead and (prepends or not term.spaced))
        for content in [lead + spelled] * term.spaced + [BARE * marked + spelled] * term.bare:
            token = added_token(content, ids.setdefault(content, len(ids)), special=False)
            added[content] = token | {"single_word": True, "normalized": True}
    spec = spec | {"added_tokens": sorted(added.values(), key=lambda token: token["id"])}

    contents = [content for content, token in added.items() if is_term(token)]
    texts = {content: normalise(content.removeprefix(BARE).removeprefix(lead)) for content in contents}
    marked_texts = {text for content, text in texts.items() if content.startswith(BARE)}
    if lead or marked_texts or _need_fences(set(texts.values())):
        spec = fences.with_fences(
            spec, set(texts.values()), marked_texts, prepends=_normaliser_prepends(spec)
        )
    return with_decoding(spec)


def _need_fences(texts: Collection[str]) -> bool:
    """Where spaces are dropped, the library's own matching is exact if words are spaced and no terms overlap.

    The pipeline is then left as it is, so that a class such as BertTokenizer can still run it.
    """
    spaced_only = pipeline(new_spec({}, normalizer=[replace(f"[{fences.UNSPACED}]", "")])).normalise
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
