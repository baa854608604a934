"""Terms in a tokenizer's model: each form is an ordinary token, which the model must choose for that word.

| Model | How it chooses a term | Inside a longer word |
|---|---|---|
| BPE | `ignore_merges` looks the whole word up | Never |
| Unigram | The term scores just above its old pieces | Only in place of those same pieces |
| WordPiece | It is the longest match | At the word's start |
| BPE with `</w>` | An added token, since `ignore_merges` looks a word up without its marker | Never |
"""

from collections.abc import Callable, Collection, Sequence

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import Markers, name_bytes
from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.spec import (
    DROPPED,
    Pair,
    Spec,
    added_token,
    markers_of,
    scheme_of,
    scores_of,
    unknown_of,
    without_prefix_space,
)
from vocabmove.tokenizer.term_steps import stored_forms, with_end_markers, with_term_steps, without_term_steps

# By which a Unigram term beats its pieces, for each character. It must survive rounding to 32 bits.
_MARGIN = 2e-4


def token_of(form: str, markers: Markers) -> str:
    """A form's spelling in the vocabulary."""
    return form + markers.end if markers.end or not markers.byte_level else name_bytes(form.encode())


def stored_terms(spec: Spec) -> dict[str, str]:
    """Each term's token, and its form."""
    forms = stored_forms(spec)
    markers = markers_of(spec) if forms else Markers()
    return {token_of(form, markers): form for form in forms}


def without_terms(spec: Spec) -> Spec:
    """The spec as its source tokenizes. The terms' tokens stay in the model."""
    plain = without_term_steps(spec)
    if plain is spec or not markers_of(spec).end:
        return plain
    terms = stored_terms(spec)
    return plain | {
        "added_tokens": [token for token in spec["added_tokens"] if token["content"] not in terms]
    }


def with_terms(spec: Spec, forms: Collection[str], *, rescore: bool = True, strict: bool = False) -> Spec:
    """A spec that matches no term, changed to match these forms, whose tokens its model has.

    `strict` refuses a vocabulary in which the terms would wake a token that is never used.
    """
    if not forms:
        return spec
    markers, model = markers_of(spec), spec["model"]
    terms = {token_of(form, markers): form for form in forms}
    if markers.end and model["type"] == "Unigram":
        return spec  # its stored form finds the ends of words by the source's own pre-tokenizer
    if markers.end:
        added = [added_token(t, model["vocab"][t], special=False) | {"normalized": True} for t in terms]
        added = sorted([*spec["added_tokens"], *added], key=lambda token: token["id"])
        return with_end_markers(spec | {"added_tokens": added}, forms)
    if model["type"] == "BPE":
        source = _source_engine(spec, terms)
        unreached = [] if model.get("ignore_merges") else _unreached(spec, source, terms, strict=strict)
        return with_term_steps(spec, forms, _near_misses(markers, source, terms), unreached)
    return with_term_steps(
        _rescored(spec, terms) if rescore and scheme_of(spec) == "unigram" else spec, forms
    )


def _source_engine(spec: Spec, terms: Collection[str]) -> Engine:
    """The BPE for fragments, which knows a term only if merges make it."""
    model = spec["model"]
    if model.get("ignore_merges"):
        merged = {token for left, right in model["merges"] for token in (left, right, left + right)}
        vocab = {token: id for token, id in model["vocab"].items() if token not in terms or token in merged}
        model = model | {"vocab": vocab}
    return Engine(without_prefix_space(spec) | {"model": model, "added_tokens": [], "post_processor": None})


def _unreached(spec: Spec, source: Engine, terms: Collection[str], *, strict: bool) -> list[Pair]:
    """The halves of each old token that no merge reaches, and that `ignore_merges` would wake."""
    markers, vocab = markers_of(spec), spec["model"]["vocab"]
    # A special token counts too, since a user can ask for its name to be read as text.
    matched_first = {token["content"] for token in spec["added_tokens"] if not token["special"]}
    tokens = [t for t in vocab if t not in terms and t not in matched_first and not DROPPED.fullmatch(t)]
    texts = {
        token: markers.to_bytes(token).decode(errors="replace") if markers.byte_level else token
        for token, ids in zip(tokens, source.segment(tokens), strict=True)
        if ids != [vocab[token]]
    }
    texts = {token: text for token, text in texts.items() if source.split(text) == [token]}
    halves = {
        token: _halves(text, markers, source, lambda half: half in terms or half in texts)
        for token, text in texts.items()
    }
    names = {unknown_of(spec), *(token["content"] for token in spec["added_tokens"])}
    stuck = [t for t, pair in halves.items() if not (pair or t in names or markers.is_fallback(t))]
    if strict and stuck:
        raise VocabMoveError(
            f"No merge reaches this vocabulary's token {stuck[0]!r}, and terms would bring it into use. "
            "Remove it first with trim(drop=), or name it as a term too."
        )
    return [pair for pair in halves.values() if pair]


def _near_misses(markers: Markers, source: Engine, terms: dict[str, str]) -> list[Pair]:
    """The halves of each form that a byte-level regex would make a word of in `cardio2` or `x_cardio`."""
    if not (markers.byte_level and markers.space) or len(source.split("a1")) == 1:
        return []
    pairs = []
    for form in terms.values():
        if form.lstrip()[:1].isalpha() and form[-1].isalpha():
            first = markers.to_bytes(source.split(form)[0]).decode(errors="replace")
            if first == form:
                pairs.append(_halves(form, markers, source, terms.__contains__))
            elif form.startswith(first) and token_of(first, markers) not in terms:
                pairs.append((first, form[len(first) :]))
    return [pair for pair in pairs if pair]


def _halves(word: str, markers: Markers, source: Engine, is_found: Callable[[str], bool]) -> Pair | None:
    """A cut that leaves the word's ids as they are, and neither half a word that a look-up would find."""
    (whole,) = source.segment([token_of(word, markers)])
    for at in range(1 + word.startswith(" "), len(word)):
        halves = [token_of(word[:at], markers), token_of(word[at:], markers)]
        first, second = source.segment(halves)
        if first + second == whole and not any(map(is_found, halves)):
            return word[:at], word[at:]
    return None


def _rescored(spec: Spec, terms: Collection[str]) -> Spec:
    """Each term just above its old pieces. Its margin is more than those of any terms that could spell it."""
    old = {token: score for token, score in scores_of(spec).items() if token not in terms}
    tokens, unknown, is_fallback = list(old), unknown_of(spec), markers_of(spec).is_fallback
    model = spec["model"] | {"vocab": list(old.items())}
    model["unk_id"] = None if unknown is None else tokens.index(unknown)
    source = Engine(spec | {"model": model, "added_tokens": [], "post_processor": None})
    lowest, scores = min(old.values()), {}

    def score_of(pieces: Sequence[str]) -> float | None:
        is_spelled = not any(piece == unknown or is_fallback(piece) for piece in pieces)
        return sum(old[piece] for piece in pieces) if is_spelled else None

    for term, ids in zip(terms, source.segment(list(terms)), strict=True):
        scores[term] = score_of([tokens[id] for id in ids])
    # An unknown character scores below every token, so the lowest score beats any path through one.
    vocab = [
        [
            token,
            round((scores[token] or lowest) + _MARGIN * (len(token) - 0.5), 6) if token in terms else score,
        ]
        for token, score in spec["model"]["vocab"]
    ]
    return spec | {"model": spec["model"] | {"vocab": vocab}}
