"""Print the figures of docs/figures/shorter-prompts.md.

Loss, copying and speed are measured in plain transformers.
Usage: python notebooks/benchmarks/shorter_prompts.py CORPORA FOLDER [--model NAME] [--corpus NAME] ...
The model is moved to FOLDER, unless that is there already.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import vocabmove as vm
from vocabmove import models

FRAME = "Passage: {}\nThe same passage, word for word:"

parser = argparse.ArgumentParser()
parser.add_argument("corpora", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--corpus", default="medical")
parser.add_argument("--save", type=float, default=0.2)
parser.add_argument("--minutes", type=float)
parser.add_argument("--passages", type=int, default=80, help="for the loss on each text")
parser.add_argument("--others", nargs="*", default=["austen"], help="texts unlike the corpus")
parser.add_argument("--tasks", nargs="*", choices=["arc", "banking"], default=["arc"])
parser.add_argument("--questions", type=int, default=600, help="of each task")
options = parser.parse_args()


def split(name):
    if name == "banking":
        return [
            pd.read_csv(options.corpora / f"banking_{part}.csv").text.tolist() for part in ("train", "test")
        ]
    return [list(part) for part in vm.split_corpus(vm.read_corpus(options.corpora / f"{name}.txt"))]


def stretches(texts, words, count):
    """Evenly spaced runs of so many words."""
    found = " ".join(texts).split()
    return [found[at : at + words] for at in np.linspace(0, len(found) - words, count, dtype=int)]


class Reader:
    def __init__(self, source):
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).requires_grad_(False)

    def score(self, prompt, continuation, old):
        """The nats of each of the continuation's `old` tokens, and the probability of all the new tokens."""
        targets = old.encode(prompt + continuation)[len(old.encode(prompt)) :]
        ids = torch.tensor([self.tokenizer.encode(prompt) + targets[:-1]])
        scores = self.model(ids, logits_to_keep=len(targets)).logits[0].log_softmax(1)
        return -scores[range(len(targets)), targets].numpy(), scores[:, len(old) :].exp().sum(1).numpy()

    def continued(self, prompts):
        """What it writes after each, greedily."""
        self.tokenizer.pad_token = self.tokenizer.eos_token
        read = self.tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        written = self.model.generate(**read, max_new_tokens=24, do_sample=False)
        return self.tokenizer.batch_decode(written[:, read.input_ids.shape[1] :])

    def prefill(self, text):
        """The CPU seconds, and the megabytes of the key-value cache."""
        began = time.process_time()
        cache = self.model(**self.tokenizer(text, return_tensors="pt"), logits_to_keep=1).cache
        return time.process_time() - began, sum(2 * layer.keys.nbytes for layer in cache.layers) / 1e6


def change(after, before):
    """With a 95% bootstrap interval over the passages."""
    draws = np.random.default_rng(0).integers(len(after), size=(2000, len(after)))
    low, high = np.percentile(after[draws].sum(1) / before[draws].sum(1) - 1, [2.5, 97.5])
    return f"{after.sum() / before.sum() - 1:+.1%} ({low:+.1%} to {high:+.1%})"


def task(name):
    if name == "banking":
        table = pd.read_csv(options.corpora / "banking_test.csv").sample(options.questions, random_state=0)
        topics, draw = table.category.str.replace("_", " ").str.lower(), np.random.default_rng(0)
        choices = [[topic, *draw.choice(sorted(set(topics) - {topic}), 3, replace=False)] for topic in topics]
        prompts = "A customer wrote to the bank: " + table.text + "\nThe topic of the message is:"
        return pd.DataFrame({"prompt": prompts, "answer": topics, "choices": choices})
    table = models.read_task(options.corpora / "arc_easy.jsonl")[: options.questions]
    return table.assign(prompt=table.prompt + "\nAnswer:")


train, held_out = split(options.corpus)
if not options.folder.exists():
    began = time.process_time()
    new = vm.extend(options.model, train, save=options.save, phrases=True)
    print(repr(models.move_model(options.model, new, options.folder, train, minutes=options.minutes)))
    print(f"{time.process_time() - began:.0f} CPU seconds")
readers = original, moved = Reader(options.model), Reader(options.folder)
old = original.tokenizer
print(f"{len(moved.tokenizer) - len(old):,} tokens added")

for name in (options.corpus, *options.others):
    texts = split(name)[1]
    before, after = (sum(map(len, reader.tokenizer(texts).input_ids)) for reader in readers)
    pairs = [(words[:80], " " + " ".join(words[80:])) for words in stretches(texts, 110, options.passages)]
    theirs, ours = ([reader.score(" ".join(words), rest, old) for words, rest in pairs] for reader in readers)
    baseline, found = (np.array([nats.sum() for nats, _ in scores]) for scores in (theirs, ours))
    mass = np.concatenate([share for _, share in ours])
    print(f"{name}: {1 - after / before:.1%} shorter, loss {change(found, baseline)}", flush=True)
    print(f"  probability of the new tokens: mean {mass.mean():.0e}, most {mass.max():.0e}")
    if name == options.corpus:
        cut = np.array([original.score(" ".join(words[16:]), rest, old)[0].sum() for words, rest in pairs])
        print(f"  the original, with the first fifth of each prompt cut off: {change(cut, baseline)}")
    quoted = [" ".join(words) for words in stretches(texts, 50, options.passages // 2)]
    for label, reader in zip(("original", "moved"), readers, strict=True):
        nats = np.concatenate([reader.score(FRAME.format(text), f" {text}", old)[0] for text in quoted])
        print(f"  copied by the {label}: {np.mean(nats < np.log(2)):.1%}", flush=True)

prompts = [" ".join(words) for words in stretches(held_out, 600, 4)]
seconds, cache = np.array([[reader.prefill(text) for reader in readers] for text in prompts]).sum(0).T
print(f"Prefill of 600 words: {seconds[0] / 4:.2f} to {seconds[1] / 4:.2f} CPU seconds")
print(f"Its cache: {cache[0] / 4:.1f} to {cache[1] / 4:.1f} MB", flush=True)

prompts = [" ".join(words) for words in stretches(held_out, 40, 3)]
written = [reader.continued(prompts) for reader in readers]
for prompt, theirs, ours in zip(prompts, *written, strict=True):
    print(f"...{prompt[-100:]}\n  original: {theirs!r}\n  moved:    {ours!r}", flush=True)

for name in options.tasks:
    table = task(name)
    before, after = (sum(map(len, reader.tokenizer(list(table.prompt)).input_ids)) for reader in readers)
    few = list(table.prompt[:1])  # the losses are measured above
    result = models.verdict(options.model, options.folder, few, task=table, general=few, samples=0)
    low, high = result.accuracy_interval
    print(f"{name}: {result.original_accuracy:.1%} to {result.accuracy:.1%} ({low:+.1%} to {high:+.1%})")
    print(f"  {result.task.changed.sum()} answers changed, at {1 - after / before:.1%} fewer tokens")
