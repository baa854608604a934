import functools

import numpy as np
import pytest
from tokenizers import Tokenizer

import vocabmove as vm

plain = functools.partial(vm.from_tokens, pad_token=None, unk_token=None)


def test_a_mapping_keeps_its_ids():
    assert vm.from_tokens({"world": 1, "hello": 0}).encode("hello world") == [0, 1]
    with pytest.raises(vm.VocabMoveError, match="exactly once"):
        vm.from_tokens({"world": 2, "hello": 0})


def test_listed_special_tokens_get_their_roles_and_move_by_them(tmp_path):
    bert = vm.from_tokens(["[CLS]", "[SEP]", "[MASK]", *"ACDE"])
    esm = vm.from_tokens(["<cls>", "<eos>", *"ACDE", "<mask>"])
    assert esm.tokenize("AC<mask>E") == ["A", "C", "<mask>", "E"]
    rows = vm.move(bert, esm).to_frame().set_index("token").old_tokens
    assert [rows[token] for token in ("<cls>", "<eos>", "<mask>")] == [["[CLS]"], ["[SEP]"], ["[MASK]"]]
    esm.save(tmp_path)
    assert vm.load(tmp_path) == esm


def test_listed_padding_and_unknown_tokens_take_those_roles():
    esm = vm.from_tokens(["<cls>", "<pad>", "<eos>", "<unk>", *"ACDE", "<mask>"])
    assert (len(esm), esm.roles["pad"], esm.roles["unk"]) == (9, 1, 3)
    assert esm.encode("AX<pad>") == [4, 3, 1]
    assert vm.from_tokens(["<pad>", "A"], pad_token="_").tokens == ("<pad>", "A", "_", "[UNK]")


def test_an_open_file_gives_its_lines(tmp_path):
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog \r\n\r\n")
    with open(tmp_path / "list.txt", encoding="utf-8") as lines:
        assert vm.from_tokens(lines) == vm.from_tokens(["cat", "dog"])
    assert vm.from_tokens(["cat\n", "dog"]).encode("dog cat") == [1, 0]
    assert vm.from_tokens(["\n", "a"]).encode("a\n") == [1, 0]


@pytest.mark.parametrize("via", ["fragment", "text"])
def test_a_plain_table_moves_with_exactly_its_own_rows(via, tmp_path):
    old = plain(np.array(["cat", "dog", "New_York", "e-mail"]))
    new = plain(["e-mail", "bird", "cat"])
    table = np.arange(8.0).reshape(4, 2)
    assert vm.move(old, new, via=via).apply(table).tolist() == [[6, 7], [3, 4], [0, 1]]
    old.save(tmp_path)
    assert vm.load(tmp_path).tokens == ("cat", "dog", "New_York", "e-mail")
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("e-mail dog").ids == [3, 1]


def test_a_plain_list_names_the_word_that_it_lacks():
    assert plain(["cat", "dog"]).encode("dog cat") == [1, 0]
    with pytest.raises(vm.VocabMoveError, match="'bird' is not listed"):
        plain(["cat", "dog"]).encode("dog bird")
    assert vm.extend(plain(["cat", "dog"]), tokens=["bird"]).encode("dog bird") == [1, 2]


def test_a_refusal_says_how_to_go_on(tmp_path):
    (path := tmp_path / "tokens.txt").write_text("crème\nlow\n", encoding="cp1252")
    for tokens, advice in (path, r"open\(path\)"), (["a", "a"], "dict.fromkeys"), ({"a": 1}, r"list\(tokens"):
        with pytest.raises(vm.VocabMoveError, match=advice):
            vm.from_tokens(tokens)
    with open(path, encoding="utf-8") as file, pytest.raises(vm.VocabMoveError, match="Open it in"):
        vm.from_tokens(file)
