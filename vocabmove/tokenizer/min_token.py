"""Minimum-token encoding as a standard Unigram file: where all tokens score alike, the best path is shortest.

In memory a minimum-token spec keeps the spellings and markers of the vocabulary that it came from. Unigram
knows no markers and matches any token's name in a text, so `to_stored` rewrites the spec for the library and
for saving, and `from_stored` undoes that. A stored marker is one space, since marked words never hold one.
"""

import re
import unicodedata
from collections.abc import Sequence

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import BYTE_NAMES, FALLBACK_NAMES, Markers, name_bytes
from vocabmove.tokenizer.pipelines import replace, split
from vocabmove.tokenizer.spec import (
    MIN_TOKEN_SCORE,
    TERM_GROUP,
    Spec,
    markers_of,
    scheme_of,
    steps,
    tokens_of,
    unknown_of,
    with_steps,
)

# For tokens that no text should match. Unigram scores an unknown character lower still, so a word's path
# has the fewest unknown characters first and the fewest tokens second.
LAST_RESORT = -1e6
_TAG = "(?#min-token)"  # a regex comment, by which the added steps are found again
_MARK_START = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
_LETTER = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d"
_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"
_WORD_PATTERNS = {
    "WhitespaceSplit": r"\S+",
    "Whitespace": rf"[{_LETTER}]+|[^{_LETTER}\s]+",
    "BertPreTokenizer": rf"[{_PUNCTUATION}]|[^{_PUNCTUATION}\s]+",
}


def min_token_spec(spec: Spec) -> Spec:
    markers, unknown = markers_of(spec), unknown_of(spec)
    tokens = tokens_of(spec)[: len(spec["model"]["vocab"])]
    if markers.end and markers.inner:
        raise VocabMoveError("min_token cannot serve a vocabulary that marks both word starts and word ends.")
    if markers.end:
        spec = with_steps(spec, pre_tokenizer=_as_one_pattern(steps(spec, "pre_tokenizer")))
    unknown_id = None if unknown is None else tokens.index(unknown)
    vocab = [[token, MIN_TOKEN_SCORE] for token in tokens]
    return spec | {"model": _model(vocab, unknown_id, markers.byte_fallback, markers.inner, markers.end)}


def to_stored(spec: Spec) -> Spec:
    """Any other kind of spec is returned as it is."""
    if spec["model"]["type"] != "Unigram" or scheme_of(spec) != "min-token":
        return spec
    markers, tokens = markers_of(spec), [token for token, _ in spec["model"]["vocab"]]
    space = name_bytes(b" ") if markers.byte_level and markers.end else " "
    names = _not_text(spec, tokens, markers, space)
    spellings = [token if token in names else _respell(token, markers, space) for token in tokens]
    if (markers.end or markers.inner) and len(set(spellings)) < len(spellings):
        raise VocabMoveError("min_token cannot tell an added token from a piece that has the same letters.")
    normalisers, pre_tokenizers, decoders = (
        steps(spec, s) for s in ("normalizer", "pre_tokenizer", "decoder")
    )
    if markers.inner:
        pre_tokenizers.append(_MARK_START)
        added = {*names, *(token["content"] for token in spec["added_tokens"])}
        # The library decodes a normalised added token as its normaliser wrote it, perhaps in lower case.
        lowered = {token["content"].lower() for token in spec["added_tokens"] if token["normalized"]}
        added |= lowered | set(map(_without_accents, lowered))
        whole = "".join(rf"|{re.escape(token)}\z" for token in sorted(added))
        decoders[:0] = [replace(rf"{_TAG}\A(?! {whole})", markers.inner), replace(rf"{_TAG}\A ", "")]
    if markers.end:  # no pre-tokenizer can append, so the normaliser finds each word's end first
        word = pre_tokenizers[0]["pattern"]["Regex"]
        normalisers.append(replace(rf"{_TAG}(?:{word})\K", " "))
        pre_tokenizers[0] = split(f"(?:{word}) ", "Removed", invert=True)
        decoders.insert(0, replace(rf"{_TAG}{space}\z", markers.end))

    letters = {spelling for spelling in spellings if len(spelling) == 1}
    pre_tokenizers += _cut_names(sorted(names), letters)
    unknown_id = spec["model"].get("unk_id")
    if unknown_id is None and markers.byte_fallback and FALLBACK_NAMES[0] in names:
        unknown_id = tokens.index(FALLBACK_NAMES[0])  # never emitted, but the fallback is reached through it
    elif unknown_id is None and markers.space and not (markers.byte_level and letters.issuperset(BYTE_NAMES)):
        # BPE with no unknown token drops what it cannot spell, where Unigram would fail.
        listed = "".join(rf"\x{{{ord(letter):x}}}" for letter in sorted(letters))
        pre_tokenizers.append(split(f"{_TAG}[^{listed}]", "Removed"))
    vocab = [
        [spelling, LAST_RESORT if token in names else MIN_TOKEN_SCORE]
        for token, spelling in zip(tokens, spellings, strict=True)
    ]
    stored = spec | {"model": _model(vocab, unknown_id, markers.byte_fallback)}
    return with_steps(stored, normalizer=normalisers, pre_tokenizer=pre_tokenizers, decoder=decoders)


