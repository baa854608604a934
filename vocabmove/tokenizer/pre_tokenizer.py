"""The words that the `tokenizers` library makes of a text. Any faster route must agree with these."""

import json
from collections.abc import Callable
from functools import cache

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.spec import Spec

MAX_WORD = 2**22  # characters in a word, or in any text that the library must take in one call
_UNKNOWN = "\0unknown\0"

# Two pre-tokenizers take a class from Rust's tables, which no regex has. These names stand for them.
DIGIT, PUNCTUATION = r"\p{RustNumeric}", r"\p{RustPunctuation}"
_ISOLATED_BY = {DIGIT: pre_tokenizers.Digits(), PUNCTUATION: pre_tokenizers.Punctuation()}


class PreTokenizer:
    """All that comes before the model: it cuts out added tokens, normalises, and splits into words."""

    def __init__(self, spec: Spec) -> None:
        added = [{**token, "id": index} for index, token in enumerate(spec.get("added_tokens") or [], 1)]
        # A Unigram model that knows nothing returns each word whole, as one unknown run that keeps its text.
        model = {"type": "Unigram", "unk_id": 0, "vocab": [[_UNKNOWN, 0.0]]}
        stages = {stage: spec.get(stage) for stage in ("normalizer", "pre_tokenizer")}
        self._tokenizer = Tokenizer.from_str(json.dumps({**stages, "added_tokens": added, "model": model}))
        normaliser = self._tokenizer.normalizer
        self.normalise: Callable[[str], str] = str if normaliser is None else normaliser.normalize_str

    def split(self, texts: list[str]) -> list[list[str]]:
        """Each text's words, in the model's own spelling and without added tokens."""
        require_short(max(texts, key=len, default=""))
        return [
            [word for word, id in zip(encoding.tokens, encoding.ids, strict=True) if id == 0]
            for encoding in self._tokenizer.encode_batch(texts, add_special_tokens=False)
        ]


def require_short(text: str, what: str = "a stretch that this tokenizer must read in one piece") -> None:
    if len(text) > MAX_WORD:
        raise VocabMoveError(
            f"The corpus holds {what}, {text[:20]!r}..., of {len(text):,} characters. "
            f"The limit is {MAX_WORD:,}. Cut it into shorter texts."
        )


def characters_in(character_class: str, characters: str) -> str:
    r"""Those of the characters that the library puts in a class such as `\p{L}`. Python's Unicode differs."""
    if step := _ISOLATED_BY.get(character_class):
        return "".join(letter for letter in characters if len(step.pre_tokenize_str("a" + letter)) == 2)
    return _keeping_only(character_class).normalize_str(characters)


@cache
def _keeping_only(character_class: str) -> normalizers.Replace:
    return normalizers.Replace(Regex(rf"(?:(?!{character_class})[\s\S]){{1,999}}"), "")
