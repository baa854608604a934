import pytest
from edited import DOMAIN, SOURCES, WORDS, reloaded
from hypothesis import assume, given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, train_sentencepiece
from tokenizers import Tokenizer, models

import vocabmove as vm


def length(vocabulary, texts):
    return sum(map(len, vocabulary.encode_batch(texts)))


@pytest.mark.parametrize("name", SOURCES)
def test_extend_keeps_old_ids_and_every_new_token_is_reachable(name, source, tmp_path):
    old = source(name)
    new = vm.extend(old, DOMAIN, add=40)
    assert (new.tokens[: len(old)], len(set(new.tokens)), new.roles) == (old.tokens, len(old) + 40, old.roles)
    plain = reloaded(new, tmp_path)
    assert [plain.token_to_id(token) for token in new.tokens] == list(range(len(new)))
    for id in range(len(old), len(new)):
        if name == "bpe":  # only a word's last piece can be given to this model alone
            spelling = new.tokens[id].removesuffix("</w>") if new.pieces[id].ends else new.tokens[id] + "☃"
        else:
            spelling = new.tokens[id]
        assert plain.model.tokenize(spelling)[0].id == id, new.tokens[id]
    unknown = old.roles.get("unk")
    known = [text for text in DOMAIN if unknown not in old.encode(text)]
    assert length(new, known) < length(old, known)


@given(WORDS, st.integers(0, 6))
def test_extending_on_the_same_text_is_fitting_for_longer(words, first):
    whole = vm.fit(words)
    assume(len(whole.merges) >= first)
    assert vm.extend(vm.fit(words, merges=first), words, add=len(whole.merges) - first) == whole


def test_extend_learns_a_missing_letter_first():
    new = vm.extend(vm.fit(FOUR_WORDS, merges=3), ["zlow zlow"], add=2)
    assert new.tokens[15:] == ("z", "low</w>")


def test_extend_says_when_the_corpus_runs_out():
    with pytest.warns(vm.VocabMoveWarning, match="after 1 of 5"):
        vm.extend(vm.fit(FOUR_WORDS, merges=3), ["low low"], add=5)


@pytest.mark.parametrize("name", ["sp-bpe", "sp-unigram"])
def test_extend_keeps_digits_apart_where_the_vocabulary_does(name, tmp_path):
    old = train_sentencepiece(tmp_path / "sp.model", model_type=name[3:], split_digits=True)
    new = vm.extend(old, [*DOMAIN, *["in 1984 it cost 250 coins"] * 40], add=30)
    assert new.tokenize("1984")[-4:] == list("1984")


def test_a_long_unspaced_paragraph_gives_reachable_unigram_tokens():
    letters = [chr(0x4E00 + number) for number in range(150)]
    old = Tokenizer(models.Unigram([("<unk>", 0.0), *((letter, -7.0) for letter in letters)], unk_id=0))
    new = vm.extend(old, ["".join(letters)] * 2, add=149)
    assert new.encode_batch(new.tokens[1:]) == [[id] for id in range(1, len(new))]


def test_words_that_now_take_more_pieces_are_named(tmp_path):
    letters = sorted(set("remembrance rempli"))[1:]
    tokens = ["[UNK]", *letters, *(f"##{letter}" for letter in letters), "re", "##membrance"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    with pytest.warns(vm.VocabMoveWarning, match=r"general into more pieces than before: 'remembrance'\."):
        new = vm.extend(tmp_path, ["rem rem"], add=1, general=["remembrance rempli"])
    assert len(new.encode("remembrance")) > len(vm.load(tmp_path).encode("remembrance"))
    with pytest.warns(vm.VocabMoveWarning, match=r"the corpus .* 'remembrance'\. .*general="):
        vm.extend(tmp_path, ["rem rem remembrance"], add=1)


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "byte-bpe", "sp-bpe", "sp-unigram"])
def test_another_vocabularys_missing_tokens_are_added_and_used(name, source, tmp_path):
    old = source(name)
    other = vm.fit(DOMAIN, like=old, size=500)
    other.save(tmp_path / "other")
    new = vm.extend(old, tokens=tmp_path / "other")
    assert new.tokens[: len(old)] == old.tokens and len(set(new.tokens)) == len(new)
    assert set(other.tokens) <= set(new.tokens)
    plain = reloaded(new, tmp_path / "new")
    for id in range(len(old), len(new)):
        if name != "bpe" or new.pieces[id].ends:
            assert plain.model.tokenize(new.tokens[id].removesuffix("</w>"))[0].id == id, new.tokens[id]
    assert length(new, DOMAIN[:36]) < 0.8 * length(old, DOMAIN[:36])


def test_tokens_of_another_family_are_spelled_this_ones_way(source):
    other = vm.fit({"croissant": 9, "(x)": 9}, scheme="wordpiece")
    with pytest.warns(vm.VocabMoveWarning, match=r"Not added.*'\(x\)'"):
        new = vm.extend(source("byte-bpe"), tokens=other)
    assert new.tokenize("a croissant") == ["a", "Ġcroissant"]
    listed = vm.extend(source("wordpiece"), tokens=vm.from_tokens(["croissant", "PD-L1"]))
    assert listed.tokens[len(source("wordpiece")) :] == ("croissant", "PD-L1")


def test_the_librarys_own_errors_do_not_leak():
    lacks_its_unknown = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], unk_token="[UNK]"))
    with pytest.raises(vm.VocabMoveError, match="cannot encode"):
        vm.extend(lacks_its_unknown, ["abc"], add=2)


def test_an_added_token_stays_a_word_through_extend_and_min_token(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", *"the", "##h", "##e"]))
    bert = reloaded(vm.load(tmp_path), tmp_path / "saved")
    bert.add_tokens(["COVID"])
    shortest = vm.min_token(vm.extend(bert, ["the the"], add=2))
    assert shortest.decode(shortest.encode("the covid the")).lower() == "the covid the"