def from_stored(spec: Spec) -> Spec:
    """Any spec that `to_stored` did not write is returned as it is."""
    model = spec["model"]
    if model["type"] != "Unigram" or any(
        row[1] not in {MIN_TOKEN_SCORE, LAST_RESORT} for row in model["vocab"]
    ):
        return spec
    inner, end, space = _stored_markers(steps(spec, "decoder"))
    kept = {
        stage: [step for step in steps(spec, stage) if not _is_tagged(step)]
        for stage in ("normalizer", "pre_tokenizer", "decoder")
    }
    pre_tokenizers = kept["pre_tokenizer"]
    if inner:
        pre_tokenizers.pop()
    if end:
        pre_tokenizers[0] = split(
            pre_tokenizers[0]["pattern"]["Regex"][len("(?:") : -len(") ")], "Removed", invert=True
        )

    def restore(spelling: str) -> str:
        if inner:
            return spelling[1:] if spelling.startswith(space) else inner + spelling
        return spelling[:-1] + end if end and spelling.endswith(space) else spelling

    tokens = [spelling if score == LAST_RESORT else restore(spelling) for spelling, score in model["vocab"]]
    unknown_id = model.get("unk_id")
    if unknown_id is not None and tokens[unknown_id] == FALLBACK_NAMES[0]:
        unknown_id = None
    vocab = [[token, MIN_TOKEN_SCORE] for token in tokens]
    restored = _model(vocab, unknown_id, bool(model.get("byte_fallback")), inner, end)
    return with_steps(spec | {"model": restored}, **kept)


def mark_words(words: Sequence[str], decoder: Spec | None) -> Sequence[str]:
    """Split words as the model of a stored spec with this decoder expects them."""
    inner, end, space = _stored_markers(steps({"decoder": decoder}, "decoder"))
    if inner:
        return [space + word for word in words]
    return [word + space for word in words] if end else words


def _without_accents(text: str) -> str:
    return "".join(part for part in unicodedata.normalize("NFD", text) if unicodedata.category(part) != "Mn")


def _model(vocab: list, unknown_id: int | None, byte_fallback: bool, inner: str = "", end: str = "") -> Spec:
    marked = {"continuing_subword_prefix": inner, "end_of_word_suffix": end}
    model = {"type": "Unigram", "unk_id": unknown_id, "vocab": vocab, "byte_fallback": byte_fallback}
    return model | {key: marker for key, marker in marked.items() if marker}


def _not_text(spec: Spec, tokens: Sequence[str], markers: Markers, space: str) -> set[str]:
    """The model's tokens that stand for something other than their own letters, or that no word can hold."""
    marked = markers.end or markers.inner
    names = {added["content"] for added in spec["added_tokens"] if added["special"] or marked}
    names.update([unknown_of(spec) or ""], FALLBACK_NAMES if markers.byte_fallback else ())
    spaced = {token for token in tokens if marked and space in token} - names
    regexes = (step.get("pattern", {}).get("Regex", "") for step in steps(spec, "pre_tokenizer"))
    if markers.inner and any(regex.startswith(TERM_GROUP) for regex in regexes):
        spaced = set()  # a term comes as one word, with its spaces
    if spaced and not markers.byte_level:
        raise VocabMoveError(f"min_token cannot serve marked tokens that hold spaces, like {min(spaced)!r}.")
    return names.intersection(tokens) | spaced


def _respell(token: str, markers: Markers, space: str) -> str:
    if markers.inner:
        return space + token if markers.read(token).starts else token.removeprefix(markers.inner)
    return token.removesuffix(markers.end) + space if markers.end and markers.read(token).ends else token


def _cut_names(names: Sequence[str], letters: set[str]) -> list[Spec]:
    """A name would outscore its own spelling if that needed an unknown letter, so text is cut beside one."""
    cuts = []
    for name in names:
        lacking = [at for at, letter in enumerate(name) if letter not in letters]
        if lacking and len(name) > 1:
            at = min(lacking[0], len(name) - 2)
            before, letter, after = map(re.escape, (name[:at], name[at], name[at + 1 :]))
            cuts.append(f"(?<={before})" * bool(before) + f"{letter}(?={after})")
    return [split(_TAG + "|".join(cuts), "MergedWithPrevious")] if cuts else []


def _as_one_pattern(pre_tokenizers: Sequence[Spec]) -> list[Spec]:
    """The same splitting as a regex that matches each word, then any translation to byte names."""
    first, *rest = pre_tokenizers or [{"type": "missing"}]
    word = _WORD_PATTERNS.get(first["type"])
    if (
        first["type"] == "Split"
        and first["behavior"] == "Removed"
        and (regex := first["pattern"].get("Regex"))
    ):
        gap = re.fullmatch(r"\[([^\]^][^\]]*)\]\+|(\\s)\+", regex)
        word = regex if first["invert"] else gap and f"[^{gap[1] or gap[2]}]+"
    if not word or any(step["type"] != "ByteLevel" for step in rest):
        kinds = ", ".join(step["type"] for step in [first, *rest])
        raise VocabMoveError(f"min_token cannot find the ends of words under this pre-tokenizer: {kinds}.")
    names_only = {"use_regex": False, "add_prefix_space": False}
    return [split(word, "Removed", invert=True), *(step | names_only for step in rest)]


def _stored_markers(decoders: Sequence[Spec]) -> tuple[str, str, str]:
    """The inner marker, the end marker and the space that stands for either, as the decoder has them."""
    if not decoders or not _is_tagged(decoders[0]):
        return "", "", " "
    regex, marker = decoders[0]["pattern"]["Regex"].removeprefix(_TAG), decoders[0]["content"]
    return (marker, "", " ") if regex.startswith(r"\A") else ("", marker, regex[0])


def _is_tagged(step: Spec) -> bool:
    return step.get("pattern", {}).get("Regex", "").startswith(_TAG)
