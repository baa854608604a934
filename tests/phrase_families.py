"""A small tokenizer of each family that can have phrases, and model-written text to learn them from."""

import functools
import random

import pytest
from sample_texts import published
from term_families import BYTES_ONLY, LLAMA_3, MAKERS, byte_level, trained
from tokenizers import Regex, decoders, models, pre_tokenizers, trainers

import vocabmove as vm
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.spec import with_steps
from vocabmove.trainers.fast_pre_tokenizer import _O200K

PARTS = [
    *("of the", "in the", "is not", "the value", "such as", "if it", "to be", "self, or", "the name."),
    *("it doesn't", "non-empty", "the type's", "a heart attack", "Is it?", "The help: use", "в море"),
    *("été le", "of 12 in", "in\nthe", "the  of", "(to the)", "to parseArgs", "the cardio", "it’s a"),
]
GAPS = [" ", " ", " ", ", ", ". ", "; ", "-", "\n"]
ODD_GAPS = ["", "  ", "\n\n", "\t", "\r\n", "\xa0", " - ", "--", "'", "'s ", "’", ".\n", "), ", '"', "_", "7"]


def passages(count, seed):
    draw = random.Random(seed)
    return ["".join(draw.choice(PARTS) + draw.choice(GAPS) for _ in range(6)) for _ in range(count)]


CORPUS, HELD_OUT = passages(250, 0), passages(60, 1)


def by_regex(regex, *options):
    return byte_level(pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(regex), *options), BYTES_ONLY]))


def looking_up():
    """As Llama 3, it has words that only `ignore_merges` finds."""
    old = vm.load(by_regex(LLAMA_3, "isolated"))
    spec, settings = old.backend.with_tokens([*old.tokens, "Ġattack", "-empty", "été"], old.merges, None)
    return Vocabulary(spec | {"model": spec["model"] | {"ignore_merges": True}}, settings)


def unsplit(name):
    """As Llama 2 and Gemma are published, with no pre-tokenizer."""
    old = vm.load(MAKERS[name]())
    return Vocabulary(with_steps(old.backend.spec, pre_tokenizer=[]), old.backend.settings)


def metaspace():
    stages = (
        None,
        pre_tokenizers.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(prepend_scheme="first"),
    )
    options = {"special_tokens": ["<unk>"], "initial_alphabet": sorted(set("".join(PARTS)) - {" "})}
    return trained(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, *stages, **options)


BPE = {name: MAKERS[name] for name in ("gpt2", "roberta", "smollm", "llama2")} | {
    "mistral": metaspace,
    "llama3": looking_up,
    "gpt4o": lambda: by_regex(_O200K, "removed", True),
    "unsplit gemma": lambda: unsplit("gemma"),
}
PUBLISHED = ["EleutherAI/pythia-70m"]
FAMILIES = [*BPE, *(pytest.param(name, marks=pytest.mark.hub) for name in PUBLISHED)]


@functools.cache
def pair(name):
    old = vm.load(BPE[name]()) if name in BPE else published(name)
    return old, vm.extend(old, CORPUS, add=100, phrases=True)
