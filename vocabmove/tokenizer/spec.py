"""Reading and rewriting a spec: the contents of a `tokenizer.json`, as a dict that is never mutated."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, count
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import Markers, name_bytes

Spec = dict[str, Any]
Pair = tuple[str, str]

MIN_TOKEN_SCORE = -1.0  # with one negative score for all, Unigram's best path is the shortest
# The names that publishers give to rows which they hold free for later use.
RESERVED = re.compile(r"<unused\d+>|\[unused\d+\]|<\|(?:unused|reserved_special_token)_\d+\|>")
DROPPED = re.compile(r"<\|dropped_\d+\|>")  # holds the id of a token whose spelling is gone
# How the regexes of `term_steps.py` begin, and what comes before the source's own regex in one that has it.
# With `\z` there, tokenizers 1.0 would compile the terms to an automaton, which has a size limit.
TERM_GROUP, GUARD_END = "(?<term", r"(?![\s\S]))|"
PHRASE_GROUP = "(?<phrases_"  # begins the regex of `phrases.py`
_STEP_LISTS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}
# Cuts only where a run of `▁` begins, which no SentencePiece token crosses.
SPLIT_BEFORE_SPACES = {
    "type": "Split",
    "pattern": {"Regex": "▁+"},
    "behavior": "MergedWithNext",
    "invert": False,
}


def steps(spec: Spec, stage: str) -> list[Spec]:
    """One stage of the pipeline as a flat list."""
    step = spec.get(stage)
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    return [found for inner in step[_STEP_LISTS[stage]] for found in steps({stage: inner}, stage)]


def with_steps(spec: Spec, **stages: Sequence[Spec]) -> Spec:
    changed = dict(spec)
    for stage, listed in stages.items():
        sequence = {"type": "Sequence", _STEP_LISTS[stage]: list(listed)}
        changed[stage] = sequence if len(listed) > 1 else next(iter(listed), None)
    return changed


def regex_of(step: Spec) -> str:
    return step.get("pattern", {}).get("Regex", "")


def added_token(content: str, id: int, *, special: bool = True) -> Spec:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id, "content": content, **flags, "special": special}


def tokens_of(spec: Spec) -> list[str]:
    vocab = spec["model"]["vocab"]
    tokens = (
        sorted(vocab, key=vocab.__getitem__) if isinstance(vocab, dict) else [token for token, _ in vocab]
    )
    beyond = sorted((added["id"], added["content"]) for added in spec["added_tokens"])
    return tokens + [content for id, content in beyond if id >= len(vocab)]


def ids_of(spec: Spec, names: Iterable[str]) -> dict[str, int]:
    """The ids of those of the names that are tokens. For a few, this is much quicker than indexing all."""
    wanted, tokens = set(names), tokens_of(spec)
    return {tokens[id]: id for id in compress(count(), map(wanted.__contains__, tokens))}


def scores_of(spec: Spec) -> dict[str, float]:
    """A Unigram model's log probabilities."""
    return dict(spec["model"]["vocab"])


def unknown_of(spec: Spec) -> str | None:
    """The token that the model emits for what it cannot spell."""
    model = spec["model"]
    if model["type"] == "Unigram":
        return None if model.get("unk_id") is None else model["vocab"][model["unk_id"]][0]
    return model.get("unk_token") if model.get("unk_token") in model["vocab"] else None


def listed_symbols(spec: Spec) -> list[str]:
    """The tokens that the pre-tokenizer cuts out by name, as it does SentencePiece's user-defined symbols."""
    found: list[str] = []
    for step in steps(spec, "pre_tokenizer"):
        regex = step.get("pattern", {}).get("Regex", "") if step.get("behavior") == "Isolated" else ""
        regex = regex.partition(GUARD_END)[2] if regex.startswith(f"{TERM_GROUP}_in_Split>") else regex
        if regex.startswith(TERM_GROUP):
            continue
        escaped = re.findall(r"(?:\\.|[^|\\])+", regex, re.DOTALL)
        names = [re.sub(r"\\(.)", r"\1", name, flags=re.DOTALL) for name in escaped]
        if list(map(re.escape, names)) == escaped:
            found += names
    known = set(tokens_of(spec)) if found else set()
    return [name for name in found if name in known]


