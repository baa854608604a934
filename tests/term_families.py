"""A small tokenizer of each family, with terms added."""

import functools
import io

import pytest
import sentencepiece
from hypothesis import strategies as st
from sample_texts import MIXED, SCRIPTS, published
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import vocabmove as vm

# Some overlap, and `self` and `parser` are in the small vocabularies already, at least in one form.
TERMS = ["HER2", "PD-L1", "L1", "Zürich", "heart attack", "heart", "cardio", "C++", "self", "parser"]
NEAR_MISSES = [
    "cardiovascular",
    "xcardio",
    "HER25",
    "Züricher",
    "cardio_x",
    "hearts",
    "2cardio",
    "cardio2",
    "the",
    "of",
    "2024",
]
GAPS = [" ", "  ", "\n", "\n\n", "\n    ", "\t", ", ", ". ", " (", ") ", '"', "/", "'s "]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXT = [*MIXED[:900], *SCRIPTS, *NEAR_MISSES, *GAPS, "ü"]


def trained(model, trainer, normalizer, pre_tokenizer, decoder, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.train_from_iterator(TEXT, trainer(vocab_size=700, show_progress=False, **options))
    return tokenizer


def byte_level(pre_tokenizer):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return trained(
        models.BPE(),
        trainers.BpeTrainer,
        None,
        pre_tokenizer,
        decoders.ByteLevel(),
        initial_alphabet=alphabet,
    )


def wordpiece(lowercase):
    stages = (
        normalizers.BertNormalizer(lowercase=lowercase),
        pre_tokenizers.BertPreTokenizer(),
        decoders.WordPiece(),
    )
    return trained(models.WordPiece(), trainers.WordPieceTrainer, *stages, special_tokens=["[UNK]"])


def metaspace(scheme):
    stages = (
        normalizers.NFKC(),
        pre_tokenizers.Metaspace(prepend_scheme=scheme),
        decoders.Metaspace(prepend_scheme=scheme),
    )
    return trained(models.BPE(), trainers.BpeTrainer, *stages)


def piece_model(kind, **options):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=written,
        model_type=kind,
        vocab_size=800,
        byte_fallback=True,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())


KEEPS_ALL = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
BYTES_ONLY = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
MAKERS = {
    "gpt2": lambda: byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "llama3": lambda: byte_level(
        pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(LLAMA_3), "isolated"), BYTES_ONLY])
    ),
    "roberta": lambda: byte_level(pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "smollm": lambda: byte_level(
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)])
    ),
    "llama2": lambda: piece_model("bpe", **KEEPS_ALL),
    "gemma": lambda: piece_model("bpe", add_dummy_prefix=False, **KEEPS_ALL),
    "mistral": lambda: metaspace("first"),
    "metaspace": lambda: metaspace("always"),
    "unigram": lambda: piece_model("unigram"),
    "cased": lambda: wordpiece(False),
    "uncased": lambda: wordpiece(True),
}
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small"]
FAMILIES = [*MAKERS, *(pytest.param(name, marks=pytest.mark.hub) for name in PUBLISHED)]


@functools.cache
def pair(name):
    old = vm.load(MAKERS[name]()) if name in MAKERS else published(name)
    return old, vm.extend(old, tokens=TERMS)


def texts_of(words):
    parts = st.lists(st.tuples(st.sampled_from(words), st.sampled_from(GAPS)), min_size=1, max_size=6)
    return st.builds(
        lambda first, rest, last: first + "".join(word + gap for word, gap in rest) + last,
        st.sampled_from(["", *GAPS]),
        parts,
        st.sampled_from(["", *words]),
    )
