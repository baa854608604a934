"""The words that a tokenizer's model would be given, and where a text can be cut without changing them."""

import json
import re

from tokenizers import Regex, Tokenizer, normalizers

from vocabmove.formats.pipelines import BLANKS
from vocabmove.formats.spec import Spec, steps

_UNKNOWN = "\0unknown\0"
_LIKE_STR_SPLIT = BLANKS["bpe"]["pre_tokenizer"]
_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# No match of these looks behind it, or runs from another character into a space. The second is Qwen's.
_PATTERNS_THAT_STOP_AT_SPACES = (_LLAMA_3, _LLAMA_3.replace("{1,3}", ""))
# These never reach across whitespace, and never delete a character or make it end in whitespace.
_GENTLE_NORMALIZERS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase"}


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


def characters_in(character_class: str, characters: str) -> str:
    """Those of the characters that the library's regexes put in the class. Python's Unicode can be older."""
    return normalizers.Replace(Regex(f"[^{character_class}]+"), "").normalize_str(characters)


def known_rule(spec: Spec) -> str | None:
    """The rule, "gpt2" or "whitespace", that alone gives the words of a text without added tokens."""
    match steps(spec, "normalizer"), steps(spec, "pre_tokenizer"):
        case [], [{"type": "ByteLevel", "add_prefix_space": False} as step] if step.get("use_regex", True):
            return "gpt2"
        case [], [step] if step == _LIKE_STR_SPLIT:
            return "whitespace"
    return None


def safe_cuts(spec: Spec) -> str:
    """The whitespace characters before which a text can be cut, wherever no whitespace precedes them.

    The parts then give the same words as the whole. Where that is not certain, the answer is "".
    """
    splitters = steps(spec, "pre_tokenizer")
    while splitters and splitters[0]["type"] == "Digits":  # it looks at one character at a time
        del splitters[0]
    if not splitters or any(step.get("prepend_scheme") == "first" for step in splitters[1:]):
        return ""
    first = splitters[0]
    kinds = {step["type"] for step in steps(spec, "normalizer")}
    gentle = kinds <= _GENTLE_NORMALIZERS
    if not all(_stays_whole(token, kinds) for token in spec.get("added_tokens") or []):
        return ""
    if first["type"] in {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"} or first == _LIKE_STR_SPLIT:
        # Whitespace is dropped, so it does no harm if a normaliser adds some or deletes its neighbour.
        by_character = kinds <= _GENTLE_NORMALIZERS | {"BertNormalizer", "StripAccents"}
        return " \t\n" if by_character or spec["normalizer"] == BLANKS["wordpiece"]["normalizer"] else ""
    if not gentle:
        return ""
    if first["type"] == "ByteLevel" and first.get("use_regex", True):
        return " " if first["add_prefix_space"] else " \t\n"
    if first["type"] == "Metaspace" and first.get("split", True):
        return " "
    isolates = first["type"] == "Split" and first["behavior"] == "Isolated"
    return " " if isolates and first["pattern"].get("Regex") in _PATTERNS_THAT_STOP_AT_SPACES else ""


def _stays_whole(token: Spec, normalizer_kinds: set[str]) -> bool:
    """Whether an added token matches in the parts of a text just as it does in the whole."""
    content = token["content"]
    spaced = re.search(r"\s", content)
    if token["rstrip"] or (spaced and (token["single_word"] or content.strip(" \t\n\r"))):
        return False
    if token["normalized"] and normalizer_kinds:
        return content.isascii() and (not spaced or normalizer_kinds <= _GENTLE_NORMALIZERS)
    return True
