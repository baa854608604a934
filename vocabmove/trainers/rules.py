"""The rules that a vocabulary's tokens obey beyond its pre-tokenizer, and that new tokens must obey too.

SentencePiece applies such rules only while it trains, so they are missing from the pipeline. They are read
from the settings where those state them, and otherwise from the tokens.
"""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count, require_flag
from vocabmove._support.scripts import INHERITED, script_of
from vocabmove.core.pieces import FALLBACK_NAMES, Markers
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.phrases import phrase_ids
from vocabmove.tokenizer.spec import RESERVED, listed_symbols, markers_of, tokens_of, unknown_of
from vocabmove.tokenizer.terms import stored_terms
from vocabmove.trainers.bpe import Join
from vocabmove.trainers.word_counts import WordCounts

RULES = "token_rules"  # the key in the settings
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile("[▁ ]*[0-9]+")
_LATIN = re.compile("[A-Za-z]")
_SENTENCEPIECE_LONGEST = 16  # its default limit
_ENOUGH_TOKENS = 200  # to tell a rule about scripts or spaces from chance
_STRAYS = 0.001  # the share of tokens that may break a rule, since Unicode's tables change
_MOST_CUT_WORDS = 0.03


class Rules(NamedTuple):
    """SentencePiece's training options, under its own names but for the length. The defaults allow all."""

    split_digits: bool = False  # a digit is a token of its own
    max_token_length: int | None = None  # in characters, with a leading space and without other markers
    split_by_unicode_script: bool = False  # a token has one script, and punctuation counts as one
    split_by_number: bool = True  # under that rule digits count as punctuation; otherwise they join anything
    split_by_whitespace: bool = False  # a token with letters has a space only as its first character
    allow_whitespace_only_pieces: bool = True

    def allow(self, text: str) -> bool:
        """Whether a token of several symbols may stand for this text."""
        if len(text) < 2:
            return True
        if self.max_token_length is not None and len(text) > self.max_token_length:
            return False
        if not text.strip(" "):
            return self.allow_whitespace_only_pieces
        return not (
            (self.split_digits and _DIGIT.search(text))
            or (self.split_by_whitespace and " " in text[1:])
            or (self.split_by_unicode_script and self._mixes_scripts(text))
        )

    def joiner(self, markers: Markers) -> Join:
        """`markers.join`, which also gives None for a token that these rules forbid."""
        if self == Rules():
            return markers.join

        def join(left: str, right: str) -> str | None:
            token = markers.join(left, right)
            return token if token is not None and self.allow(text_of(token, markers)) else None

        return join

    def _mixes_scripts(self, text: str) -> bool:
        if text.isascii() and (text.lstrip(" ").isalpha() or not _LATIN.search(text)):
            return False
        scripts = [
            None if letter.isdecimal() and not self.split_by_number else _script_family(letter)
            for letter in text
            if letter != " " and script_of(letter) != INHERITED
        ]
        return any(left and right and left != right for left, right in pairwise(scripts))


def rules_of(backend: Backend, **chosen: bool | int | None) -> Rules:
    """The rules that the settings state, or else that the tokens plainly show. Any `chosen` one prevails."""
    stated = backend.settings.get(RULES)
    if stated is None:
        stated = _shown(backend)._asdict() if markers_of(backend.spec).space == "▁" else {}
    if not isinstance(stated, Mapping):
        raise VocabMoveError(f"{RULES} in tokenizer_config.json must be an object, not {stated!r:.60}.")
    stated = {**stated, **{name: value for name, value in chosen.items() if value is not None}}
    rules = Rules(**{name: stated[name] for name in Rules._fields if name in stated})
    for name, value in rules._asdict().items():
        if name != "max_token_length":
            require_flag(name, value)
        elif value is not None:
            require_count(name, value, 1)
    return rules


