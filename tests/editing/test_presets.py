import pytest

import vocabmove as vm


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
