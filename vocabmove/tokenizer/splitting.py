"""What the `tokenizers` library itself makes of a text or a character. Every faster route must agree."""

import json
from collections.abc import Callable
from functools import lru_cache

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.spec import Spec

MAX_WORD = 2**22  # characters in a word, or in any stretch that the library must take in one call
_UNKNOWN = "\0unknown\0"

# Some pre-tokenisers take their character classes from Rust's tables, which no regex has. These atoms stand
# for those classes, and each comes with a test of one character.
DIGIT, PUNCTUATION, WORD = r"\p{RustNumeric}", r"\p{RustPunctuation}", r"\p{RustWord}"
_TESTS: dict[str, Callable[[str], bool]] = {
    DIGIT: lambda letter: len(pre_tokenizers.Digits().pre_tokenize_str("a" + letter)) == 2,
    PUNCTUATION: lambda letter: len(pre_tokenizers.Punctuation().pre_tokenize_str("a" + letter)) == 2,
    WORD: lambda letter: len(pre_tokenizers.Whitespace().pre_tokenize_str(f"a{letter}a")) == 1,
}


class Splitter:
    """Cuts out added tokens, normalises and pre-tokenises, all by the `tokenizers` library itself."""

    def __init__(self, spec: Spec) -> None:
        added = [{**token, "id": index} for index, token in enumerate(spec.get("added_tokens") or [], 1)]
        # A Unigram model that knows nothing returns each word whole, as one unknown run that keeps its text.
        model = {"type": "Unigram", "unk_id": 0, "vocab": [[_UNKNOWN, 0.0]]}
        stages = {stage: spec.get(stage) for stage in ("normalizer", "pre_tokenizer")}
        self._tokenizer = Tokenizer.from_str(json.dumps({**stages, "added_tokens": added, "model": model}))

    def split(self, texts: list[str]) -> list[list[str]]:
        """Each text's words, in the model's own spelling."""
        return [
            [word for word, row in zip(encoding.tokens, encoding.ids, strict=True) if row == 0]
            for encoding in self._tokenizer.encode_batch(texts, add_special_tokens=False)
        ]

    def around_added_tokens(self, text: str) -> list[str]:
        """One text's words. If it starts with an added token, the first is empty, as in `re.split`."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        words = [word for word, row in zip(encoding.tokens, encoding.ids, strict=True) if row == 0]
        return words if encoding.ids[:1] == [0] else ["", *words]

    def normalise(self, text: str) -> str:
        normaliser = self._tokenizer.normalizer
        return text if normaliser is None else normaliser.normalize_str(text)


def require_short(text: str, what: str = "a stretch that this tokenizer must read in one piece") -> str:
    if len(text) > MAX_WORD:
        raise VocabMoveError(
            f"The corpus holds {what}, {text[:20]!r}..., of {len(text):,} characters. "
            f"The limit is {MAX_WORD:,}. Cut it into shorter texts."
        )
    return text


def characters_in(atom: str, characters: str) -> str:
    """Those of the characters that the library matches with the atom. Python's Unicode can be older."""
    if atom in _TESTS:
        return "".join(filter(_TESTS[atom], characters))
    return _keeping_only(atom).normalize_str(characters)


@lru_cache(1024)
def _keeping_only(atom: str) -> normalizers.Replace:
    return normalizers.Replace(Regex(rf"(?:(?!{atom})[\s\S]){{1,999}}"), "")
