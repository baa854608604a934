"""The pre-tokenizer steps that hand each term to the model as one word, and the way back to the source's.

One `Split` cuts the terms out. Each later step that would cut a term is rewritten as a `Split` whose first
alternative is that whole term. A regex's first group is named for its job, so the steps can be found again
in any copy of the file. Oniguruma, Rust's fancy-regex and JavaScript read these regexes alike.

A form is a term as these steps see it: normalised, and perhaps after a space.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.pipelines import FUSE, PATTERNS, PREFIX_SPACE, new_spec, replace, split
from vocabmove.tokenizer.pre_tokenizer import PUNCTUATION, characters_in
from vocabmove.tokenizer.spec import (
    GUARD_END,
    PHRASE_GROUP,
    SPLIT_BEFORE_SPACES,
    TERM_GROUP,
    Pair,
    Spec,
    allows_phrases,
    markers_of,
    regex_of,
    steps,
    with_steps,
)
from vocabmove.tokenizer.trie import any_character, escape, texts_of, trie_of

_FINDS = f"{TERM_GROUP}s>"
_FINDS_AND_WAKES = f"{TERM_GROUP}s_by_ignore_merges>"  # the source did not have that option on
_GUARDS = f"{TERM_GROUP}_in_"
_CUTS_UNREACHED = f"{TERM_GROUP}s_only>"
_INNER_SPACES = f"{TERM_GROUP}_inner_spaces>"
_NEAR_MISSES = "|(?<near_miss>"
_WORDS, _SYMBOLS = "(?<words>", "(?<symbols>"
_LISTS = re.compile(r"\(\?<(?:words|symbols)\d*>")  # each of these groups holds a trie of forms

# Scripts that put no spaces between words, so that a word may end anywhere.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_JOINERS = "\u200c\u200d"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}\p{{Pc}}{_JOINERS}&&[^{_UNSPACED}]]"
_STARTS = rf"(?:(?<!{_LETTER})|(?=[{_UNSPACED}]))"
_ENDS = rf"(?:(?!{_LETTER})|(?<=[{_UNSPACED}]))(?!\p{{M}})"
# GPT-2's regex gives the last of several line breaks a token of its own, but only if a word follows.
_LAST_BREAK = r"(?:[^\S ](?=\S))?"
_AFTER_NO_LONE_SIGN = r"(?:(?<![^\p{N}\r\n])|(?<=[^\t-\r\p{L}\p{M}\p{N}][^\s\p{L}\p{M}\p{N}]))"
_AFTER_NO_LETTER = r"(?<![\p{L}\p{M} '])"
_NO_LETTER = r"[\p{M}\p{N}\p{Pc}]"  # but part of a word
# Where a form may start or end inside another: anywhere but between two ASCII letters or digits.
_EDGE = re.compile(r"(?<=\S)(?:(?![a-zA-Z0-9])|(?<![a-zA-Z0-9]))(?=.)")
_NOTHING = r"[^\s\S]"
_ONE_CHARACTER_EACH = re.compile(r"(?:(?:\[(?:\\.|[^\]\\])+\]\+?|\\s\+|\\?.)(?:\||\Z))+", re.DOTALL)
_PLAIN_SPACES = replace(rf"{TERM_GROUP}_spaces>[^\S ])", " ")
_WORD = rf"\p{{Alphabetic}}\p{{M}}\p{{Nd}}\p{{Pc}}{_JOINERS}"
# The steps that need a new regex: each one, its regex, and whether it drops all between matches.
_BUILT_IN: dict[str, tuple[Spec, str, bool]] = {
    "Spaces": (SPLIT_BEFORE_SPACES, "▁+[^▁]*", False),
    "Digit": ({"type": "Digits", "individual_digits": True}, r"\p{N}", False),
    "Digits": ({"type": "Digits", "individual_digits": False}, r"\p{N}+", False),
    "Punctuation": ({"type": "Punctuation", "behavior": "Isolated"}, f"[{PUNCTUATION}]", False),
    "Whitespace": ({"type": "Whitespace"}, rf"[{_WORD}]+|[^{_WORD}\s]+", True),
    "WhitespaceSplit": ({"type": "WhitespaceSplit"}, r"\S+", True),
    "BertPreTokenizer": ({"type": "BertPreTokenizer"}, rf"[^\s{PUNCTUATION}]+|\S", True),
}


def stored_forms(spec: Spec) -> list[str]:
    """The forms that the spec's steps find."""
    listed = [*steps(spec, "normalizer"), *steps(spec, "pre_tokenizer")]
    regex = next(filter(_finds, map(regex_of, listed)), "")
    return [form for rest in _LISTS.split(regex)[1:] for form in texts_of(rest)]


