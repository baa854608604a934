import random
import re
import unicodedata

import pytest
from tokenizers import normalizers

import vocabmove as vm
from vocabmove.tokenizer.normalising import INDEPENDENT, LOCAL, by_table
from vocabmove.tokenizer.spec import steps
from vocabmove.tokenizer.splitting import Splitter

LETTERS = re.findall(f"[{INDEPENDENT}]", "".join(map(chr, range(0x10000))))


def texts_of_every_letter():
    """Each one beside itself and some others, then texts that only the library can normalise."""
    shuffled = [random.Random(seed).sample(LETTERS, len(LETTERS)) for seed in range(2)]
    rows = [[letter * 2 for letter in LETTERS], [f"e{letter}" for letter in LETTERS], *shuffled]
    texts = ["".join(row[at : at + 50]) for row in rows for at in range(0, len(row), 50)]
    return [*texts, "", "A\0b\t", "a\r\n", "e\u0301", "\u1100\u1161", "\u3131\u314f", "\uff76\uff9e", "ΟΔΟΣ"]


def check(normalise):
    texts = texts_of_every_letter()
    assert sorted(by_table(normalise)(texts)) == sorted(map(normalise, texts))


@pytest.mark.parametrize("name", sorted(LOCAL - {"Precompiled"}))
def test_the_table_gives_the_librarys_texts(name):
    check(getattr(normalizers, name)().normalize_str)


@pytest.mark.hub
def test_so_it_does_for_a_sentencepiece_table():
    found = steps(vm.load("google-t5/t5-small").backend.spec, "normalizer")
    (step,) = (step for step in found if step["type"] == "Precompiled")
    check(Splitter({"normalizer": step}).normalise)


def test_unicode_composes_none_of_them_with_the_character_before():
    parts = (unicodedata.decomposition(chr(code)).split() for code in range(0x110000))
    seconds = {chr(int(two[1], 16)) for two in parts if len(two) == 2 and two[0][0] != "<"}
    seconds.update(map(chr, range(0x1160, 0x1200)))  # Hangul's vowels and finals compose by rule
    starts = {unicodedata.normalize("NFKD", letter)[0] for letter in LETTERS}
    assert starts.isdisjoint(seconds)
    assert not any(unicodedata.category(letter)[0] == "M" for letter in starts)