def markers_of(spec: Spec) -> Markers:
    model = spec["model"]
    pre_tokenizers = {step["type"]: step for step in _own_pre_tokenizers(spec)}
    end = model.get("end_of_word_suffix") or ""
    inner = model.get("continuing_subword_prefix") or ""
    byte_level = "ByteLevel" in pre_tokenizers or any(
        s["type"] == "ByteLevel" for s in steps(spec, "normalizer")
    )
    whole_words = model["type"] == "WordLevel"
    space = "" if end or inner or whole_words else _space_of(spec, pre_tokenizers, byte_level)
    return Markers(end, inner, space, byte_level, bool(model.get("byte_fallback")), whole_words)


def _own_pre_tokenizers(spec: Spec) -> list[Spec]:
    """The pre-tokenizer without the steps that only serve terms."""
    found = steps(spec, "pre_tokenizer")
    return [
        step for step in found if not step.get("pattern", {}).get("Regex", "").startswith(f"{TERM_GROUP}s")
    ]


def _space_of(spec: Spec, pre_tokenizers: Mapping[str, Spec], byte_level: bool) -> str:
    if byte_level:
        return name_bytes(b" ")
    if "Metaspace" in pre_tokenizers:
        return pre_tokenizers["Metaspace"]["replacement"]
    for step in steps(spec, "normalizer"):
        if step["type"] == "Replace" and step["pattern"] == {"String": " "} and step["content"].strip():
            return step["content"]
    return " " if not pre_tokenizers or " " in tokens_of(spec) else ""


def scheme_of(spec: Spec) -> str:
    model, markers = spec["model"], markers_of(spec)
    if model["type"] == "Unigram":
        return "min-token" if _counts_tokens(spec) else "unigram"
    if model["type"] == "BPE":
        if markers.byte_level:
            return "byte-bpe"
        return "stream-bpe" if markers.space == " " and not _own_pre_tokenizers(spec) else "bpe"
    return {"WordPiece": "wordpiece", "WordLevel": "word"}[model["type"]]


def _counts_tokens(spec: Spec) -> bool:
    markers = markers_of(spec)
    fixed = {added["content"] for added in spec["added_tokens"]} | {unknown_of(spec)}
    ordinary = (
        row for row in spec["model"]["vocab"] if row[0] not in fixed and not markers.is_fallback(row[0])
    )
    return all(score == MIN_TOKEN_SCORE for _, score in ordinary)


def with_tokens(
    spec: Spec,
    tokens: Sequence[str],
    *,
    merges: Sequence[Pair] = (),
    scores: Mapping[str, float] | None = None,
) -> Spec:
    """The same pipeline over these tokens, with every stored id renumbered.

    A Unigram token keeps its score unless `scores` has one. Added tokens go into the model too, since the
    library ignores their stated ids otherwise. Those for whole words stay out of it as long as they come
    last: the model would find them inside longer words.
    """
    ids = {token: id for id, token in enumerate(tokens)}
    model = dict(spec["model"])
    outside = {
        token["content"]: token for token in spec["added_tokens"] if token["id"] >= len(model["vocab"])
    }
    words = [content for content, token in outside.items() if token["single_word"]]
    inside = list(tokens)
    while words and inside and inside[-1] in outside:
        inside.pop()
    if model["type"] == "Unigram":
        unknown, given = unknown_of(spec), dict(scores or {})
        model["unk_id"] = None if unknown is None else ids[unknown]
        needed = ids.keys() - given
        scores = {token: score for token, score in model["vocab"] if token in needed} | given
        if words:
            scores = (
                dict.fromkeys(words, min((scores_of(spec) | given).values(), default=MIN_TOKEN_SCORE))
                | scores
            )
        model["vocab"] = [[token, scores.get(token, MIN_TOKEN_SCORE)] for token in inside]
    else:
        model["vocab"] = {token: ids[token] for token in inside}
    if model["type"] == "BPE":
        model["merges"] = [list(pair) for pair in merges]
    added = [{**token, "id": ids[token["content"]]} for token in spec["added_tokens"]]
    added.sort(key=lambda token: token["id"])

    def renumbered(token: str, _: int) -> tuple[str, int]:
        if token not in ids:
            raise VocabMoveError(f"The post-processor adds {token!r}, which the vocabulary lacks.")
        return token, ids[token]

    return with_post_processor_tokens({**spec, "model": model, "added_tokens": added}, renumbered)


