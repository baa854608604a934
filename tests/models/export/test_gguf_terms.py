"""Vocabularies with terms or phrases, tokenized and decoded by llama.cpp in each of its four families."""

import random

import numpy as np
import pytest
from term_families import GAPS, KEEPS_ALL, MAKERS, NEAR_MISSES, TERMS, piece_model
from tiny_ggufs import add_weights, convert, llama_continuation, llama_ids, read_gguf
from tiny_models import read_json, read_tensors, write_json

import vocabmove as vm
from vocabmove import models

pytest.importorskip("gguf")
pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore:llama.cpp cannot run|Already one token")]

PRE_TOKENIZERS = {"gpt2": "gpt-2", "smollm": "smollm", "llama3": "llama-bpe"}
FAMILIES = [*PRE_TOKENIZERS, "llama2", "unigram", "uncased"]


def source_of(family, folder, unmerged=()):
    """A model's folder and its GGUF. `unmerged` are tokens that only `ignore_merges` finds."""
    folder.mkdir()
    if family in ("llama2", "unigram"):
        ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        model = piece_model("bpe", **KEEPS_ALL) if family == "llama2" else piece_model("unigram", **ids)
        (folder / "tokenizer.model").write_bytes(model.serialized_model_proto())
    else:
        tokenizer = MAKERS[family]()
        tokenizer.add_special_tokens(["<|endoftext|>"])
        old = vm.load(tokenizer)
        old.with_tokens([*old.tokens, *unmerged], merges=old.merges).to_transformers().save_pretrained(folder)
        spec = read_json(folder / "tokenizer.json")
        spec["model"] |= {"ignore_merges": True} if family == "llama3" else {}
        write_json(folder / "tokenizer.json", spec)
    add_weights(folder, len(vm.load(folder)), tied=False)
    return folder, convert(folder, folder.with_suffix(".gguf"), pre=PRE_TOKENIZERS.get(family))


def move(folder, file, new, tmp_path, name="moved"):
    moved = models.move_model(folder, new, tmp_path / name, method="mean")
    return moved, models.move_gguf(file, moved, tmp_path / f"{name}.gguf")


def text_of(words, family):
    draw = random.Random(0)
    gaps = [gap for gap in GAPS if family != "unigram" or not set(gap) & set("\n\t")]
    return "".join(draw.choice(words) + draw.choice(gaps) for _ in range(300)) + "the"


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_agrees_without_terms_and_reads_each_term_or_its_old_pieces(family, tmp_path):
    folder, file = source_of(family, tmp_path / "source")
    old = vm.load(folder)
    with pytest.warns(vm.VocabMoveWarning, match="cannot run the regex.*old pieces"):
        moved, result = move(folder, file, vm.extend(old, tokens=TERMS), tmp_path)
    new, plain, with_terms = moved.vocabulary, text_of(NEAR_MISSES, family), text_of(TERMS, family)
    for text in (plain, with_terms):
        assert llama_ids(file, text, tmp_path) == old.encode(text)
    assert llama_ids(result, plain, tmp_path) == new.encode(plain)

    found = llama_ids(result, with_terms, tmp_path)
    assert new.encode(with_terms) != old.encode(with_terms)
    assert [was for id in found for was in moved.move.sources[id]] == old.encode(with_terms)
    if family in PRE_TOKENIZERS:
        assert found == old.encode(with_terms)
    if family in ("unigram", "uncased"):  # single words need no regex
        text = text_of(["cardio", "Zürich", "HER2", "the"], family)
        assert llama_ids(result, text, tmp_path) == new.encode(text) != old.encode(text)


@pytest.mark.parametrize("family", ["gpt2", "llama3", "llama2"])
@pytest.mark.parametrize("term", ["Zürich", "heart attack"])
def test_llama_cpp_generates_a_term_and_decodes_it(family, term, tmp_path):
    folder, file = source_of(family, tmp_path / "source")
    moved = models.move_model(folder, vm.extend(folder, tokens=TERMS), tmp_path / "moved", method="mean")
    result = models.move_gguf(file, moved, tmp_path / "out.gguf")
    id = moved.vocabulary.encode(f"the {term}")[-1]
    assert id >= len(vm.load(folder))
    written = llama_continuation(result, "the", 100, "--logit-bias", f"{id}+100")
    assert written.startswith(f" {term}" * 2)  # the program can exit before it has printed the last


def test_a_model_that_needs_ignore_merges_keeps_it_and_reads_old_pieces(tmp_path):
    folder, file = source_of("llama3", tmp_path / "source", unmerged=["Ġzzq"])
    old = vm.load(folder)
    with pytest.warns(vm.VocabMoveWarning, match="hidden from it"):
        moved, result = move(folder, file, vm.extend(folder, tokens=TERMS), tmp_path)
    text = text_of([*NEAR_MISSES, *TERMS, "zzq"], "llama3")
    assert llama_ids(result, text, tmp_path) == old.encode(text)
    assert old.ids["Ġzzq"] in old.encode(text)

    # A second move finds the hidden tokens, and shows them again once no word needs looking up.
    new = vm.trim(moved, ["the cardio"], size=len(moved.vocabulary) - 1, drop=["zzq"])
    twice, second = move(moved, result, new, tmp_path, "twice")
    metadata = read_gguf(second)[0]
    assert metadata["tokenizer.ggml.tokens"] == list(twice.vocabulary.tokens)
    assert "tokenizer.ggml.suppress_tokens" not in metadata


