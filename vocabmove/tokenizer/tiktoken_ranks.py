"""tiktoken's rank files: one token a line, as base64 and a rank."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import name_bytes
from vocabmove.tokenizer.files import read_lines
from vocabmove.tokenizer.pipelines import BYTE_LEVEL, bpe_model, new_spec, split
from vocabmove.tokenizer.spec import Spec, added_token


def read(path: Path) -> dict[bytes, int]:
    ranks = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            ranks[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError:
            raise VocabMoveError(f"{path}, line {number}: expected a base64 token and its rank.") from None
    return ranks


def to_spec(ranks: Mapping[bytes, int], pattern: str | None, special_tokens: Mapping[str, int]) -> Spec:
    if pattern is None:
        raise VocabMoveError(
            "A tiktoken rank file lacks the regex that splits text. Pass it: load(path, pattern=...)."
        )
    vocab = {name_bytes(token): rank for token, rank in sorted(ranks.items(), key=lambda item: item[1])}
    model = bpe_model(vocab=vocab | dict(special_tokens), merges=every_merge(vocab), ignore_merges=True)
    spec = new_spec(
        model,
        pre_tokenizer=[
            split(_to_oniguruma(pattern), "Removed", invert=True),
            BYTE_LEVEL | {"use_regex": False},
        ],
        decoder=[BYTE_LEVEL],
    )
    return spec | {"added_tokens": [added_token(name, id) for name, id in special_tokens.items()]}


def every_merge(best_first: Iterable[str]) -> list[list[str]]:
    """tiktoken and SentencePiece store no merges: any two tokens that spell a third may merge into it."""
    tokens = dict.fromkeys(best_first)
    return [
        [token[:cut], token[cut:]]
        for token in tokens
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in tokens and token[cut:] in tokens
    ]


def _to_oniguruma(pattern: str) -> str:
    """There `{1,3}+` repeats instead of being possessive, and `$` also matches before a line break."""

    def translate(match: re.Match[str]) -> str:
        return {"$": r"\z", "^": r"\A"}.get(match[0], match["bounded"] or match[0])

    return re.sub(
        r"\\[pP]\{\w+\}|\\.|\[(?:\\.|[^\]\\])*\]|(?P<bounded>\{\d+(?:,\d*)?\})\+|[$^]", translate, pattern
    )