def post_processor_tokens(spec: Spec) -> list[tuple[str, int]]:
    """Each token that the post-processor can add, with the id that it writes for it."""
    found = []
    for processor in steps(spec, "post_processor"):
        found += [tuple(processor[key]) for key in ("cls", "sep") if key in processor]
        for special in processor.get("special_tokens", {}).values():
            found += zip(special["tokens"], special["ids"], strict=True)
    return found


def with_post_processor_tokens(spec: Spec, replace: Callable[[str, int], tuple[str, int]]) -> Spec:
    """The spec with each (token, id) pair of its post-processor passed through `replace`.

    The library never checks these ids against the vocabulary, so a stale one would go unnoticed.
    """
    processors = copy.deepcopy(steps(spec, "post_processor"))
    for processor in processors:
        for key in ("cls", "sep"):
            if key in processor:
                processor[key] = list(replace(*processor[key]))
        for special in processor.get("special_tokens", {}).values():
            pairs = [replace(token, id) for token, id in zip(special["tokens"], special["ids"], strict=True)]
            special["tokens"], special["ids"] = [token for token, _ in pairs], [id for _, id in pairs]
    return with_steps(spec, post_processor=processors)


def without_prefix_space(spec: Spec) -> Spec:
    """The pipeline for fragments: it neither adds nor strips a space at the ends of its input."""

    def trims_or_pads(step: Spec) -> bool:
        regex = step.get("pattern", {}).get("Regex", "")
        return (
            step["type"] in {"Prepend", "Strip"}
            or regex.startswith(("^", r"\A"))
            or regex.endswith(("$", r"\z"))
        )

    keeps_spaces = bool(markers_of(spec).space)
    unprefixed: Spec = {"Metaspace": {"prepend_scheme": "never"}, "ByteLevel": {"add_prefix_space": False}}
    return with_steps(
        spec,
        normalizer=[step for step in steps(spec, "normalizer") if not (keeps_spaces and trims_or_pads(step))],
        pre_tokenizer=[
            step | unprefixed.get(step["type"], {})
            for step in steps(spec, "pre_tokenizer")
            if not (keeps_spaces and step["type"] == "WhitespaceSplit")
        ],
    )


def allows_phrases(spec: Spec) -> bool:
    """Whether the pre-tokenizer has the step that lets merges cross words."""
    return any(PHRASE_GROUP in regex_of(step) for step in steps(spec, "pre_tokenizer"))


def for_counting(spec: Spec) -> Spec:
    """The pipeline that cuts text into words. Llama 2 and Gemma hand their model a whole text at once."""
    pre_tokenizers = steps(spec, "pre_tokenizer")
    splits = any(step.get("split") or step == SPLIT_BEFORE_SPACES for step in pre_tokenizers)
    if splits or allows_phrases(spec) or markers_of(spec).space != "▁":
        return spec
    return with_steps(spec, pre_tokenizer=[*pre_tokenizers, SPLIT_BEFORE_SPACES])
