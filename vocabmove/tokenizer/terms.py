"""Terms: words and phrases that a user names, each one token wherever it stands as a whole word.

Where a vocabulary keeps spaces, a term has two forms, as GPT-2's `Ġlow` and `low` do: spaced and bare.

The rest of the package asks this module, and knows nothing of the storage: that is in `term_model.py` and
`term_steps.py`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import Piece, name_bytes
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import Engine, pipeline
from vocabmove.tokenizer.phrases import phrase_ids
from vocabmove.tokenizer.pipelines import replace
from vocabmove.tokenizer.spec import (
    Spec,
    added_token,
    ids_of,
    markers_of,
    steps,
    tokens_of,
    unknown_of,
    with_steps,
    with_tokens,
    without_prefix_space,
)
from vocabmove.tokenizer.term_model import stored_terms, token_of, with_terms, without_terms
from vocabmove.tokenizer.term_steps import with_term_steps
from vocabmove.tokenizer.trie import escape

LONGEST_TERM = 200  # characters
MOST_TERMS = 100_000
_AS_BYTES = "(?<added_token>"  # begins the regex of each step that `with_decoding` adds


class Term(NamedTuple):
    """A term, and which of its forms lack a token. Where spaces are dropped, there is only the bare form."""

    text: str
    spaced: bool
    bare: bool


def term_ids(spec: Spec) -> set[int]:
    """The ids of the terms' tokens."""
    return set(term_pieces(spec))


def term_pieces(spec: Spec) -> dict[int, Piece]:
    """What each term's token stands for, by its id. The piece's `data` is the term's normalised text."""
    terms = stored_terms(spec)
    if not terms:
        return {}
    markers = markers_of(spec)
    return {
        id: Piece(terms[token].encode(), True, True) if markers.end else markers.read(token)
        for token, id in ids_of(spec, terms).items()
    }


def other_added_tokens(spec: Spec) -> list[Spec]:
    """The entries of `added_tokens` that are not terms."""
    return without_terms(spec)["added_tokens"]


def without_term_matching(spec: Spec) -> Spec:
    """The spec with the pipeline and the model's options that it had before any term was added."""
    return without_terms(spec)


def plain_pipeline(spec: Spec) -> Engine:
    """The normaliser and pre-tokenizer for a part of a text: they match no term, and add no space."""
    return pipeline(without_prefix_space(without_term_matching(spec)))


def plain_engine(backend: Backend) -> Engine:
    """The model and the added tokens behind `plain_pipeline`. It reads a special token's name as text."""
    plain = without_terms(backend.spec)
    if plain is backend.spec:
        return backend.engine.with_pipeline(without_prefix_space(plain))
    return Engine(without_prefix_space(plain), split_special_tokens=True)  # the model's options may differ


def for_counting_without(backend: Backend, words: Collection[str]) -> Backend:
    """Files whose `counting_spec` leaves out these normalised words, as it does terms. They cannot encode."""
    if not words:
        return backend
    spec = without_terms(backend.spec)
    form_of, leads = form_maker(spec), {False, bool(markers_of(spec).space)}
    forms = {*stored_terms(backend.spec).values(), *(form_of(word, lead) for word in words for lead in leads)}
    return Backend(with_term_steps(spec, forms), backend.settings)


def add_terms(backend: Backend, terms: Sequence[str]) -> Backend:
    """The vocabulary with a token, after all others, for each form of these terms that lacks one."""
    missing = [term for term in missing_forms(backend, terms) if term.spaced or term.bare]
    if not missing:
        return backend
    spec, stored = without_terms(backend.spec), stored_terms(backend.spec)
    markers, form_of, keeps = markers_of(spec), form_maker(spec), _keeps_whitespace(spec)
    ids, added = {token: id for id, token in enumerate(tokens_of(spec))}, list(spec["added_tokens"])
    names = {unknown_of(spec), *(token["content"] for token in added)}
    for text, spaced, bare in missing:
        if text.isspace() and not keeps(text):  # only an added token is found before the normaliser runs
            added.append(added_token(text, ids.setdefault(text, len(ids)), special=False))
            continue
        for form in [form_of(text, True)] * spaced + [form_of(text, False)] * bare:
            token = token_of(form, markers)
            is_inner = markers.inner and token.startswith(markers.inner) and token != markers.inner
            if token in names or markers.is_fallback(token) or is_inner:
                raise _not_one_token(text, "its spelling means something else in this vocabulary")
            ids.setdefault(token, len(ids))
            stored[token] = form
    spec = with_tokens(spec | {"added_tokens": added}, list(ids), merges=spec["model"].get("merges", ()))
    spec = with_terms(spec, stored.values(), strict=True)
    new = Backend(with_decoding(spec) if markers.end else spec, backend.settings)

    texts = [term.text for term in missing if not term.text.isspace()]
    for text, is_single in zip(texts, _are_single(new, texts, new.engine.encode_all(texts)), strict=True):
        if not is_single:
            reason = "this vocabulary cuts it before it looks for terms, as it does at a special token"
            raise _not_one_token(text, reason)
    return new


