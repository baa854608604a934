"""The commonest of llama.cpp's built-in pre-tokenizers. A GGUF names one, and holds no regex of its own."""

from __future__ import annotations

from typing import NamedTuple

from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.pipelines import BYTE_LEVEL, PATTERNS, new_spec, split
from vocabmove.tokenizer.spec import Spec


class PreTokenizer(NamedTuple):
    steps: list[Spec]  # as tokenizer.json has them
    names: str  # all that llama.cpp runs in this way. The first is the one that is written.
    ignoring_merges: str = ""  # those under which it first looks a whole word up among the tokens

    def name(self, *, ignore_merges: bool) -> str | None:
        return next(iter((self.ignoring_merges if ignore_merges else self.names).split()), None)

    def splits(self, text: str) -> bool:
        return len(pipeline(new_spec({}, pre_tokenizer=self.steps)).split(text)) > 1


def _by(*regexes: str) -> list[Spec]:
    return [*(split(regex, "Isolated") for regex in regexes), BYTE_LEVEL | {"use_regex": False}]


PRE_TOKENIZERS = [
    PreTokenizer(
        [BYTE_LEVEL],
        "gpt-2 phi-2 mpt olmo jais roberta-bpe modern-bert jina-v1-en jina-v2-es jina-v2-de jina-v2-code",
    ),
    PreTokenizer(
        [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL],
        "smollm starcoder refact command-r codeshell exaone minerva-7b",
    ),
    PreTokenizer(
        _by(PATTERNS["llama3"]), "dbrx smaug-bpe glm4 chatglm-bpe", "llama-bpe llama3 llama-v3 falcon3 lfm2"
    ),
    PreTokenizer(_by(PATTERNS["llama3"].replace("{1,3}", "")), "qwen2 deepseek-r1-qwen stablelm2"),
    # What a file gets that names none, as early ones do.
    PreTokenizer(_by(r"[\p{P}$+<=>^~|]+", PATTERNS["gpt2"], r"\p{N}+", "[0-9]{3}"), "default"),
]
BY_NAME = {name: each for each in PRE_TOKENIZERS for name in f"{each.names} {each.ignoring_merges}".split()}