def with_term_steps(
    spec: Spec, forms: Collection[str], near_misses: Collection[Pair] = (), unreached: Collection[Pair] = ()
) -> Spec:
    """The source's spec with steps that find these forms, and a BPE model that looks whole words up.

    That look-up must find nothing else. So it is kept from `near_misses`, which are forms that touch a
    digit or an underscore, and from the `unreached` tokens, by a cut between the two halves given.
    """
    markers, model = markers_of(spec), spec["model"]
    space = " " if markers.space and markers.byte_level else markers.space
    wakes = model["type"] == "BPE" and not model.get("ignore_merges")
    listed, normalisers = steps(spec, "pre_tokenizer"), steps(spec, "normalizer")
    is_gpt2 = any(s.get("use_regex") or regex_of(s).startswith(f"{PHRASE_GROUP}ByteLevel>") for s in listed)
    lead = _LAST_BREAK if space and is_gpt2 else ""
    regex = f"{_FINDS_AND_WAKES if wakes else _FINDS}{lead}(?:{_any_form(forms, space)}))"
    if near_misses:
        regex += f"{_NEAR_MISSES}{_any_near_miss(spec, near_misses, lead)})"

    before, after = _round_the_prefix_space(listed)
    if before and before[-1]["type"] == "Metaspace" and (phrases := [f for f in forms if space in f[1:]]):
        metaspace = before[-1]
        if [step["type"] for step in before] == ["WhitespaceSplit", "Metaspace"] and metaspace["split"]:
            # tokenizers 1.0 takes no regex before Metaspace, so the spare spaces are dropped after it.
            words = _guarded("WhitespaceSplit_Metaspace", phrases, f"{space}[^{space}]+|[^{space}]+", True)
            before, normalisers = [metaspace | {"split": False}], [*normalisers, _PLAIN_SPACES]
            after = [words, *after]
        elif metaspace["split"]:
            before[-1] = metaspace | {"split": False}
            after = [_guarded("Metaspace", phrases, f"{space}[^{space}]*", False), *after]
    after = [new for step in after for new in _sparing(step, forms, needs_split=bool(unreached))]
    if unreached:
        at = next((at for at, step in enumerate(after) if step["type"] == "ByteLevel"), len(after))
        halves = _first_halves(unreached, r"(?![\s\S])")
        after.insert(at, split(rf"{_CUTS_UNREACHED}\A{halves})", "Isolated"))
    spec = spec | {"model": model | {"ignore_merges": True}} if wakes else spec
    listed = [*before, split(regex, "Isolated"), *after]
    return with_steps(spec, normalizer=normalisers, pre_tokenizer=listed, decoder=_decoders(spec, forms))


def with_end_markers(spec: Spec, forms: Collection[str]) -> Spec:
    """The source's spec with a normaliser that writes the marker of a word's end after each of these.

    A normaliser can insert only where it matches nothing, so the regex looks behind. It marks no place inside
    another form, so of two that overlap the later wins.
    """
    end = markers_of(spec).end
    words = {form for form in forms if re.search(r"\w", form)}
    found = [f"{_ENDS}{_just_after(words, 'words')}"] * bool(words)
    found += [_just_after(symbols, "symbols")] if (symbols := set(forms) - words) else []
    # An added token is normalised too, and has its marker already.
    marked = escape(end)
    regex = f"{_FINDS}(?<=\\S)(?:{'|'.join(found)})){_inside_none(forms)}(?<!{marked})(?:{marked})?"
    return with_steps(spec, normalizer=[*steps(spec, "normalizer"), replace(regex, end)])


def without_term_steps(spec: Spec) -> Spec:
    """The spec with the source's own steps and options."""
    normalisers, listed = steps(spec, "normalizer"), steps(spec, "pre_tokenizer")
    if not any(_finds(regex_of(step)) for step in (*normalisers, *listed)):
        return spec
    own: list[Spec] = []
    pending: Spec = {}  # the options that ByteLevel had
    for step in listed:
        regex = regex_of(step)
        name = regex[len(_GUARDS) : regex.index(">")] if regex.startswith(_GUARDS) else None
        inner = regex.partition(GUARD_END)[2]
        if regex.startswith(_FINDS_AND_WAKES):
            spec = spec | {"model": spec["model"] | {"ignore_merges": False}}
        elif step == PREFIX_SPACE and markers_of(spec).byte_level and not allows_phrases(spec):
            pending["add_prefix_space"] = True
        elif name == "ByteLevel":
            pending["use_regex"] = True
        elif name in {"Metaspace", "WhitespaceSplit_Metaspace"}:
            own[-1:] = [*[{"type": "WhitespaceSplit"}] * (name != "Metaspace"), own[-1] | {"split": True}]
        elif name == "Split":
            own.append(step | {"pattern": {"Regex": inner}})
        elif name == "Removed":
            own.append(split(inner.removeprefix("(?:(?!").removesuffix(r")[\s\S])+"), "Removed"))
        elif name:
            own.append(_BUILT_IN[name][0])
        elif not regex.startswith(TERM_GROUP):
            own.append(step | pending if step["type"] == "ByteLevel" else step)
    decoders = steps(spec, "decoder")
    if len(decoders) > 2 and regex_of(decoders[-2]).startswith(_INNER_SPACES):
        del decoders[-3]  # its Fuse
    normalisers, decoders = (
        [step for step in stage if not regex_of(step).startswith(TERM_GROUP)]
        for stage in (normalisers, decoders)
    )
    return with_steps(spec, normalizer=normalisers, pre_tokenizer=own, decoder=decoders)


