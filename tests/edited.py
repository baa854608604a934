"""What the tests of extending and of trimming start from."""

import pytest
from hypothesis import strategies as st
from sample_texts import SCRIPTS, TOKENIZERS
from tokenizers import Tokenizer

import vocabmove as vm

OURS = ["bpe", "wordpiece", "byte-bpe", "stream-bpe"]
SOURCES = [
    *OURS,
    "sp-bpe",
    "sp-unigram",
    *(pytest.param(name, marks=pytest.mark.hub) for name in TOKENIZERS[1:-1]),
]
DOMAIN = [*vm.read_corpus("pastry"), *vm.read_corpus("reports"), *SCRIPTS[:4]] * 3
WORDS = st.lists(st.text("abc", min_size=1, max_size=8), min_size=3, max_size=25)


def reloaded(vocabulary, folder):
    """The library refuses a file with a dangling merge."""
    vocabulary.save(folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))
