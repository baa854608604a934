"""Phrases: BPE tokens that cross a space or light punctuation, and the pre-tokenizer step that lets them.

With S for the source's own regex, the step is `S(?:J S)*`. Nothing in it can backtrack into an S, so each
chunk is a run of exactly the source's words. J is a junction: two kinds of character, such as a letter and
then a space, that stand side by side in no old token. No old merge can cross one, so the old merges give a
chunk its old ids. The phrases' merges come after those, and only join them.

A junction is written as two characters, with `a` for an ASCII letter and `é` for any letter or mark.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import cache

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import Markers
from vocabmove.tokenizer.engine import Engine, pipeline
from vocabmove.tokenizer.pipelines import FUSE, PATTERNS, PREFIX_SPACE, new_spec, replace, split
from vocabmove.tokenizer.spec import (
    PHRASE_GROUP,
    SPLIT_BEFORE_SPACES,
    Spec,
    allows_phrases,
    listed_symbols,
    markers_of,
    regex_of,
    scheme_of,
    steps,
    tokens_of,
    with_steps,
)
from vocabmove.tokenizer.term_model import stored_terms, token_of, with_terms, without_terms
from vocabmove.tokenizer.trie import escape, texts_of, trie_of

_STOPS, _LINKS = ",.;:?!", "-'’"
_JUNCTIONS = [
    "é ",
    *(pair for stop in _STOPS for pair in (f"é{stop}", f"{stop} ")),
    *(pair for link in _LINKS for pair in (f"é{link}", f"{link}é")),
]
_LETTERS = {"a": "[A-Za-z]", "é": r"[\p{L}\p{M}]"}
_MOST_WORDS = 256  # in a chunk, so that an endless paragraph takes linear time and little of the regex stack
_JUNCTION, _LOOKED_UP = "(?<junction>", "(?<looked_up>"
_INNER_SPACES = f"{PHRASE_GROUP}inner_spaces>"
_NOWHERE = r"\A[^\s\S]"


def phrase_ids(spec: Spec) -> set[int]:
    """The ids of the learned tokens that cross a space or punctuation. A named term is not one."""
    if not allows_phrases(spec):
        return set()
    is_phrase, glue = phrase_test(spec), markers_of(spec).glue
    given = _given(spec) - {glue(*pair) for pair in spec["model"].get("merges", ())}
    return {id for id, token in enumerate(tokens_of(spec)) if is_phrase(token) and token not in given}


def cuts_long_chunks(spec: Spec) -> bool:
    """Whether the step ends a chunk after so many words. It does not if the source never cut its texts."""
    return allows_phrases(spec) and not _phrase_regex(spec).startswith(f"{PHRASE_GROUP}None>")


def phrase_test(spec: Spec) -> Callable[[str], bool]:
    """A test of whether a token's spelling crosses one of the spec's junctions."""
    markers, junctions = markers_of(spec), _stored_junctions(spec)
    if not junctions:
        return lambda _: False
    search = re.compile("|".join(re.escape(pair).replace("é", "[aé\ufffd]") for pair in junctions)).search
    return lambda token: bool(search(_shape(token, markers)))


def with_phrase_step(spec: Spec) -> Spec:
    """The spec with a pre-tokenizer that lets merges cross words. It still gives the same ids."""
    if allows_phrases(spec):
        return spec
    source, markers = without_terms(spec), markers_of(spec)
    if scheme_of(spec) == "stream-bpe":
        raise VocabMoveError("This vocabulary's merges cross spaces already. Leave out phrases=True.")
    if spec["model"]["type"] != "BPE" or not markers.space:
        raise VocabMoveError(
            "Phrases need BPE that keeps spaces in its tokens, as byte-level and SentencePiece BPE do. This "
            f"vocabulary is {scheme_of(spec)}{' and drops them' * (not markers.space)}. Leave out "
            "phrases=True, and name any phrases that you want with tokens=."
        )
    given = _given(spec)
    tokens = [token for token in tokens_of(spec) if token not in given and not markers.is_fallback(token)]
    junctions = _free_junctions(tokens, markers)
    if not any(pair in junctions for pair in ("a ", "é ")):
        raise VocabMoveError("This vocabulary's tokens cross spaces already. Leave out phrases=True.")
    widened = _widened(source, junctions, _looked_up(source, tokens))
    return with_terms(widened, stored_terms(spec).values())


def without_phrase_step(spec: Spec) -> Spec:
    """The spec with the source's own pre-tokenizer. The phrases' tokens and merges stay in the model."""
    if not allows_phrases(spec):
        return spec
    return with_terms(_narrowed(without_terms(spec)), stored_terms(spec).values(), rescore=False)


def with_phrase_step_renewed(spec: Spec) -> Spec:
    """A spec without terms, after a change of its tokens: the step names none that is gone."""
    if not (regex := _phrase_regex(spec)) or _LOOKED_UP not in regex:
        return spec
    markers, present = markers_of(spec), set(tokens_of(spec))
    words = [word for word in texts_of(regex.partition(_LOOKED_UP)[2]) if token_of(word, markers) in present]
    return _widened(_narrowed(spec), _stored_junctions(spec), words)


def for_counting_phrases(spec: Spec) -> Spec:
    """The pipeline that cuts text into chunks. Llama 2 and Gemma hand their model a whole text at once."""
    if not allows_phrases(spec) or cuts_long_chunks(spec):
        return spec
    space = _space_of(spec)
    regex = _regex("Counting", f"{space}+[^{space}]*|[^{space}]+", _stored_junctions(spec), (), space)
    listed = steps(spec, "pre_tokenizer")
    at = next(at for at, step in enumerate(listed) if PHRASE_GROUP in regex_of(step))
    return with_steps(spec, pre_tokenizer=[*listed[: at + 1], split(regex, "Isolated"), *listed[at + 1 :]])


def _widened(spec: Spec, junctions: Sequence[str], looked_up: Collection[str]) -> Spec:
    listed, space = steps(spec, "pre_tokenizer"), _space_of(spec)

    def joining(name: str, words: str) -> Spec:
        return split(_regex(name, words, junctions, looked_up, space), "Isolated")

    def cuts_words(upto: int) -> bool:
        return len(pipeline(new_spec({}, pre_tokenizer=listed[: upto + 1])).split(f"a{space}b")) > 1

    at = next(filter(cuts_words, range(len(listed))), None)
    if at is None:  # the step then cuts nothing, and only records the junctions
        at = next((at for at, step in enumerate(listed) if step["type"] == "ByteLevel"), len(listed))
        return _with_decoder(spec, [*listed[:at], joining("None", _NOWHERE), *listed[at:]])
    step, later = listed[at], listed[at + 1 :]
    if step["type"] == "ByteLevel":
        plain = step | {"use_regex": False, "add_prefix_space": False}
        new = [*[PREFIX_SPACE] * step["add_prefix_space"], joining("ByteLevel", PATTERNS["gpt2"]), plain]
    elif step["type"] == "Metaspace":
        new = [step | {"split": False}, joining("Metaspace", f"{space}[^{space}]*|[^{space}]+")]
    elif step == SPLIT_BEFORE_SPACES:
        new = [joining("Spaces", "▁+[^▁]*|[^▁]+")]
    elif regex_of(step) and (step["behavior"], step["invert"]) in {("Isolated", False), ("Removed", True)}:
        new = [step | {"pattern": joining("Split", regex_of(step))["pattern"]}]
    else:
        new = []
    is_respelled = any(
        earlier["type"] == "ByteLevel" for earlier in [*steps(spec, "normalizer"), *listed[:at]]
    )
    if not new or is_respelled or not all(_ignores_context(spec, step) for step in later):
        raise VocabMoveError(
            "This vocabulary's pre-tokenizer cuts words in a way that phrases could change. Leave out "
            "phrases=True, and name any phrases that you want with tokens=."
        )
    return _with_decoder(spec, [*listed[:at], *new, *later])


def _with_decoder(spec: Spec, pre_tokenizers: Sequence[Spec]) -> Spec:
    """Metaspace's decoder drops every space of a text's first token, so the inner ones are written first."""
    decoders = steps(spec, "decoder")
    if decoders and decoders[-1]["type"] == "Metaspace":
        decoders[-1:-1] = [FUSE, replace(rf"{_INNER_SPACES}(?!\A){_space_of(spec)})", " ")]
    return with_steps(spec, pre_tokenizer=pre_tokenizers, decoder=decoders)


def _narrowed(spec: Spec) -> Spec:
    """The way back from `_widened`."""
    listed, decoders, regex = steps(spec, "pre_tokenizer"), steps(spec, "decoder"), _phrase_regex(spec)
    at = list(map(regex_of, listed)).index(regex)
    name, _, rest = regex.removeprefix(PHRASE_GROUP).partition(">)")
    before, step, after = listed[:at], listed[at], listed[at + 1 :]
    if name == "ByteLevel":
        has_prefix = before[-1:] == [PREFIX_SPACE]
        before = before[: len(before) - has_prefix]
        after[0] = after[0] | {"use_regex": True, "add_prefix_space": has_prefix}
    elif name == "Metaspace":
        before[-1] = before[-1] | {"split": True}
    elif name == "Spaces":
        before.append(SPLIT_BEFORE_SPACES)
    elif name == "Split":
        words = rest.partition("(?<word>")[2].partition(f")(?:{_JUNCTION}")[0]
        before.append(step | {"pattern": {"Regex": words}})
    if len(decoders) > 2 and regex_of(decoders[-2]).startswith(_INNER_SPACES):
        del decoders[-3:-1]
    return with_steps(spec, pre_tokenizer=[*before, *after], decoder=decoders)


def _regex(name: str, words: str, junctions: Sequence[str], looked_up: Collection[str], space: str) -> str:
    """A word that only a look-up finds joins no other, since merges would cut it otherwise."""
    junction = "|".join(_junction_regex(pair, space) for pair in junctions)
    alone = f"(?={_LOOKED_UP}{trie_of(looked_up)}))(?:{words})|" if looked_up else ""
    not_alone = f"(?!{trie_of(looked_up)})" if looked_up else ""
    more = f"(?:{_JUNCTION}{junction}){not_alone}(?:{words})){{0,{_MOST_WORDS - 1}}}"
    return f"{PHRASE_GROUP}{name}>){alone}(?<word>{words}){more}"


def _junction_regex(pair: str, space: str) -> str:
    left, right = (_LETTERS.get(side) or escape(side.replace(" ", space)) for side in pair)
    if pair[1] in _STOPS:
        right += rf"(?![^\s{space.strip()}])"
    elif pair[1] not in _LETTERS:
        right += r"\p{L}"
    return f"(?={right})(?<={left})"


def _free_junctions(tokens: Sequence[str], markers: Markers) -> list[str]:
    """The junctions that no token crosses. Part of a character may be part of any letter but an ASCII one."""
    shapes = "\0".join(_shape(token, markers) for token in tokens)
    return [
        pair.replace("é", "a") if pair in shapes or pair.replace("é", "\ufffd") in shapes else pair
        for pair in _JUNCTIONS
        if pair.replace("é", "a") not in shapes
    ]


def _looked_up(spec: Spec, tokens: Sequence[str]) -> list[str]:
    """The words that `ignore_merges` finds and no merge reaches, as the pre-tokenizer sees them."""
    model, markers = spec["model"], markers_of(spec)
    if not model.get("ignore_merges"):
        return []
    by_merges = Engine(spec | {"model": model | {"ignore_merges": False}}).segment(tokens)
    words = [token for token, ids in zip(tokens, by_merges, strict=True) if ids != [model["vocab"][token]]]
    if not markers.byte_level:
        return words
    found = map(markers.to_bytes, words)
    return [text for data in found if (text := data.decode(errors="replace")).encode() == data]


def _ignores_context(spec: Spec, step: Spec) -> bool:
    """Whether a step cuts a chunk just as it cuts each of its words."""
    if step["type"] == "ByteLevel":
        return not (step["use_regex"] or step["add_prefix_space"])
    return step["type"] == "Digits" or bool(listed_symbols(with_steps(spec, pre_tokenizer=[step])))


def _given(spec: Spec) -> set[str]:
    """The tokens that are cut out before words are joined, or after."""
    return {*stored_terms(spec), *listed_symbols(spec), *(token["content"] for token in spec["added_tokens"])}


def _stored_junctions(spec: Spec) -> list[str]:
    regex, space = _phrase_regex(spec).partition(_JUNCTION)[2], _space_of(spec)
    pairs = dict.fromkeys(form for pair in _JUNCTIONS for form in (pair, pair.replace("é", "a")))
    return [pair for pair in pairs if _junction_regex(pair, space) in regex]


def _phrase_regex(spec: Spec) -> str:
    """The step's regex, without any guard that terms put before it."""
    regexes = map(regex_of, steps(spec, "pre_tokenizer"))
    return next((regex[regex.index(PHRASE_GROUP) :] for regex in regexes if PHRASE_GROUP in regex), "")


def _space_of(spec: Spec) -> str:
    """A space, as the pre-tokenizer sees it."""
    markers = markers_of(spec)
    return " " if markers.byte_level else markers.space


def _shape(token: str, markers: Markers) -> str:
    return "".join(map(_kind, markers.to_bytes(token).decode(errors="replace")))


@cache
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LM" or category == "Cn":  # another runtime's Unicode may be newer than Python's
        return "a" if character.isascii() else "é"
    return character
