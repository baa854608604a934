"""Print the table of docs/figures/trimming.md: the held-out sentences that `trim` and a simple rule change.

Usage: python notebooks/benchmarks/trim_against_rule.py CORPUS.txt ...
"""

import re
import sys
import time
from collections import Counter
from pathlib import Path

import vocabmove as vm

MODELS = [
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-multilingual-cased",
]
SIZES = [5_000, 10_000, 16_000, 20_000, 32_000, 50_000]


def rule(old: vm.Vocabulary, texts: list[str]) -> list[int]:
    """The used tokens, commonest first, then those in the corpus's letters, in the vocabulary's order."""
    used = Counter(id for ids in old.encode_batch(texts) for id in ids)
    letters, special = {"▁", *"".join(texts)}, set(old.roles.values())
    spelled = [letters.issuperset(token.removeprefix("##")) for token in old.tokens]
    return sorted(range(len(old)), key=lambda id: (id not in special, -used[id], not spelled[id]))


def changed_by_trim(
    old: vm.Vocabulary, train: list[str], held_out: list[str], sizes: list[int], scripts: str
) -> dict[int, int]:
    curve = vm.trim_curve(old, train, sizes, held_out=held_out, scripts=scripts)
    return {size: round((1 - share) * len(held_out)) for size, share in curve["untouched"].items()}


def report(old: vm.Vocabulary, lines: list[str]) -> None:
    train, rest = vm.split_corpus(lines)
    sentences = [part for line in rest for part in re.split(r"(?<=[.!?])\s+", line) if part.strip()]
    order, readings = rule(old, train), old.encode_batch(sentences)
    start = time.process_time()
    seen = changed_by_trim(old, train, sentences, SIZES, "seen")
    seconds = time.process_time() - start
    everything = changed_by_trim(old, train, sentences, [size for size in SIZES if size >= 32_000], "all")
    print(f"{len(sentences):,} sentences; {seconds:.1f} CPU seconds for one curve")
    print('| Rows | The rule | `"seen"` | Fewer by | `"all"` |')
    for size in SIZES:
        kept = set(order[:size])
        by_rule = sum(not kept.issuperset(ids) for ids in readings)
        fewer = 1 - seen[size] / max(by_rule, 1)
        print(
            f"| {size:,} | {by_rule} | {seen[size]} | {fewer:.0%} | {everything.get(size, '')} |", flush=True
        )


if __name__ == "__main__":
    for model in MODELS:
        vocabulary = vm.load(model)
        for path in sys.argv[1:]:
            print(f"\n{model}, {Path(path).name}")
            report(vocabulary, Path(path).read_text(encoding="utf-8").splitlines())