def with_rules(backend: Backend, rules: Rules) -> Backend:
    """The backend with these rules stated, unless it already states or shows just them."""
    if rules_of(backend) == rules:
        return backend
    stated = {
        name: int(value) if name == "max_token_length" else bool(value)
        for name, value in rules._asdict().items()
        if value != Rules._field_defaults[name]
    }
    return Backend(backend.spec, backend.settings | {RULES: stated})


def text_of(token: str, markers: Markers) -> str:
    """A token's characters, with a leading space where it spells one. Part of a character counts as one."""
    if markers.space == "▁" and not markers.is_fallback(token):  # a fit asks this of many thousands
        return token.replace("▁", " ")
    piece = markers.read(token)
    return (piece.spaced if markers.space else piece.data).decode(errors="replace")


def kind_of(letter: str) -> tuple[bool, bool, bool, str]:
    """All that the rules ask of a character in a `▁` vocabulary."""
    return letter == "▁", letter == " ", letter.isdecimal(), _script_family(letter)


def warn_of_cut_marks(counts: WordCounts, markers: Markers, *, stacklevel: int = 3) -> None:
    """Warn if many words begin with a combining mark, which means that the pre-tokenizer cut them there."""
    # Marks begin at U+0300. In UTF-8 their first byte is 0xCC or more, and is named by its Latin-1 letter.
    low, high = ("\xcc", "\xf5") if markers.byte_level else ("\u0300", "\U0010ffff")
    beginnings = counts.beginnings(4 if markers.byte_level else 1, low, high)
    cut = sum(
        count
        for start, count in beginnings
        if start and unicodedata.category(text_of(start, markers)[0])[0] == "M"
    )
    if cut and (share := cut / counts.counts.sum()) > _MOST_CUT_WORDS:
        warnings.warn(
            f"The splitting pattern cuts words at combining marks, such as Hindi's vowel signs: {share:.0%} "
            "of the parts begin with one. No token can cross those cuts, however much text there is. "
            'fit(..., pattern="marks") keeps such words whole.',
            VocabMoveWarning,
            stacklevel=stacklevel,
        )


def _shown(backend: Backend) -> Rules:
    spec, markers = backend.spec, markers_of(backend.spec)
    given = {unknown_of(spec), *listed_symbols(spec), *(added["content"] for added in backend.added_tokens)}
    given.update(stored_terms(spec), FALLBACK_NAMES if markers.byte_fallback else ())
    phrases = phrase_ids(spec)
    tokens = [token for id, token in enumerate(tokens_of(spec)) if token not in given and id not in phrases]
    learned = [
        token for token in tokens if len(token) > 1 and not (token[0] in "<[" and RESERVED.fullmatch(token))
    ]
    numbers = [token for token in tokens if token[-1:].isdecimal() and _NUMBER.fullmatch(token)]
    sample = [token.replace("▁", " ") for token in learned[:: max(len(learned) // 5000, 1)]]

    def obeyed(rules: Rules) -> bool:
        broken = sum(not rules.allow(text) for text in sample)
        return len(sample) >= _ENOUGH_TOKENS and broken <= _STRAYS * len(sample)

    one_script = obeyed(Rules(split_by_unicode_script=True, split_by_number=False))
    longest = max(map(len, learned), default=0)
    return Rules(
        split_digits=bool(learned) and len(numbers) >= 5 and max(map(len, numbers)) == 1,
        max_token_length=longest if longest == _SENTENCEPIECE_LONGEST else None,
        split_by_unicode_script=one_script,
        split_by_number=not one_script or obeyed(Rules(split_by_unicode_script=True)),
        split_by_whitespace=obeyed(Rules(split_by_whitespace=True)),
    )


@cache
def _script_family(letter: str) -> str:
    """Japanese mixes three scripts and a length mark in one word, so SentencePiece takes them for one."""
    script = script_of(letter)
    return "Han" if script in {"Hiragana", "Katakana"} or letter == "ー" else script