def test_sentencepiece_finds_no_term_of_two_pieces_inside_a_word(tmp_path):
    folder, file = source_of("llama2", tmp_path / "source")
    with pytest.warns(vm.VocabMoveWarning, match="'qz', inside longer words, so those are hidden"):
        _, result = move(folder, file, vm.extend(folder, tokens=["qz", "qzq", "theq"]), tmp_path)
    old, text = vm.load(folder), text_of(["qz", "qqzz", "qzq", "xqzq", "theq", "theqx"], "llama2")
    assert len(old.encode("theq")) == 2
    assert llama_ids(result, text, tmp_path) == old.encode(text)


def test_a_hidden_term_gives_its_probability_back_to_its_first_piece(tmp_path):
    folder, file = source_of("llama2", tmp_path / "source")
    new = vm.extend(folder, tokens=["qz"])
    moved = models.move_model(folder, new, tmp_path / "moved", ["(qz) (qu)"] * 20, "first-piece")
    first, hidden = new.ids["q"], new.ids["qz"]
    before, trained = (read_tensors(each)["lm_head.weight"] for each in (folder, moved.folder))
    head = read_gguf(models.move_gguf(file, moved, tmp_path / "out.gguf"))[1]["output.weight"].data
    assert np.array_equal(head[first], before[first].astype(np.float16))
    assert not np.allclose(head[first], trained[first], atol=1e-3)
    assert np.allclose(head[hidden], np.delete(head, hidden, 0).astype(float).mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("family", ["llama3", "llama2", "unigram", "uncased"])
def test_a_file_with_terms_moves_again_and_loses_a_dropped_one(family, tmp_path):
    folder, file = source_of(family, tmp_path / "source")
    once, first = move(folder, file, vm.extend(folder, tokens=["cardio", "heart attack"]), tmp_path, "once")
    new = vm.extend(
        vm.trim(once, ["the cardio"], size=len(once.vocabulary) - 9, drop=["heart attack"]),
        ["dough rests"] * 20,
        add=3,
    )
    twice, second = move(once, first, new, tmp_path, "twice")
    assert not any("attack" in token for token in read_gguf(second)[0]["tokenizer.ggml.tokens"])
    text = "the dough rests of 2024"
    assert llama_ids(second, text, tmp_path) == twice.vocabulary.encode(text)


PHRASES = ["of the", "in the", "to be", "and so, the", "well-known", "qzq of", "the ü", "it's a", "of 2024"]
CORPUS = [" ".join(random.Random(at).choices(PHRASES, k=12)) + "." for at in range(60)]


@pytest.mark.parametrize(
    ("family", "unmerged"), [("gpt2", []), ("smollm", []), ("llama3", []), ("llama3", ["Ġzzq"])]
)
def test_byte_level_phrases_are_read_as_their_old_pieces(family, unmerged, tmp_path):
    folder, file = source_of(family, tmp_path / "source", unmerged)
    old, text = vm.load(folder), text_of([*PHRASES, "zzq", "cardio", "cardio2"], family)
    new = vm.extend(old, CORPUS, add=25, phrases=True, tokens=["cardio"])
    with pytest.warns(vm.VocabMoveWarning, match="regex that finds phrases.*old pieces"):
        moved, result = move(folder, file, new, tmp_path)
    assert llama_ids(result, text, tmp_path) == old.encode(text) != new.encode(text)
    id = next(id for id in range(len(old), len(new)) if b" " in new.pieces[id].data)
    written = llama_continuation(result, "the", 50, "--logit-bias", f"{id}+100")
    assert written.startswith(new.pieces[id].spaced.decode() * 2)

    _, second = move(moved, result, vm.extend(moved, special=["<|tool|>"]), tmp_path, "twice")
    assert llama_ids(second, text, tmp_path) == old.encode(text)


@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize("ends_in_space", [False, True])
def test_sentencepiece_phrases_have_our_ids_unless_they_need_the_regex(splits, ends_in_space, tmp_path):
    folder, file = source_of("llama2", tmp_path / "source")
    if splits:
        vm.load(folder).save(tmp_path / "saved")
        step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": True}
        spec = read_json(tmp_path / "saved" / "tokenizer.json")
        prepend = {"type": "Prepend", "prepend": "▁"}
        write_json(folder / "tokenizer.json", spec | {"normalizer": prepend, "pre_tokenizer": step})
        (folder / "tokenizer.model").unlink()
    # Before a letter that no token holds, the space is a token of its own.
    rare = [chr(0x1C4 + at) if ends_in_space else "of" for at in range(len(CORPUS))]
    corpus = [line.replace("ü", word).replace("qzq", "to") for line, word in zip(CORPUS, rare, strict=True)]
    old, text = vm.load(folder), text_of([*PHRASES, "the 5"], "llama2")
    new = vm.extend(old, corpus, add=22, phrases=True)
    assert any(token.endswith("▁") for token in new.tokens[len(old) :]) == ends_in_space
    _, result = move(folder, file, new, tmp_path)
    reads_pieces = any("regex that finds phrases" in note for note in result.notes)
    assert reads_pieces == (splits and ends_in_space)
    assert llama_ids(result, text, tmp_path) == (old if reads_pieces else new).encode(text)
    assert len(new.encode(text)) < len(old.encode(text))


def test_a_symbol_and_a_line_break_in_unigram(tmp_path):
    folder, file = source_of("unigram", tmp_path / "source")
    moved, result = move(folder, file, vm.extend(folder, tokens=["☃", "\n"]), tmp_path)
    text = "the ☃ of☃the\nof\n\nthe"
    assert llama_ids(result, text, tmp_path) == moved.vocabulary.encode(text)