def skipping_terms(spec: Spec) -> Spec:
    """The spec with a pre-tokenizer that leaves the terms out, since nothing is to be learned from them."""
    listed = steps(spec, "pre_tokenizer")
    for at, regex in enumerate(map(regex_of, listed)):
        if _finds(regex):
            listed.insert(at + 1, split(regex.partition(_NEAR_MISSES)[0], "Removed"))
            return with_steps(spec, pre_tokenizer=listed)
    return spec


def _finds(regex: str) -> bool:
    return regex.startswith((_FINDS, _FINDS_AND_WAKES))


def _any_form(forms: Collection[str], space: str) -> str:
    """A word where it stands whole, or a symbol anywhere. After a space, the form must hold it."""
    words = {form for form in forms if re.search(r"\w", form)}
    branches = []
    if words:
        starts = f"(?:(?={space})|(?<!{space}){_STARTS})" if space else _STARTS
        branches.append(f"{starts}{_WORDS}{trie_of(words)}){_ENDS}")
    if symbols := set(forms) - words:
        starts = rf"(?:(?=[\s{space}])|(?<!{space}))" if space else ""
        branches.append(f"{starts}{_SYMBOLS}{trie_of(symbols)})")
    return "|".join(branches)


def _just_after(forms: Collection[str], name: str = "") -> str:
    """The place after any of these forms. Each look-behind has one length, as some engines require."""
    groups = defaultdict(list)
    for form in forms:
        is_word = not _is_unspaced(form[0]) and bool(re.search(r"\w", form))
        groups[len(form), is_word].append(form)
    branches = []
    for at, ((length, is_word), group) in enumerate(sorted(groups.items())):
        starts = rf"(?<!{_LETTER}[\s\S]{{{length}}})" * is_word
        opening = f"(?<{name}{at}>" if name else "(?:"
        branches.append(f"{starts}(?<={opening}{trie_of(group, looks_ahead=False)}))")
    return f"(?:{'|'.join(branches)})"


def _inside_none(forms: Collection[str]) -> str:
    """A regex that fails where one form could end inside another."""
    known, holders = set(forms), defaultdict(set)
    cuts = {form: [found.start() for found in _EDGE.finditer(form)] for form in forms}
    tails = {form[at:].lstrip() for form in forms for at in [0, *cuts[form]]}
    for form in forms:
        for at in cuts[form]:
            if form[:at] in tails or any(form[start:at].lstrip() in known for start in cuts[form]):
                holders[form[at:]].add(form)
    if not holders:
        return ""
    # Each rest of a form gets a number, after a character that no text holds. Its check takes that place.
    rests = trie_of((f"{rest}\ud800{at}" for at, rest in enumerate(holders)), looks_ahead=False)
    checks = [_just_after(group) for group in holders.values()]
    regex = re.sub("\ud800([0-9]+)", lambda found: checks[int(found[1])], rests)
    return rf"(?!{regex}(?:{_ENDS}|(?<!{_LETTER})))"


def _any_near_miss(spec: Spec, halves: Collection[Pair], lead: str) -> str:
    """The first half of a form that the source's steps would make a word of, though it is not a whole one."""
    words_of = pipeline(spec).split
    # Llama 3's regex puts one sign before a word into it, and GPT-4o's the marks and the `'s` after it.
    after_lone_sign = len(words_of("a(a")) == 2
    starts = f"{lead}(?:(?= )|{_AFTER_NO_LONE_SIGN if after_lone_sign else _AFTER_NO_LETTER})"
    ends = r"(?![\p{L}\p{M}'])" if len(words_of("a's")) == 1 else r"(?!\p{L})"
    if len(words_of("a\u0301")) == 1:
        ends += r"(?!\p{M})"
    branches = []
    if words := [pair for pair in halves if "".join(pair).lstrip().isalpha()]:
        touched = rf"(?:(?<={_NO_LETTER})|(?= ?\p{{L}}+{_NO_LETTER}))"  # spares most words the search
        branches.append(touched + _first_halves(words, ends))
    pre_tokenizers = [step for step in steps(spec, "pre_tokenizer") if step.get("use_regex") is not False]
    phrases = [first + second for first, second in set(halves).difference(words) if first.lstrip().isalpha()]
    # One step could cut off the digit and the next spare the rest, or the step for phrases join it.
    if phrases and (len(pre_tokenizers) > 1 or allows_phrases(spec)):
        branches.append(rf"(?={trie_of(phrases)}{ends}) ?\p{{L}}+")
    return f"{starts}(?:{'|'.join(branches) or _NOTHING})"


