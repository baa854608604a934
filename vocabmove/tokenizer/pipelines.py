"""The pipeline of each scheme that we fit, as a standard spec that holds only its special tokens."""

import re
from collections.abc import Iterable, Sequence

from vocabmove.core.pieces import ESCAPES
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, with_steps
from vocabmove.tokenizer.trie import trie_of

# What Python's str.split() takes for whitespace. Rust's rule leaves out U+001C to U+001F.
WHITESPACE = r"\t-\r\x1c- \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
# What ByteLevel's `add_prefix_space` does, as a step that others can follow.
PREFIX_SPACE = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
FUSE = {"type": "Fuse"}
_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
# The splitting patterns that `fit` offers by name.
PATTERNS = {
    "gpt2": _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    # GPT-2's, but a word goes on through combining marks and the two zero-width joiners.
    "marks": _CONTRACTIONS + r"| ?\p{L}[\p{L}\p{M}\u200c\u200d]*| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "llama3": f"(?i:{_CONTRACTIONS})"
    + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
_SPACE_BETWEEN_TOKENS: Spec = {
    "type": "WordPiece",
    "prefix": "\ufdd2",
    "cleanup": False,
}  # a prefix that never occurs


def split(regex: str, behavior: str, *, invert: bool = False) -> Spec:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def replace(pattern: str, content: str, *, kind: str = "Regex") -> Spec:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def any_of(strings: Iterable[str]) -> str:
    """A regex for these strings that tries the longest first."""
    return "|".join(map(re.escape, sorted(strings, key=lambda string: (-len(string), string))))


def new_spec(model: Spec, **stages: Sequence[Spec]) -> Spec:
    empty = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
    spec: Spec = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        **empty,
        "model": model,
    }
    return with_steps(spec, **stages)


def bpe_model(unknown: str | None = None, **options: object) -> Spec:
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": unknown,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": False,
        "vocab": {} if unknown is None else {unknown: 0},
        "merges": [],
    } | options


def wordpiece_model(unknown: str) -> Spec:
    return {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {unknown: 0},
    }


def word_model(unknown: str) -> Spec:
    return {"type": "WordLevel", "vocab": {unknown: 0}, "unk_token": unknown}


_WORDS = split(f"[{WHITESPACE}]+", "Removed")

# The unknown token is not among the added tokens, so its name in a text stays text.
BLANKS: dict[str, Spec] = {
    "bpe": new_spec(
        bpe_model("[UNK]", end_of_word_suffix="</w>"),
        pre_tokenizer=[_WORDS],
        # The library's own decoder would also eat a `</w>` in the middle of a token.
        decoder=[replace(r"</w>\z", " "), FUSE, replace(r" \z", "")],
    ),
    "wordpiece": new_spec(
        wordpiece_model("[UNK]"),
        normalizer=[
            replace(f"(?<![^{WHITESPACE}]){re.escape(literal[0])}(?={re.escape(literal[1:])})", escape)
            for literal, escape in ESCAPES.items()
        ],
        pre_tokenizer=[_WORDS],
        decoder=[
            {"type": "WordPiece", "prefix": "##", "cleanup": False},
            FUSE,
            replace(r"\A##", ""),
            *(replace(escape, literal[0], kind="String") for literal, escape in ESCAPES.items()),
        ],
    ),
    "byte-bpe": new_spec(bpe_model(), pre_tokenizer=[BYTE_LEVEL], decoder=[BYTE_LEVEL]),
    "stream-bpe": new_spec(bpe_model("[UNK]"), decoder=[FUSE]),
    "word": new_spec(
        word_model("<|unk|>"),
        pre_tokenizer=[_WORDS, split(r"--|\p{P}", "Isolated")],
        decoder=[_SPACE_BETWEEN_TOKENS, FUSE, replace(r" (?=\p{P})", "")],
    ),
}
# BPE with byte fallback marks a word's start, as Llama 2 does. The library would spell `</w>` in bytes too.
FALLBACK_BLANK = new_spec(
    bpe_model("[UNK]", byte_fallback=True),
    normalizer=[{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁", kind="String")],
    pre_tokenizer=[SPLIT_BEFORE_SPACES],
    decoder=[replace("▁", " ", kind="String"), {"type": "ByteFallback"}, FUSE, replace(r"\A ", "")],
)


def preset_spec(tokens: Sequence[str], separators: Sequence[str], unknown: str, *, whole_words: bool) -> Spec:
    """A pipeline that drops separators, then cuts out the longest listed token at each place."""
    dropped = [any_of(separators)] if separators else []
    spaces_matter = any(letter.isspace() for token in tokens for letter in token)
    dropped += [] if spaces_matter else [f"[{WHITESPACE}]+"]
    if whole_words:
        # Plain words need no listing: a run of letters and digits is one field, known or not.
        listed = [token for token in tokens if not token.isalnum()]
        word = r"[\p{L}\p{M}\p{N}]"
        fields = [rf"(?:{trie_of(listed)})(?:(?<!{word})|(?!{word}))"] if listed else []
        fields.append(f"{word}+")
    else:
        fields = [trie_of(tokens)]
    pre_tokenizers = [split("|".join(dropped), "Removed")] if dropped else []
    pre_tokenizers.append(split("|".join([*fields, r"[\s\S]"]), "Isolated"))

    decoder = [FUSE]
    if whole_words:
        # A separator comes back only between two words, where the text would not parse without it.
        gap = _SPACE_BETWEEN_TOKENS["prefix"]
        decoder = [
            replace(r"\z", gap),
            FUSE,
            replace(rf"(?<={word}){gap}(?={word})", next(iter(separators), " ")),
            replace(gap, "", kind="String"),
        ]
    return new_spec(word_model(unknown), pre_tokenizer=pre_tokenizers, decoder=decoder)