def missing_forms(backend: Backend, terms: Sequence[str]) -> list[Term]:
    """What each term lacks. Of several that the normaliser makes alike, only the first is listed."""
    if not terms:
        return []
    spec, markers = backend.spec, markers_of(backend.spec)
    texts = _distinct(spec, terms)
    named = {
        token["content"] for token in backend.added_tokens if token["special"] or token["content"].isspace()
    }
    if not markers.space:
        whole = _are_single(backend, texts, backend.engine.encode_all(texts, skip_unlisted=True))
        return [Term(text, False, not is_whole) for text, is_whole in zip(texts, whole, strict=True)]
    fragments, form_of, stored = plain_engine(backend), form_maker(spec), set(stored_terms(spec).values())
    keeps = _keeps_whitespace(spec)
    phrases = phrase_ids(spec)  # a neighbour can take a word of one, so it is not yet a term

    def are_words(forms: Sequence[str]) -> list[bool]:
        encoded = [ids if phrases.isdisjoint(ids) else [] for ids in fragments.encode_all(forms)]
        return _are_single(backend, texts, encoded)

    bare, spaced = are_words(texts), are_words([f" {text}" for text in texts])
    found = []
    for text, has_spaced, has_bare in zip(texts, spaced, bare, strict=True):
        if text in named:
            found.append(Term(text, False, False))
        elif text.isspace():
            found.append(
                Term(text, False, not (keeps(text) and (has_bare or form_of(text, False) in stored)))
            )
        else:
            has_spaced = has_spaced or form_of(text, True) in stored
            found.append(Term(text, not has_spaced, not (has_bare or form_of(text, False) in stored)))
    return found


def form_maker(spec: Spec) -> Callable[[str, bool], str]:
    """A function from a term, and whether a space leads it, to that form as the pre-tokenizer sees it."""
    markers, normalise = markers_of(spec), plain_pipeline(spec).normalise
    space = markers.space if markers.space and not markers.byte_level else " "

    def form_of(text: str, spaced: bool) -> str:
        form = normalise(text).replace(" ", space)
        return form if text.isspace() else space * spaced + form.strip(space)

    return form_of


def with_decoding(spec: Spec) -> Spec:
    """The spec with a decoder that gives each added token back as it is written."""
    listed = steps(spec, "decoder")
    own = [step for step in listed if not step.get("pattern", {}).get("Regex", "").startswith(_AS_BYTES)]
    misread = _taken_for_bytes(spec) if own and markers_of(spec).byte_level else []
    first = [replace(rf"{_AS_BYTES}\A{escape(token)}\z)", name_bytes(token.encode())) for token in misread]
    return spec if [*first, *own] == listed else with_steps(spec, decoder=[*first, *own])


def _distinct(spec: Spec, terms: Sequence[str]) -> list[str]:
    """The first of the terms that have each normalised text. Only line breaks and tabs stay unstripped."""
    if len(terms) > MOST_TERMS:
        raise VocabMoveError(f"There are {len(terms):,} terms, and the limit is {MOST_TERMS:,}.")
    normalise = plain_pipeline(spec).normalise
    to_text = markers_of(spec).to_text
    distinct: dict[str, str] = {}
    for term in terms:
        if len(term) > LONGEST_TERM:
            raise VocabMoveError(f"The term {term[:40]!r}... is over the limit of {LONGEST_TERM} characters.")
        if term.isspace() and not set(term).isdisjoint("\n\r\t"):
            distinct[term] = term
        elif normalised := to_text(normalise(term)).strip():
            distinct.setdefault(normalised, term.strip())
        else:
            raise VocabMoveError(f"The term {term!r} is blank, at least to this vocabulary. Name a word.")
    return list(distinct.values())


def _keeps_whitespace(spec: Spec) -> Callable[[str], bool]:
    """A test of whether some whitespace reaches the model as it is."""
    markers, engine = markers_of(spec), pipeline(without_terms(spec))

    def keeps(text: str) -> bool:
        words = engine.split(engine.normalise(f"a{text}a"))
        return bool(markers.space) and text.encode() in b"".join(map(markers.to_bytes, words))

    return keeps


def _not_one_token(text: str, reason: str) -> VocabMoveError:
    return VocabMoveError(
        f"The term {text!r} cannot be one token here: {reason}. Leave it out, or add it under special=."
    )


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


def _taken_for_bytes(spec: Spec) -> list[str]:
    """Added tokens such as `Zürich`, whose letters a byte-level decoder would take for the names of bytes."""
    to_bytes = markers_of(spec).to_bytes
    contents = (token["content"] for token in spec["added_tokens"])
    misread = {content for content in contents if len(content) > 1 and to_bytes(content) != content.encode()}
    if misread:  # a token that the model builds does stand for bytes
        misread -= {left + right for left, right in spec["model"].get("merges", ())}
    return sorted(misread)
