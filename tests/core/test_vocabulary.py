import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, SCRIPTS
from tokenizers import Tokenizer

import vocabmove as vm

SCHEMES = ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word"]
LOOKALIKES = st.lists(st.sampled_from(["</w>", "##", "#", "[UNK]", "a", "b", " ", "▁", "Ġ"]), min_size=1).map(
    "".join
)


def test_importing_loads_no_heavy_library():
    heavy = "{'torch', 'transformers', 'matplotlib', 'pandas'}"
    code = f"import sys, vocabmove, vocabmove.models; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_each_symbol_without_a_row_is_one_unknown():
    ten = vm.fit(FOUR_WORDS, merges=10)
    assert ten.tokenize("lowest") == ["lo", "w", "est</w>"]
    assert ten.tokenize("zzlo") == ["[UNK]", "[UNK]", "l", "[UNK]"]
    assert ten.decode(ten.encode("low zlow")) == "low [UNK]low"


def test_words_are_what_str_split_finds():
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    vocabulary = vm.fit(["a\u200b\u180ea a"])
    assert vocabulary.tokenize("a".join(["", *spaces, ""])) == ["a</w>"] * (len(spaces) + 1)
    assert vocabulary.tokenize("a\u200b\u180ea") == ["a", "\u200b", "\u180e", "a</w>"]


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe"])
@given(text=LOOKALIKES.filter(lambda text: text.strip() and len(text) < 100))
def test_literal_markers_stay_text(scheme, text):
    vocabulary = vm.fit([text] * 2, scheme=scheme)
    ids = vocabulary.encode(text)
    keeps_spaces = scheme in {"byte-bpe", "stream-bpe"}
    assert vocabulary.decode(ids) == (text if keeps_spaces else " ".join(text.split()))
    assert vocabulary.roles.get("unk") not in ids
    assert (
        b"".join(vocabulary.pieces[id].data for id in ids).replace(b" ", b"")
        == text.replace(" ", "").encode()
    )


@given(st.text())
def test_byte_level_round_trip(text):
    vocabulary = vm.fit(SCRIPTS, scheme="byte-bpe", merges=20)
    assert vocabulary.decode(vocabulary.encode(text)) == text


@pytest.mark.parametrize("scheme", SCHEMES)
def test_saved_files_are_standard_and_read_back_whole(scheme, tmp_path):
    vocabulary = vm.fit(SCRIPTS * 2, scheme=scheme)
    vocabulary.save(tmp_path / "first")
    loaded = vm.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert loaded == vocabulary
    assert (loaded.merges, loaded.scheme) == (vocabulary.merges, scheme)
    assert sorted(path.name for path in (tmp_path / "first").iterdir()) == [
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    plain = Tokenizer.from_file(str(tmp_path / "second/tokenizer.json"))
    texts = [*SCRIPTS, "[UNK] unseen ☃"]
    assert [plain.encode(text).ids for text in texts] == vocabulary.encode_batch(texts)


@pytest.mark.models
@pytest.mark.parametrize("scheme", SCHEMES)
def test_transformers_gives_the_same_ids_and_text(scheme):
    vocabulary = vm.fit(SCRIPTS * 2, scheme=scheme)
    tokenizer = vocabulary.to_transformers()
    texts = [*SCRIPTS, "[UNK] unseen ☃"]
    ids = vocabulary.encode_batch(texts)
    assert len(tokenizer) == len(vocabulary)
    assert tokenizer(texts).input_ids == ids
    assert tokenizer.batch_decode(ids) == [vocabulary.decode(row) for row in ids]
    assert vm.load(tokenizer).encode_batch(texts) == ids


def test_saving_replaces_only_a_vocabulary_and_only_when_asked(tmp_path):
    three, ten = vm.fit(FOUR_WORDS, merges=3), vm.fit(FOUR_WORDS, merges=10)
    three.save(tmp_path)
    with pytest.raises(vm.VocabMoveError, match="overwrite=True"):
        ten.save(tmp_path)
    ten.save(tmp_path, overwrite=True)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(vm.VocabMoveError, match=r"thesis\.tex"):
        three.save(tmp_path, overwrite=True)
    assert vm.load(tmp_path) == ten


@pytest.mark.parametrize("ids", [[22], [-1], [1.0], [True], ["low"], [[1]]])
def test_bad_ids_are_named(ids):
    with pytest.raises(vm.VocabMoveError, match="0 to 21"):
        vm.fit(FOUR_WORDS, merges=10).decode(ids)


def test_numpy_ids_decode():
    ten = vm.fit(FOUR_WORDS, merges=10)
    assert ten.decode(np.array(ten.encode("newest low"))) == "newest low"


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        ("encode", ["low"], "encode_batch"),
        ("encode", "\ud800", "surrogate"),
        ("encode_batch", "low", r"\[text\]"),
        ("encode_batch", ["low", None], "position 1"),
        ("encode_batch", [("low", "lower")], "position 0"),
    ],
)
def test_bad_text_is_named(call, argument, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        getattr(vm.fit(FOUR_WORDS), call)(argument)


def test_a_vocabulary_is_an_immutable_value():
    vocabulary = vm.fit(FOUR_WORDS)
    with pytest.raises(dataclasses.FrozenInstanceError):
        vocabulary.tokens = ()
    assert {pickle.loads(pickle.dumps(vocabulary)), vm.fit(FOUR_WORDS)} == {vocabulary}
    assert pickle.loads(pickle.dumps(vocabulary.tokenize("lowest"))) == vocabulary.tokenize("lowest")