def _first_halves(pairs: Iterable[Pair], end: str) -> str:
    """A regex for each pair's first half, where its second half and then `end` follow."""
    by_length = defaultdict(list)
    for first, second in pairs:
        by_length[len(first)].append(first + second)
    branches = (
        rf"(?={trie_of(texts)}{end})[\s\S]{{{length}}}" for length, texts in sorted(by_length.items())
    )
    return f"(?:{'|'.join(branches)})"


def _round_the_prefix_space(listed: Sequence[Spec]) -> tuple[list[Spec], list[Spec]]:
    """The steps up to the one that may put a space before every piece, and the rest. Terms go between."""
    for at, step in reversed(list(enumerate(listed))):
        if step["type"] == "Metaspace":
            return [*listed[: at + 1]], [*listed[at + 1 :]]
        if step.get("add_prefix_space"):
            return [*listed[:at], PREFIX_SPACE], [step | {"add_prefix_space": False}, *listed[at + 1 :]]
    return [], [*listed]


def _sparing(step: Spec, forms: Collection[str], *, needs_split: bool) -> list[Spec]:
    """Steps that do the same, but leave a piece whole if it is one of these forms."""
    if regex_of(step).startswith(_GUARDS) or step.get("use_regex") is False:
        return [step]
    words_of = pipeline(new_spec({}, pre_tokenizer=[step])).split
    cut = [form for form in forms if len(words_of(form)) != 1]
    if step["type"] == "ByteLevel" and (cut or needs_split):
        return [_guarded("ByteLevel", cut, PATTERNS["gpt2"], False), step | {"use_regex": False}]
    if not cut and step != SPLIT_BEFORE_SPACES:  # JavaScript would cut after that step's space too
        return [step]
    for name, (built_in, regex, drops) in _BUILT_IN.items():
        if step == built_in:
            regex = regex.replace(PUNCTUATION, _punctuation()) if PUNCTUATION in regex else regex
            return [_guarded(name, cut, regex, drops)]
    if step["type"] == "Split":
        regex = regex_of(step) or escape(step["pattern"]["String"])
        if step["behavior"] != "Removed" or step["invert"]:
            return [step | {"pattern": _guarded("Split", cut, regex, False)["pattern"]}]
        if _ONE_CHARACTER_EACH.fullmatch(regex):
            return [_guarded("Removed", cut, rf"(?:(?!{regex})[\s\S])+", True)]
    return [step]  # `add_terms` refuses the terms that it cuts


def _decoders(spec: Spec, forms: Collection[str]) -> list[Spec]:
    """The source's decoder, after any step that the spaces inside a term need."""
    listed, space = steps(spec, "decoder"), markers_of(spec).space
    if listed and listed[-1]["type"] == "Metaspace" and any(space in form[1:] for form in forms):
        # Metaspace drops every space of a text's first token. One search of the fused text is the quickest.
        return [*listed[:-1], FUSE, replace(rf"{_INNER_SPACES}(?!\A){space})", " "), listed[-1]]
    if listed and not space and any("  " in form for form in forms):
        # BERT's normaliser puts a space on both sides of a Chinese character.
        return [replace(rf"{TERM_GROUP}_spaces>(?<=\p{{Han}})  (?=\p{{Han}}))", ""), *listed]
    return listed


def _guarded(name: str, forms: Collection[str], regex: str, drops: bool) -> Spec:
    whole = rf"{_GUARDS}{name}>(?:\A|(?<=\A\s)){trie_of(forms) if forms else _NOTHING}{GUARD_END}"
    return split(whole + regex, "Removed" if drops else "Isolated", invert=drops)


@cache
def _is_unspaced(character: str) -> bool:
    return bool(characters_in(f"[{_UNSPACED}]", character))


@cache
def _punctuation() -> str:
    r"""The library's own punctuation, for a character class. It is of an older Unicode than `\p{P}`."""
    signs = "".join(sign for sign in map(chr, range(0x20000)) if unicodedata.category(sign)[0] in "PS")
    return any_character(characters_in(PUNCTUATION, signs))
